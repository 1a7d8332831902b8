"""The frozen models that turn frames into cached arrays. A new one is one file and one line in the table."""

ENCODERS: dict[str, type | str] = {
    "dino": "fsar.pipeline.encoders.dino:DinoEncoder",
    "clip": "fsar.pipeline.encoders.clip:ClipEncoder",
    "lite-dino": "fsar.pipeline.encoders.lite:LiteDino",
    "lite-clip": "fsar.pipeline.encoders.lite:LiteClip",
    "dense": "fsar.pipeline.encoders.dense:DenseMotionEncoder",
    "video": "fsar.pipeline.encoders.video:VideoEncoder",
}
"""Each is imported at its first use, so that importing this loads no torch. Of two default encoders of one
kind, the later is used. Each imports its library only where it needs it, since that takes seconds."""
