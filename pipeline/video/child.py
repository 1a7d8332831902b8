"""The process that `IsolatedDecoder` starts: it answers each source with a result or an error."""

import os
import pickle
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import fsar.pipeline.video.sampling  # noqa: F401  (loading PyAV must not count towards a timeout)
from fsar.errors import FsarError, VideoError


def serve(connection: socket.socket, heartbeat: float) -> None:
    """Answer requests. While decoding makes progress, send `None` every `heartbeat` seconds.

    An iterator is sent item by item, and then a `StopIteration`.
    """
    requests, replies = connection.makefile("rb"), connection.makefile("wb")
    last_sent = 0.0

    def send(reply: object) -> None:
        nonlocal last_sent
        pickle.dump(reply, replies, protocol=5)
        replies.flush()
        last_sent = time.monotonic()

    def progress() -> None:
        if time.monotonic() - last_sent > heartbeat:
            send(None)

    send(None)
    while True:
        read, source = pickle.load(requests)
        try:
            reply = read(source, progress=progress)
            for each in chain(reply, [StopIteration()]) if isinstance(reply, Iterator) else [reply]:
                send(each)
        except FsarError as error:
            send(error)
        except Exception as error:  # noqa: BLE001  (no error in one file may stop the others)
            send(VideoError(f"{source.path} cannot be decoded ({error!r}). Replace or remove it."))


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)


if __name__ == "__main__":
    for each in signal.SIGINT, signal.SIGTERM:  # The parent decides when to stop.
        signal.signal(each, signal.SIG_IGN)
    threading.Thread(target=_exit_with, args=[int(sys.argv[2])], daemon=True).start()
    with suppress(EOFError, ConnectionError):  # The parent has closed the connection.
        serve(socket.socket(fileno=int(sys.argv[1])), float(sys.argv[3]))
    os._exit(0)
