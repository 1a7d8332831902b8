"""Decode again the frames that a row of the cache was extracted from."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from fsar.errors import FsarError
from fsar.pipeline.video.clip import Pixels, Seconds
from fsar.pipeline.video.decode import decode
from fsar.stores.cache import Cache
from fsar.stores.fingerprint import digest, stamp
from fsar.stores.listing import Source
from fsar.stores.schema import IMPLIED
from fsar.train.data.episodes import EpisodePool

_BLANK_COLOUR = (52, 56, 64)
_THUMBNAIL_SIDE = 176


@dataclass(frozen=True, eq=False)
class Frames:
    pixels: Pixels
    """(T, H, W, 3): the video's frames, or blank squares if there is a `problem`."""
    times: Seconds | None = None
    problem: str | None = None
    """Why the video cannot be shown, and what to do."""

    def resized(self, side: int, at_most: int | None = None) -> dict[int, Pixels]:
        """All frames, or `at_most` evenly spaced ones, by index, with a longer side of `side` pixels."""
        count, height, width = self.pixels.shape[:3]
        scale = side / max(height, width)
        size = max(round(width * scale), 1), max(round(height * scale), 1)
        how = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
        indices = np.linspace(0, count - 1, at_most or count).round().astype(int).tolist()
        return {t: np.asarray(cv2.resize(self.pixels[t], size, interpolation=how), np.uint8) for t in indices}


FrameReader = Callable[[int], Frames]
"""From a row of the cache to its frames."""


@dataclass(frozen=True, eq=False)
class ShownVideo:
    id: str
    label: str
    thumbnails: dict[int, Pixels]
    """By the frame's index. Empty if there is a `problem`."""
    problem: str | None


def shown_video(pool: EpisodePool, position: int, read_frames: FrameReader, at_most: int) -> ShownVideo:
    frames = read_frames(int(pool.rows[position]))
    thumbnails = {} if frames.problem else frames.resized(_THUMBNAIL_SIDE, at_most)
    return ShownVideo(pool.ids[position], pool.classes[pool.labels[position]], thumbnails, frames.problem)


def frames_of(cache: Cache, row: int, layer: str) -> Frames:
    """Decode with the settings of `layer`. A changed file is not shown, since the tracks would not fit it."""
    video, settings = cache.manifest.rows[row], IMPLIED | cache.layer(layer).settings
    source, count = Source(video.path, video.start, video.end), settings["frames"] or IMPLIED["frames"]
    try:
        if not (current := stamp(source)):
            raise FsarError(
                f"{video.path} is no longer there, or cannot be read. If it has moved, run `fsar extract` on "
                "this cache with its new --data; nothing is extracted twice."
            )
        if current != video.stamp and digest(source) != video.digest:
            raise FsarError(f"{video.path} has changed since it was extracted. Run `fsar extract` again.")
        clip = decode(source, fps=settings["fps"], frames=count, decoder=settings["decoder"])
    except FsarError as error:
        return Frames(np.full((count, 1, 1, 3), _BLANK_COLOUR, np.uint8), problem=str(error))
    return Frames(clip.frames[clip.cached_indices], clip.times[clip.cached_indices])
