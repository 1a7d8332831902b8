"""Find a support set's clips."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from fsar.errors import FsarError
from fsar.pipeline.datasets import ListingOptions, list_videos, refuse_url, require_distinct_classes
from fsar.pipeline.video.files import is_system_file
from fsar.stores.listing import Source, Video

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]


def path_list(paths: Paths) -> list[str]:
    """Turn one path or several into a list of strings, with `~` expanded."""
    several = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [os.path.expanduser(path) for path in several]  # noqa: PTH111  (a Path would drop a leading ./)


def find_support(support: PathLike | Mapping[str, Paths]) -> list[Video]:
    """List the clips, sorted by class name. No clip is opened."""
    if isinstance(support, Mapping):
        given, where = {str(name): path_list(paths) for name, paths in support.items()}, "The support set"
        empty = [name for name, paths in given.items() if not paths]
        require_distinct_classes(given, where)
        clips = [Video(path, name, "test", Source(path)) for name, paths in given.items() for path in paths]
    else:
        refuse_url(support)
        root = Path(support).expanduser().resolve()
        if root.is_file():
            raise FsarError(
                f"The support set {support} is a file. It must be a folder, not a table or an archive, with "
                "a subfolder for each class, as in wave/first.mp4 and clap/first.mp4."
            )
        clips, where = list(list_videos("folder", root, ListingOptions(as_split="test")).videos), str(support)
        used = {Path(clip.source.path).relative_to(root).parts[0] for clip in clips}
        folders = sorted(
            each.name for each in root.iterdir() if each.is_dir() and not is_system_file(each.name)
        )
        empty = [name for name in folders if name not in used]
    if empty:
        raise FsarError(
            f"{where} has no clip of the class {empty[0]!r}. Put videos or folders of frames in it, or "
            "remove it."
        )
    if len({clip.label for clip in clips}) < 2:
        raise FsarError(
            f"{where} has {'only one class' if clips else 'no class'}, and it takes two to choose between. "
            "Give each class a folder of its own, as in wave/first.mp4 and clap/first.mp4."
        )
    return sorted(clips, key=lambda clip: clip.label)
