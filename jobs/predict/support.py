"""Find a support set's clips."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from fsar.errors import FsarError
from fsar.pipeline.datasets import find_clips, refuse_url, require_distinct_classes
from fsar.pipeline.video.files import is_litter

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]


def listed(paths: Paths) -> list[str]:
    """One path or several, as text."""
    several = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [os.path.expanduser(path) for path in several]  # noqa: PTH111  (a Path would drop a leading ./)


def find_support(support: PathLike | Mapping[str, Paths]) -> dict[str, list[str]]:
    """Each class's clips, with the classes in order of name. No clip is opened."""
    if isinstance(support, Mapping):
        clips, where = {str(name): listed(paths) for name, paths in support.items()}, "The support set"
        empty = [name for name, paths in clips.items() if not paths]
        require_distinct_classes(clips, where)
    else:
        refuse_url(support)
        root = Path(support).expanduser().resolve()
        if root.is_file():
            raise FsarError(
                f"The support set {support} is a file. It must be a folder, not a table or an archive, with "
                "a subfolder for each class, as in wave/first.mp4 and clap/first.mp4."
            )
        clips, where = {name: listed(paths) for name, paths in find_clips(root).items()}, str(support)
        used = {Path(path).relative_to(root).parts[0] for paths in clips.values() for path in paths}
        folders = sorted(each.name for each in root.iterdir() if each.is_dir() and not is_litter(each.name))
        empty = [name for name in folders if name not in used]
    if empty:
        raise FsarError(
            f"{where} has no clip of the class {empty[0]!r}. Put videos or folders of frames in it, or "
            "remove it."
        )
    if len(clips) < 2:
        raise FsarError(
            f"{where} has {'only one class' if clips else 'no class'}, and it takes two to choose between. "
            "Give each class a folder of its own, as in wave/first.mp4 and clap/first.mp4."
        )
    return dict(sorted(clips.items()))
