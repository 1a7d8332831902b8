"""A folder of images as a clip."""

from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from fsar.errors import VideoError
from fsar.pipeline.video.clip import Clip, Pixels, Progress, check_size, choose_frames, scaled_size
from fsar.pipeline.video.files import IMAGE_EXTENSIONS, VIDEO_EXTENSIONS, extension, is_litter, natural_order
from fsar.stores.listing import Source

FOLDER_FPS = 10.0
"""Images carry no rate. At this one, every image is tracked up to the cap."""

_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP")


def frame_files(folder: str) -> tuple[Path, ...]:
    return _frame_files(Path(folder).absolute(), Path(folder).stat().st_ctime_ns)


@lru_cache(maxsize=1)  # a timeline asks once for each window
def _frame_files(folder: Path, _changed: int) -> tuple[Path, ...]:
    names = [path.name for path in folder.iterdir() if not is_litter(path.name)]
    if videos := [name for name in names if extension(name) in VIDEO_EXTENSIONS]:
        raise VideoError(  # or a stray thumbnail would be taken for the clip
            f"{folder} holds videos, such as {min(videos)}, so it is not a folder of frames. Name the videos "
            "themselves, or move them out."
        )
    images = [name for name in names if extension(name) in IMAGE_EXTENSIONS]
    if not images:
        raise VideoError(f"{folder} is a folder with no images in it. Name a video, or a folder of frames.")
    return tuple(folder / name for name in sorted(images, key=natural_order))


def decode_folder(source: Source, fps: float, progress: Progress) -> Clip:
    """Every frame takes the size of the first."""
    files = frame_files(source.path)
    times = np.arange(len(files)) / FOLDER_FPS
    chosen = choose_frames(times, source, fps)
    size = _read(files[chosen[0]]).size
    width, height = scaled_size(*size)
    frames = np.empty((len(chosen), height, width, 3), np.uint8)
    for index in np.unique(chosen):
        frames[chosen == index] = _scaled(_read(files[index], (width, height)), (width, height))
        progress()
    return Clip.of(frames, times[chosen], size)


def _read(path: Path, at_least: tuple[int, int] | None = None) -> Image.Image:
    """The upright image. A JPEG much larger than `at_least` is decoded at a fraction of its size."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            check_size(str(path), *image.size)
            if at_least:
                image.draft("RGB", (max(at_least), max(at_least)))
            return ImageOps.exif_transpose(image)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise VideoError(f"The frame {path} cannot be read ({error}). Replace or remove it.") from error


def _scaled(image: Image.Image, size: tuple[int, int]) -> Pixels:
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image.convert("RGB").resize(size, Image.Resampling.BOX))
