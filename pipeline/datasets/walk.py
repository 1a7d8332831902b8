"""Find the videos and the folders of frames under a folder, without a system call for each file."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from fsar.errors import FsarError
from fsar.pipeline.datasets.names import normalise_name
from fsar.pipeline.video.files import IMAGE_EXTENSIONS, VIDEO_EXTENSIONS, extension, is_system_file, series_of
from fsar.progress import say

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+]+:/")
"""It matches one slash, because `Path` merges the two. It does not match a Windows drive letter."""
_PREVIEW_FOLDERS = re.compile(r"_?(thumb(nail)?s?|previews?|posters?|covers?)", re.IGNORECASE)


class FoundClip(NamedTuple):
    folders: tuple[str, ...]
    """The folders between the root and the clip."""
    name: str
    path: str
    is_frames: bool

    @property
    def stem(self) -> str:
        return stem(self.name)


def stem(name: str) -> str:
    """Remove only a video extension, because a name such as `take.2` may be a folder of frames."""
    return name.rpartition(".")[0] if extension(name) in VIDEO_EXTENSIONS else name


def refuse_url(path: str | os.PathLike[str], where: str = "") -> None:
    if _URL.match(text := os.fspath(path)) and not os.path.lexists(text):
        raise FsarError(
            f"{where}{re.sub(':/(?!/)', '://', text, count=1)!r} is a URL, and only files on this machine "
            "are read. Download it, and give its path."
        )


def walk(
    root: Path, is_clip_name: Callable[[str], object] = lambda _: False, *, strict: bool = False
) -> list[FoundClip]:
    """Find every clip under `root`: first the videos, then the folders of frames, each sorted by path.

    A folder is a clip if it holds images and no other clip. It is also a clip, and is not opened, if
    `is_clip_name` accepts its name. Symbolic links are followed unless they lead to a parent folder.
    `strict` refuses a broken link, and frames that other pictures would replace. Use it for data sets that
    have no list of their videos, where the loss would go unnoticed.
    """
    if not root.is_dir():
        problem = "is a file, not a folder" if root.exists() else "does not exist"
        raise FsarError(f"{root} {problem}. Name the folder that holds the videos, unpacked.")
    found = _walk(str(root), (), (str(root.resolve()),), is_clip_name, strict)
    if not found:
        raise FsarError(
            f"{root} holds no videos (.mp4, .avi, .webm and so on) and no folders of frames. "
            "Name the folder that does; unpack any .rar, .zip or .tar files first."
        )
    return sorted(found, key=lambda clip: (clip.is_frames, clip.path))


def _walk(
    folder: str,
    folders: tuple[str, ...],
    real_paths: tuple[str, ...],
    is_clip_name: Callable[[str], object],
    strict: bool,
    videos_beside: Collection[str] = (),
) -> list[FoundClip]:
    """Walk one folder. `real_paths` holds the real path of each folder from the root down to this one."""
    try:
        with os.scandir(folder) as scan:
            entries = [entry for entry in scan if not is_system_file(entry.name)]
    except OSError as error:
        raise FsarError(f"{folder} cannot be read: {error.strerror}. Check its permissions.") from error
    clips, images, subfolders = [], [], []
    for entry in entries:
        ending = extension(entry.name)
        if entry.is_dir(follow_symlinks=False):
            subfolders.append((entry, f"{real_paths[-1]}/{entry.name}"))
        elif ending in VIDEO_EXTENSIONS:
            clips.append(FoundClip(folders, normalise_name(entry.name), entry.path, False))
        elif ending in IMAGE_EXTENSIONS:
            images.append(normalise_name(entry.name))
        elif entry.is_symlink() and os.path.isdir(entry.path):  # noqa: PTH112
            real = os.path.realpath(entry.path)
            if not any(Path(above).is_relative_to(real) for above in real_paths):
                subfolders.append((entry, real))
        elif strict and entry.is_symlink() and not os.path.exists(entry.path):  # noqa: PTH110
            raise FsarError(
                f"{entry.path} is a link to {Path(entry.path).readlink()}, which cannot be reached. "
                "Mount its disk, fix the link or remove it."
            )
    stems = {clip.stem for clip in clips} if subfolders else ()
    for entry, real in subfolders:
        name = normalise_name(entry.name)
        if is_clip_name(stem(name)):
            clips.append(FoundClip(folders, name, entry.path, True))
        else:
            clips += _walk(entry.path, (*folders, name), (*real_paths, real), is_clip_name, strict, stems)
    if not images or not folders:
        return clips
    if clips:
        if strict:
            _check_frames_passed_over(folder, images, clips)
    elif _are_previews(folders[-1], images, videos_beside):
        say(f"Skipping {folder}, which holds preview pictures and not the frames of a clip")
    else:
        clips.append(FoundClip(folders[:-1], folders[-1], folder, True))
    return clips


def _check_frames_passed_over(folder: str, images: list[str], clips: list[FoundClip]) -> None:
    """Numbered images that outnumber the clips in their folder are probably frames, and not covers."""
    series, count = Counter(series_of(image.rpartition(".")[0]) for image in images).most_common(1)[0]
    if count <= len(clips) or series in (series_of(clip.stem) for clip in clips):
        return
    if all(clip.is_frames or extension(clip.name) == "gif" for clip in clips):
        raise FsarError(
            f"{folder} holds numbered images and also {clips[0].path}, and either could be the clip. Move "
            "the one that is not, such as masks or a preview, out of the data set."
        )
    say(f"Skipping {count} numbered images in {folder}, because it also holds videos")


def _are_previews(folder: str, images: list[str], videos_beside: Collection[str]) -> bool:
    """Recognise thumbnails by the folder's name, or as one picture each for the videos beside the folder."""
    names = [stem(image.rpartition(".")[0]) for image in images]
    unnumbered = len(set(map(series_of, names))) == len(names) <= len(videos_beside)
    named_after = all(name in videos_beside and not name.isdigit() for name in names)
    return unnumbered or named_after or bool(_PREVIEW_FOLDERS.fullmatch(folder))
