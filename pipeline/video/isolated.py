"""Decode in a child process, so that a video that hangs or crashes the decoder fails alone.

It is a plain subprocess, because process pools fork or import the user's script again, and cannot time out a
task by its progress. Pickles pass only between fsar's own two processes, over an unnamed socket pair.
"""

import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from fsar.errors import FsarError, TransientVideoError, UsageError
from fsar.pipeline.video.clip import KEYFRAMES, DecodedClip
from fsar.pipeline.video.decode import decode, duration, require_decoder
from fsar.pipeline.video.sampling import PIPE, PIPE_NAME, Sample, sample_pipe, sample_video
from fsar.stores.listing import Source

_STARTUP_SECONDS = 300.0
_LONGEST_HEARTBEAT = 1.0

_T = TypeVar("_T")

_spares: list["_Child"] = []


class IsolatedDecoder:
    """Decodes in a long-lived child. One thread decodes with it, and any thread may close it.

    `timeout` is the number of seconds that a video may go without progress, so it also suits long videos.
    """

    def __init__(
        self, *, fps: float, frames: int = KEYFRAMES, decoder: str = "pyav", timeout: float = 60.0
    ) -> None:
        require_decoder(decoder)
        if not 0 < timeout < 1e9:
            raise UsageError(f"The decoder's time limit must be a number of seconds above 0, not {timeout}.")
        self._decode, self._timeout = partial(decode, fps=fps, frames=frames, decoder=decoder), timeout
        self._child: _Child | None = None

    def decode(self, source: Source) -> DecodedClip:
        return self._ask(self._decode, source)

    def duration(self, source: Source) -> float:
        return self._ask(duration, source)

    def sample(
        self, source: Source, rate: float, stop: Callable[[], bool] = lambda: False
    ) -> Generator[Sample]:
        """Decode from the source's start on, and yield `rate` frames a second. `PIPE` is standard input.

        It ends early if `stop` returns true, which is also asked while a pipe sends nothing.
        """
        is_pipe = source.path == PIPE
        source = Source(PIPE_NAME) if is_pipe else _absolute(source)
        with self._guarded(source, is_pipe) as child:
            child.ask(partial(sample_pipe if is_pipe else sample_video, rate=rate), source, self._timeout)
            while isinstance(reply := child.reply(stop), Sample):
                yield reply
        if reply is None:
            self.close()  # It is still decoding.
        if isinstance(reply, FsarError):
            raise reply

    def _ask(self, read: Callable[..., _T], source: Source) -> _T:
        with self._guarded(source := _absolute(source)) as child:
            child.ask(read, source, self._timeout)
            reply: _T | FsarError = child.reply()
        if isinstance(reply, FsarError):
            raise reply
        return reply

    @contextmanager
    def _guarded(self, source: Source, is_pipe: bool = False) -> Iterator["_Child"]:
        """Yield a running child. If it hangs or crashes in the block, stop it and raise an error."""
        if self._child is not None and (is_pipe or self._child.process.poll() is not None):
            self.close()  # A child that died between two videos did not die of this video.
        child = self._child = self._child or _take_child(min(self._timeout / 10, _LONGEST_HEARTBEAT), is_pipe)
        try:
            yield child
        except TimeoutError:
            self.close()
            raise TransientVideoError(
                f"{source.path} hung the decoder: no progress for {self._timeout:g} s. Replace or remove it."
            ) from None
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            self.close()
            raise TransientVideoError(
                f"{source.path} crashed the decoder ({child.ending()}). Replace or remove it."
            ) from None
        except BaseException:
            self.close()  # Otherwise the next video would receive this video's frames.
            raise

    def close(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            child.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@contextmanager
def spare_child() -> Iterator[None]:
    """Start a child for the first decoder in the block, so that it gets ready while torch is imported."""
    _spares.append(_Child(_LONGEST_HEARTBEAT, reads_input=False))
    try:
        yield
    finally:
        while _spares:
            _spares.pop().stop()


def _take_child(heartbeat: float, reads_input: bool) -> "_Child":
    with suppress(IndexError):
        if heartbeat == _LONGEST_HEARTBEAT and not reads_input:
            return _spares.pop()
    return _Child(heartbeat, reads_input)


def _absolute(source: Source) -> Source:
    return replace(source, path=str(Path(source.path).absolute()))  # the child does not follow chdir


class _Child:
    def __init__(self, heartbeat: float, reads_input: bool) -> None:
        self._socket, theirs = socket.socketpair()
        self._replies = self._socket.makefile("rb")
        self._ready = False
        with theirs:
            arguments = [str(theirs.fileno()), str(os.getpid()), str(heartbeat)]
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "fsar.pipeline.video.child", *arguments],
                pass_fds=[theirs.fileno()],
                stdin=None if reads_input else subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
                process_group=0,  # so that the terminal's Ctrl-C does not reach it
            )

    def ask(self, read: Callable[..., object], source: Source, timeout: float) -> None:
        if not self._ready:
            self._await_start()
        self._socket.settimeout(timeout)
        self._socket.sendall(pickle.dumps((read, source)))

    def reply(self, stop: Callable[[], bool] = lambda: False) -> Any:
        reply = None
        while reply is None and not stop():  # None is a heartbeat.
            reply = pickle.load(self._replies)
        return reply

    def _await_start(self) -> None:
        self._socket.settimeout(_STARTUP_SECONDS)
        try:
            pickle.load(self._replies)
        except (EOFError, OSError) as error:
            raise FsarError(
                f"The decoding process did not start. Check that `{sys.executable} -c 'import av'` works."
            ) from error
        self._ready = True

    def stop(self) -> None:
        self.process.kill()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        with suppress(subprocess.TimeoutExpired):  # stuck in the kernel, as on a dead network disk
            self.process.wait(5)
        self._replies.close()
        self._socket.close()

    def ending(self) -> str:
        code = self.process.returncode or 0
        return str(signal.strsignal(-code)) if code < 0 else f"exit status {code}"
