"""The embeddings of a recording's windows, kept in the user's cache folder as they are computed.

They do not depend on the examples. So an interrupted recording resumes, and other examples need no decoding.
"""

import shutil
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from fsar.errors import TransientVideoError, VideoError
from fsar.jobs.predict.array_files import DAYS_KEPT, ArrayFiles, file_name
from fsar.pipeline.extractor import Arrays

MAX_BYTES = 5 * 10**9
WINDOWS_A_FILE = 32
_END = "end.npz"


class KeptWindows:
    """One recording's files. Each holds arrays (windows, ...), and is named after its first window."""

    def __init__(self, content: str, *facts: object) -> None:
        """`content` is the recording's hash, without which nothing is kept. `facts` are the other inputs."""
        folder = f"recordings/{Path(file_name(content, *facts)).stem}"
        self._files = ArrayFiles(folder, "The features of recordings", writable=bool(content))
        self.count = 0
        """How many windows `read` has given."""

    def read(self) -> Iterator[Arrays]:
        """Yield the kept windows, up to the first that is missing."""
        self._files.touch(".")
        while arrays := self._files.get(f"{self.count}.npz"):
            self.count += len(arrays["span"])
            yield {name: arrays[str(x)] if x.dtype.kind == "U" else x for name, x in arrays.items()}

    @property
    def complete(self) -> bool:
        """Whether `read` has given all of the recording's windows."""
        end = self._files.get(_END)
        return end is not None and int(end["count"]) == self.count

    def keep(self, batches: Iterable[Arrays]) -> Generator[Arrays]:
        """Pass on the windows that follow those read, and keep them."""
        _drop_least_used(self._files.root)
        waiting: list[Arrays] = []
        first = self.count
        try:
            for batch in batches:
                waiting.append(batch)
                if sum(len(each["span"]) for each in waiting) >= WINDOWS_A_FILE:
                    self._write(waiting)
                yield batch
        except VideoError as error:
            if not isinstance(error, TransientVideoError):
                # The next call must start where this one did, or it might not see the damage.
                waiting.clear()
                for index in range(first, self.count):
                    with suppress(OSError):
                        (self._files.root / f"{index}.npz").unlink()
            raise
        finally:
            self._write(waiting)
        self._files.put(_END, {"count": np.array(self.count)})

    def _write(self, waiting: list[Arrays]) -> None:
        if waiting:
            arrays = {name: np.concatenate([each[name] for each in waiting]) for name in waiting[0]}
            waiting.clear()
            self._files.put(f"{self.count}.npz", _without_copies(arrays))
            self.count += len(arrays["span"])


def _without_copies(arrays: Arrays) -> Arrays:
    """Replace a repeated array by the name of the first. `fused` and the rule for none share most vectors."""
    firsts: dict[object, str] = {}
    names = {name: firsts.setdefault((x.dtype, x.shape, x.tobytes()), name) for name, x in arrays.items()}
    return {name: arrays[name] if first == name else np.array(first) for name, first in names.items()}


def _drop_least_used(own: Path) -> None:
    """Delete other recordings that are unused for long, or that do not fit beside those used later."""
    oldest, total = time.time() - DAYS_KEPT * 24 * 3600, 0
    with suppress(OSError):  # another call may be doing the same
        folders = {folder: folder.stat().st_mtime for folder in own.parent.glob("[0-9a-f]" * 32)}
        for folder in sorted(folders.keys() - {own}, key=folders.__getitem__, reverse=True):
            total += sum(file.stat().st_size for file in folder.iterdir())
            if total > MAX_BYTES or folders[folder] < oldest:
                shutil.rmtree(folder)
