"""Our side of extraction."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.speed.sides.setting import Setting
from fsar.cli import main
from fsar.hardware import keep_freed_memory
from fsar.pipeline.extractor import Extractor
from fsar.pipeline.trackers import Tracks, load_tracker
from fsar.pipeline.trackers.base import from_pixels, in_picture, to_pixels
from fsar.pipeline.video.decode import decode
from fsar.stores.cache import open_cache
from fsar.stores.listing import Source


def command(setting: Setting, data: str, flags: Sequence[str]) -> dict[str, Any]:
    """`fsar extract`. A clip's `seconds` count from when the models are loaded until the command returns."""
    cache, loaded, make = str(setting.folder() / "cache"), [], Extractor.__init__

    def load_at_once(extractor: Extractor, *arguments: Any) -> None:
        make(extractor, *arguments)
        _ = extractor.dino, extractor.clip, extractor.tracker
        loaded.append(setting.now())

    with patch.object(Extractor, "__init__", load_at_once):
        words = ["extract", "folder", "--data", data, "--as-split", "test", "--cache", cache, *flags]
        main(words, standalone_mode=False)
    seconds = setting.now() - loaded[0]
    clips = len(open_cache(cache).rows(None, ["appearance", "motion", "clip"]))
    return {"seconds": seconds / clips, "clips": clips}


def parity(setting: Setting, recorded: str, tracker: str) -> dict[str, Any]:
    """Decode the clip that the baseline tracked, and track the baseline's frames from its queries."""
    keep_freed_memory()  # as `fsar extract` does
    theirs = dict(np.load(recorded))
    frames, size = theirs["frames"], theirs["frames"].shape[2:0:-1]
    decoded = decode(Source(str(theirs["path"])), fps=10).frames
    alike = sum(np.array_equal(a, b) for a, b in zip(decoded, frames, strict=False))
    queries = np.column_stack([theirs["queries"][:, 0], from_pixels(theirs["queries"][:, 1:], size)])
    ours = load_tracker("cotracker", device=setting.device, weights=Path(tracker), precision="float32")
    found: list[Tracks] = []
    seconds = setting.each(lambda n: found.extend(ours.track([frames], [queries])[0] for _ in range(n)))
    visible = theirs["visible"] & in_picture(from_pixels(theirs["tracks"], size))
    return {
        "seconds": seconds,
        "frames": len(decoded),
        "other_frames": max(len(decoded), len(frames)) - alike,
        "distance": float(np.linalg.norm(to_pixels(found[0].xy, size) - theirs["tracks"], axis=-1).max()),
        "travel": float(np.linalg.norm(theirs["tracks"] - theirs["queries"][:, 1:], axis=-1).max()),
        "agreement": float((found[0].visible == visible).mean()),
    }
