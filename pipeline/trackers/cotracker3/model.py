"""Build the package's offline model, with weights from a file or from a seed."""

from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from safetensors.torch import load_file

from fsar.errors import FsarError
from fsar.pipeline.trackers.cotracker3.weights import REMEDY

WINDOW = 60  # the length of the published model's time embedding
ITERATIONS = 6  # as in the package's predictor
VISIBLE = 0.9  # the probability above which the predictor calls a point visible


def load_model(weights: Path) -> Any:
    """Load the model on the CPU from a torch or safetensors file. The file cannot run code."""
    model = _build(seed=0)
    try:
        if weights.suffix.lower() == ".safetensors":
            state: Any = load_file(weights)
        else:
            state = torch.load(weights, map_location="cpu", weights_only=True)
    except Exception as error:  # damaged bytes can raise any error in an unpickler
        raise FsarError(
            f"{weights} cannot be read as plain weights ({type(error).__name__}): it is cut short, damaged, "
            f"or another kind of file. {REMEDY}"
        ) from error
    try:
        model.load_state_dict(state.get("model", state))
    except (AttributeError, RuntimeError, TypeError) as error:
        raise FsarError(f"{weights} holds other weights than CoTracker3's offline model. {REMEDY}") from error
    if not all(tensor.isfinite().all() for tensor in model.state_dict().values()):
        raise FsarError(f"{weights} is damaged: some of its weights are not finite. {REMEDY}")
    return model


def random_weights(path: Path, seed: int = 0) -> None:
    """Write random weights for parity tests and timing. Their tracks are meaningless.

    With the default initialisation, tracks hardly depend on the video. These are scaled so that another
    video moves the tracks by whole pixels, and some points are visible and others not.
    """
    model = _build(seed)
    former = model.updateformer
    model.corr_mlp.fc1.weight -= model.corr_mlp.fc1.weight.mean(1, keepdim=True)
    model.corr_mlp.fc1.weight *= 30
    former.flow_head.weight *= 5
    former.vis_conf_head.weight *= 10
    draw = torch.Generator().manual_seed(seed)
    noise = 255 * torch.rand(1, 4, 3, 64, 64, generator=draw)
    queries = torch.rand(1, 16, 3, generator=draw) * torch.tensor([0, 63, 63])
    typical = model(noise, queries, iters=ITERATIONS)[1].median()
    former.vis_conf_head.bias[0] += (torch.tensor(VISIBLE).logit() - typical.logit()) / ITERATIONS
    torch.save(model.state_dict(), path)


def _build(seed: int) -> Any:
    with patch("torch.manual_seed"):  # the import would otherwise reseed the caller's CPU and every GPU
        from cotracker.models.build_cotracker import build_cotracker
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return build_cotracker(offline=True, window_len=WINDOW).eval().requires_grad_(False)
