"""Load the released Trokens code from its checkout. This imports no fsar, so the peer's Python can run it."""

import os
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

from torch import nn


def import_tool(checkout: str | Path, name: str) -> Any:
    """A script of its folder `tools`, as a module."""
    sys.path[:0] = [each for each in (str(checkout), str(Path(checkout, "tools"))) if each not in sys.path]
    sys.modules["wandb"] = ModuleType("wandb")
    return import_module(name)


def read_config(checkout: str | Path, name: str = "hmdb", *, width: int = 768, points: int = 256) -> Any:
    """One of its configurations, with the model that its README chooses."""
    import_tool(checkout, "train_few_shot")
    config = import_module("trokens.config.defaults").get_cfg()
    config.merge_from_file(str(Path(checkout, "configs", "trokens", f"{name}.yaml")))
    config.POINT_INFO.NUM_POINTS_TO_SAMPLE = points
    config.MODEL.FEAT_EXTRACTOR = "dino"
    config.MODEL.DINO_CONFIG = {768: "dinov2_vitb14", 384: "dinov2_vits14"}[width]
    config.MODEL.MOTION_MODULE.USE_CROSS_MOTION_MODULE = True
    config.MODEL.MOTION_MODULE.USE_HOD_MOTION_MODULE = True
    return config


def build_model(config: Any, dino: nn.Module) -> Any:
    """Its model, with `dino` in place of the backbone that it would load from torch.hub."""
    with patch("torch.hub.load", lambda *_, **__: dino), patch.dict(os.environ, TORCH_HOME=""):
        return import_module("trokens.models").build_model(config)
