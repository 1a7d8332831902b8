"""With this folder on the path, decoding a video obeys the file `orders/STEM` beside the data's folder."""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

if "fsar.pipeline.video.child" in sys.orig_argv:
    from fsar.pipeline.video import decode

    def obedient(source, fps, cached, progress, real=decode.DECODERS["pyav"]):
        video = Path(source.path)
        order = video.parents[3] / "orders" / video.stem
        with (video.parents[3] / "decoded").open("a") as log:
            log.write(f"{video.stem} {os.getppid()} {os.environ.get('CUDA_VISIBLE_DEVICES') or '-'}\n")
        fault = None
        with suppress(FileNotFoundError):
            fault = order.read_text()
        if fault == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        while fault == "hang" or (fault == "wait" and order.exists()):
            time.sleep(0.05)
            if fault == "wait":
                progress()
        return real(source, fps, cached, progress)

    decode.DECODERS["pyav"] = obedient
