"""Large caches of random features, written at the speed of the disk."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from benchmarks.speed.sides.setting import Setting
from fsar.stores.location import locate
from fsar.stores.manifest import ActionClass, Commit, Row
from fsar.stores.schema import FRAMES, GRID, SHARD_ROWS, ArraySpec
from fsar.stores.shards import write_constant, write_shard
from fsar.stores.writer import open_writer

CLIP_WIDTH = 512
_DISTINCT = 7
"""Videos with values of their own. The others repeat them, which changes no time."""


def write(
    setting: Setting, name: str, splits: Mapping[str, Sequence[int]], width: int, points: int
) -> dict[str, Any]:
    """`splits` gives the classes and the videos of each."""
    rng, cache = np.random.default_rng(0), setting.work / f"{name}-cache"

    def noise(dtype: str, *shape: int) -> np.ndarray:
        return rng.standard_normal((_DISTINCT, *shape), np.float32).astype(dtype)

    motion = {
        "tracks": 0.4 * noise("float32", 1, points, 2) + 0.02 * noise("float32", FRAMES, points, 2).cumsum(1),
        "visible": noise("float32", FRAMES, points) > -1,
        "cluster": np.tile(np.arange(points, dtype=np.int16) % 8, (_DISTINCT, 1)),
    }
    backbone, tracker = {"model": "random", "weights": "random"}, {"tracker": "flow", "points": points}
    layers: dict[str, tuple[dict[str, Any], dict[str, np.ndarray]]] = {
        "appearance": (backbone, {"patches": noise("float16", FRAMES, GRID, GRID, width)}),
        "motion": (tracker | {"sampling": "semantic", "clusters": 8}, motion),
        "motion.grid": (tracker | {"sampling": "grid"}, motion),
        "clip": (backbone, {"frames": noise("float16", FRAMES, CLIP_WIDTH)}),
    }
    with open_writer(locate(cache)) as writer:
        manifest, location = writer.manifest, writer.location
        manifest.dataset = "folder"
        for split, (classes, videos) in splits.items():
            first = len(manifest.classes)
            manifest.classes += [
                ActionClass(name=f"{split} {k}", prompt=f"{split} {k}") for k in range(classes)
            ]
            manifest.rows += [
                Row(id=f"{split}/{i}", label=first + i % classes, split=split, path=f"/{split}/{i}.avi")
                for i in range(videos)
            ]
        for layer, (settings, arrays) in layers.items():
            writer.add_layer(
                layer, settings, {k: ArraySpec(v.shape[1:], str(v.dtype)) for k, v in arrays.items()}
            )
        writer.save()
        rows, commit = list(range(len(manifest.rows))), Commit()
        for layer, (_, arrays) in layers.items():
            path = manifest.layers[layer].path
            for array, values in arrays.items():
                for start in rows[::SHARD_ROWS]:
                    shard = {row: values[row % _DISTINCT] for row in rows[start : start + SHARD_ROWS]}
                    write_shard(location, path, array, shard, keep_others=False)
            commit.written[path] = rows
        text, path = rng.standard_normal((len(manifest.classes), 3, CLIP_WIDTH), np.float32), "clip"
        commit.constants[path] = {"text": write_constant(location, path, "text", text)}
        writer.commit(commit)
        writer.save()
    return {"cache": cache}
