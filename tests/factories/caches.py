"""Real caches of made-up features, in which a class is a direction in each feature space."""

import numpy as np

from fsar.stores.cache import open_cache
from fsar.stores.location import locate
from fsar.stores.manifest import ActionClass, Commit, Row
from fsar.stores.schema import SHARD_ROWS, ArraySpec, LayerName
from fsar.stores.shards import write_constant, write_shard
from fsar.stores.writer import open_writer


def make_cache(
    path,
    *,
    classes=None,
    clips=6,
    width=16,
    clip_width=16,
    points=8,
    frames=8,
    grid=16,
    noise=1.0,
    seed=0,
    dataset="folder",
    official=None,
    layers=None,
    failed=(),
    unwritten=(),
):
    """Write a cache and open it.

    `classes` is the number in each split. `layers` maps further layer names ("motion.grid", "clip@1"), or
    the four usual ones, to settings that differ from the usual. `failed` and `unwritten` are rows.
    """
    classes = {"train": 6, "val": 5, "test": 5} if classes is None else classes
    splits = [split for split, count in classes.items() for _ in range(count)]
    usual = {
        "appearance": {"model": "tiny-dino", "weights": "d1", "precision": "float32"},
        "motion": {"tracker": "flow", "sampling": "semantic", "points": points, "clusters": 2, "fps": 10.0},
        "clip": {"model": "tiny-clip", "weights": "c1", "precision": "float32"},
        "dense": {},
    }
    rng, video_rng, flow_rng = (np.random.default_rng(seed + n) for n in range(3))
    looks, meanings = (rng.normal(size=(len(splits), size)) for size in (width, clip_width))
    angles = rng.uniform(0, 2 * np.pi, len(splits))

    def values(kind, label):
        if kind == "appearance":
            patches = (
                looks[label] + noise * rng.normal(size=width) + rng.normal(size=(frames, grid, grid, width))
            )
            return {"patches": patches.astype("float16")}
        if kind == "video":
            tokens = looks[label] + noise * video_rng.normal(size=(frames // 2, 4, 4, width))
            return {"tokens": tokens.astype("float16")}
        if kind == "dense":
            heading = angles[label] + 0.3 * noise * flow_rng.normal()
            directions = np.exp(np.cos(heading - np.arange(8) * np.pi / 4))
            return {"flow": (0.01 * directions * flow_rng.random((6, 4, 4, 4, 8))).astype("float16")}
        if kind == "clip":
            embedded = (
                meanings[label] + noise * rng.normal(size=clip_width) + rng.normal(size=(frames, clip_width))
            )
            return {"frames": embedded.astype("float16")}
        angle = angles[label] + 0.3 * noise * rng.normal()
        steps = 0.06 * np.arange(frames)[:, None, None] * [np.cos(angle), np.sin(angle)]
        cluster = np.arange(points) % 2
        tracks = rng.uniform(-0.5, 0.5, (points, 2)) + steps * cluster[:, None]
        visible = rng.random((frames, points)) > 0.1
        per_point = {"cluster": cluster.astype("int16"), "seed_frame": cluster.astype("int16")}
        return {"tracks": tracks.astype("float32"), "visible": visible, **per_point}

    with open_writer(locate(path)) as writer:
        manifest = writer.manifest
        manifest.dataset, manifest.official = dataset, official or {}
        manifest.classes = [ActionClass(name=f"{s}_{k:02}", prompt=f"{s} {k}") for k, s in enumerate(splits)]
        manifest.rows = [
            Row(id=f"{each.name}/{i:03}", label=k, split=splits[k], path=f"/videos/{each.name}/{i:03}.mp4")
            for k, each in enumerate(manifest.classes)
            for i in range(clips)
        ]
        for name, changes in ({name: {} for name in usual} | (layers or {})).items():
            kind = LayerName.parse(name).kind
            arrays = {key: ArraySpec(value.shape, str(value.dtype)) for key, value in values(kind, 0).items()}
            writer.add_layer(name, usual.get(kind, {}) | {"frames": frames} | changes, arrays)
        writer.save()
        for layer in manifest.layers.values():
            rows = sorted(manifest.wanted(layer) - set(failed) - set(unwritten))
            for shard in sorted({row // SHARD_ROWS for row in rows}):
                made = {
                    r: values(layer.name.kind, manifest.rows[r].label)
                    for r in rows
                    if r // SHARD_ROWS == shard
                }
                for array in layer.arrays:
                    shard_values = {row: each[array] for row, each in made.items()}
                    write_shard(writer.location, layer.path, array, shard_values, keep_others=False)
            commit = Commit(
                written={layer.path: rows}, failed={layer.path: dict.fromkeys(failed, "not a video")}
            )
            if layer.missing_constant:
                text = meanings[:, None] + rng.normal(size=(len(splits), 3, clip_width))
                spec = write_constant(writer.location, layer.path, "text", text.astype("float32"))
                commit.constants[layer.path] = {"text": spec}
            writer.commit(commit)
        writer.save()
    return open_cache(path)
