"""Find the videos and the folders of frames under a folder, without a system call for each file."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from fsar.errors import FsarError
from fsar.pipeline.datasets.names import portable
from fsar.pipeline.video.files import IMAGE_EXTENSIONS, VIDEO_EXTENSIONS, extension, is_litter


class Found(NamedTuple):
    folders: tuple[str, ...]
    """Those between the root and the clip."""
    name: str
    path: str
    is_frames: bool

    @property
    def stem(self) -> str:
        return stem(self.name)


def stem(name: str) -> str:
    """Only a video's extension is one: `take.2` may be a folder of frames."""
    return name.rpartition(".")[0] if extension(name) in VIDEO_EXTENSIONS else name


def walk(root: Path, names_a_clip: Callable[[str], object] = lambda _: False) -> list[Found]:
    """Every clip under `root`, videos before folders of frames and each in the order of their paths.

    A folder is a clip where it holds images and no other clip, or, without being opened, where its stem
    `names_a_clip`. Links are followed unless they lead back up.
    """
    if not root.is_dir():
        problem = "is a file, not a folder" if root.exists() else "does not exist"
        raise FsarError(f"{root} {problem}. Name the folder that holds the videos, unpacked.")
    found = list(_walk(str(root), (), (str(root.resolve()),), names_a_clip))
    if not found:
        raise FsarError(
            f"{root} holds no videos (.mp4, .avi, .webm and so on) and no folders of frames. "
            "Name the folder that does; unpack any .rar, .zip or .tar files first."
        )
    return sorted(found, key=lambda clip: (clip.is_frames, clip.path))


def _walk(
    folder: str, folders: tuple[str, ...], trail: tuple[str, ...], names_a_clip: Callable[[str], object]
) -> Iterator[Found]:
    """`trail` holds the real path of each folder from the root down to this one."""
    try:
        with os.scandir(folder) as scan:
            entries = [entry for entry in scan if not is_litter(entry.name)]
    except OSError as error:
        raise FsarError(f"{folder} cannot be read: {error.strerror}. Check its permissions.") from error
    has_clips = has_images = False
    for entry in entries:
        name, ending = portable(entry.name), extension(entry.name)
        plain_folder = entry.is_dir(follow_symlinks=False)
        if not plain_folder and ending in VIDEO_EXTENSIONS:
            has_clips = True
            yield Found(folders, name, entry.path, False)
        elif not plain_folder and ending in IMAGE_EXTENSIONS:
            has_images = True
        elif plain_folder or (entry.is_symlink() and os.path.isdir(entry.path)):  # noqa: PTH112
            if names_a_clip(stem(name)):
                has_clips = True
                yield Found(folders, name, entry.path, True)
                continue
            real = f"{trail[-1]}/{entry.name}" if plain_folder else os.path.realpath(entry.path)
            if plain_folder or not any(Path(above).is_relative_to(real) for above in trail):
                for clip in _walk(entry.path, (*folders, name), (*trail, real), names_a_clip):
                    has_clips = True
                    yield clip
    if has_images and not has_clips and folders:
        yield Found(folders[:-1], folders[-1], folder, True)
