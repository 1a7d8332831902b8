"""Name the hardware."""

import platform
import re
from pathlib import Path
from typing import Any

import psutil
import torch

from benchmarks.speed.sides.setting import Setting
from fsar.hardware import pick_device, pick_precision


def describe(setting: Setting) -> dict[str, Any]:
    device, info = pick_device(setting.device), Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    cpu = named[1] if named else platform.processor() or platform.machine()
    gpu = torch.cuda.get_device_name(device) if device.type == "cuda" else "no GPU"
    return {
        "name": f"{torch.get_num_threads()} thread(s) of {cpu}, {gpu}",
        "device": device.type,
        "precision": pick_precision(device),
        "memory": psutil.virtual_memory().total,
        "load": psutil.getloadavg()[0],
        "python": platform.python_version(),
        "torch": torch.__version__,
    }
