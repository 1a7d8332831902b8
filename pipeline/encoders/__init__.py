"""The frozen models that turn frames into cached arrays. A new one is one file and one line in the table."""

ENCODERS: dict[str, type | str] = {
    "dino": "fsar.pipeline.encoders.dino:DinoEncoder",
    "clip": "fsar.pipeline.encoders.clip:ClipEncoder",
    "dense": "fsar.pipeline.encoders.dense:DenseMotionEncoder",
    "video": "fsar.pipeline.encoders.video:VideoEncoder",
}
"""Each is imported at its first use, so that importing this loads no torch."""
