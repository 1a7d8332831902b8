"""The frames that a row of the cache was made from, decoded again."""

from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from fsar.errors import FsarError
from fsar.pipeline.video.clip import Pixels, Seconds
from fsar.pipeline.video.decode import decode
from fsar.stores.cache import Cache
from fsar.stores.fingerprint import digest, stamp
from fsar.stores.listing import Source
from fsar.stores.schema import IMPLIED

_PLAIN = (52, 56, 64)


@dataclass(frozen=True, eq=False)
class Frames:
    pixels: Pixels
    """(T, H, W, 3): the video's frames, or a plain square where there is a `problem`."""
    times: Seconds | None = None
    problem: str | None = None
    """Why the video cannot be shown, and what to do."""

    def scaled(self, side: int) -> Pixels:
        """The pixels with their longer side this long."""
        height, width = self.pixels.shape[1:3]
        scale = side / max(height, width)
        size = max(round(width * scale), 1), max(round(height * scale), 1)
        how = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
        return np.array([cv2.resize(frame, size, interpolation=how) for frame in self.pixels], np.uint8)


def frames_of(cache: Cache, row: int, layer: str) -> Frames:
    """Decode as `layer` did. A file with other content is not shown: the tracks would not fit it."""
    held, settings = cache.manifest.rows[row], IMPLIED | cache.layer(layer).settings
    source = Source(held.path, held.start, held.end)
    now, plain = stamp(source), partial(_plain, settings["frames"])
    if not now:
        return plain(
            f"{held.path} is no longer there, or cannot be read. If it has moved, run `fsar extract` on "
            "this cache with its new --data; nothing is extracted twice."
        )
    if now != held.stamp and digest(source) != held.digest:
        return plain(f"{held.path} has changed since it was extracted. Run `fsar extract` again.")
    try:
        clip = decode(source, fps=settings["fps"], frames=settings["frames"], decoder=settings["decoder"])
    except FsarError as error:
        return plain(str(error))
    return Frames(clip.frames[clip.keyframes], clip.times[clip.keyframes])


def _plain(count: int, problem: str) -> Frames:
    return Frames(np.full((count, 1, 1, 3), _PLAIN, np.uint8), problem=problem)
