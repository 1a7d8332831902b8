"""Read a folder of images as a clip."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from PIL.ImageFile import ImageFile

from fsar.errors import VideoError
from fsar.pipeline.video.clip import (
    DecodedClip,
    PendingFrame,
    Pixels,
    ProgressCallback,
    check_size,
    choose_frames,
    scaled_size,
)
from fsar.pipeline.video.container import unreadable_error
from fsar.pipeline.video.files import (
    IMAGE_EXTENSIONS,
    NUMBER,
    VIDEO_EXTENSIONS,
    extension,
    in_natural_order,
    is_system_file,
    series_of,
)
from fsar.stores.listing import Source

RATE_FILE = "fps.txt"
DEFAULT_FPS = 10.0
"""The frame rate assumed for a folder without `fps.txt`. At this rate every image is tracked, up to 128."""

_FLOW = ("flow_x_", "flow_y_")
"""The optical flow that mmaction2 and denseflow write beside the frames."""
_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP")


def frame_files(folder: str) -> tuple[Path, ...]:
    return _frame_files(Path(folder).absolute(), Path(folder).stat().st_ctime_ns)


@lru_cache(maxsize=1)  # Many clips may be cut from one folder.
def _frame_files(folder: Path, _changed: int) -> tuple[Path, ...]:
    names = [path.name for path in folder.iterdir() if not is_system_file(path.name)]
    if videos := [name for name in names if extension(name) in VIDEO_EXTENSIONS]:
        raise VideoError(  # Otherwise a stray thumbnail would be taken for the clip.
            f"{folder} holds videos, such as {min(videos)}, so it is not a folder of frames. Name the videos "
            "themselves, or move them out."
        )
    images = [name for name in names if extension(name) in IMAGE_EXTENSIONS]
    if not images:
        raise VideoError(f"{folder} is a folder with no images in it. Name a video, or a folder of frames.")
    images = in_natural_order([name for name in images if not name.startswith(_FLOW)] or images)
    _check_one_series(folder, images)
    return tuple(folder / name for name in images)


def _check_one_series(folder: Path, images: list[str]) -> None:
    """Refuse several numbered sequences in one folder. Names that share no pattern at all are accepted."""
    stems = [Path(name).stem for name in images]
    series = dict(zip(map(series_of, stems), images, strict=True))
    # Two counters that both begin at their lowest, and both repeat, are a camera's number and a frame's.
    counters = [each for each in zip(*map(NUMBER.findall, stems), strict=False) if len(set(each)) > 1]
    restarts = [each for each in counters if each.count(each[0]) > 1 and each[0] == min(each)]
    if 1 < len(series) < len(images) or len(set(stems)) < len(stems) or len(counters) == len(restarts) == 2:
        one, other = [*series.values()][:2] if len(series) > 1 else (images[0], images[-1])
        raise VideoError(
            f"{folder} mixes several series of images, such as {one} and {other}. Keep only the frames of "
            "one clip in it, numbered by one counter."
        )


def folder_duration(folder: str) -> float:
    return len(frame_files(folder)) / _rate(folder, needed=True)


def _rate(folder: str, *, needed: bool) -> float:
    file = Path(folder, RATE_FILE)
    advice = f"Write its frames per second in {file}, as one number such as 30, 29.97 or 30000/1001."
    if not file.is_file():
        if needed:
            raise VideoError(f"{folder} is a folder of frames, so times in it need a frame rate. {advice}")
        return DEFAULT_FPS
    text = file.read_text("utf-8-sig", "replace").strip()
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{0,20}|/[1-9][0-9]{0,8})?", text) or not Fraction(text):
        raise VideoError(
            f"The frame rate of {folder} is given as {text[:20]!r}, not as a number above 0. {advice}"
        )
    return float(Fraction(text))


def decode_folder(source: Source, fps: float, cached: int, progress: ProgressCallback) -> DecodedClip:
    """Decode a folder of frames. Every frame is resized to the size of the first."""
    files = frame_files(source.path)
    times = np.arange(len(files)) / _rate(source.path, needed=bool(source.start) or source.end is not None)
    chosen = choose_frames(times, source, fps, cached)
    size = _read(files, chosen[0]).size
    width, height = scaled_size(*size)
    frames = np.empty((len(chosen), height, width, 3), np.uint8)
    for index in np.unique(chosen):
        frames[chosen == index] = _picture(files, index, (width, height))
        progress()
    return DecodedClip.of(frames, times[chosen], size, cached)


def folder_frames(source: Source) -> tuple[Iterator[PendingFrame], float]:
    """Return the frames from the source's start on, which are read only if needed, and their rate."""
    files, rate = frame_files(source.path), _rate(source.path, needed=True)
    size, first = scaled_size(*_read(files, 0).size), min(int((source.start or 0) * rate), len(files) - 1)
    indices = range(first, len(files))
    return (PendingFrame(i / rate, (i + 1) / rate, partial(_picture, files, i, size)) for i in indices), rate


def _picture(files: tuple[Path, ...], index: int, size: tuple[int, int]) -> Pixels:
    return np.asarray(_read(files, index, size).convert("RGB").resize(size, Image.Resampling.BOX))


def _read(files: tuple[Path, ...], index: int, at_least: tuple[int, int] | None = None) -> Image.Image:
    """Read an upright 8-bit image. A JPEG much larger than `at_least` is decoded at a reduced size."""
    with _opened(files[index]) as image:
        if (values := _read_deep(files[index], image)) is not None:
            white = _white_level(
                tuple((path, path.stat().st_ctime_ns) for path in files[:: -(-len(files) // 16)])
            )
            eight_bit = Image.fromarray((values * (256 / white)).clip(0, 255).astype(np.uint8))
            eight_bit.info = image.info
            return ImageOps.exif_transpose(eight_bit)
        if at_least:
            image.draft("RGB", (max(at_least), max(at_least)))
        return ImageOps.exif_transpose(image)


@contextmanager
def _opened(path: Path) -> Iterator[ImageFile]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            check_size(str(path), *image.size)
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError, av.FFmpegError) as error:
        if isinstance(error, OSError) and error.errno:  # Only the system's errors have an errno.
            raise unreadable_error(str(error.filename or path), error) from error
        raise VideoError(f"The frame {path} cannot be read ({error}). Replace or remove it.") from error


def _read_deep(path: Path, image: ImageFile) -> NDArray[Any] | None:
    """Return the pixels of a 16-bit or floating-point image, or None for any other image."""
    if image.mode.startswith(("I", "F")):
        return np.where(np.isfinite(values := np.asarray(image)), values, 0)
    if image.format in ("PNG", "TIFF") and ";16" in str(image.tile[0].args):  # Pillow would drop the low byte
        codec = av.CodecContext.create(image.format.lower(), "r")
        assert isinstance(codec, av.VideoCodecContext)
        (frame,) = codec.decode(av.Packet(path.read_bytes()))
        return frame.to_ndarray(format="rgb48le")
    return None


@lru_cache(maxsize=1)
def _white_level(sample: tuple[tuple[Path, int], ...]) -> int:
    """Estimate the range that the camera used, ignoring hot pixels. The change times renew the cache."""
    levels = []
    for path, _ in sample:
        with _opened(path) as image:
            if (values := _read_deep(path, image)) is not None:
                bits = int(np.percentile(values, 99.9, method="lower")).bit_length()
                levels.append(1 if image.mode == "F" and bits <= 1 else 1 << max(bits + bits % 2, 8))
    return max(levels, default=1 << 16)
