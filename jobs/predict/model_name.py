"""A saved classifier is told from a video or a run by its name. Importing this loads no torch."""

from pathlib import Path


def is_model(path: Path) -> bool:
    return path.suffix.lower() == ".fsar" and not path.is_dir()
