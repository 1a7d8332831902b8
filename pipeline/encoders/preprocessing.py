"""Resize, crop and normalise frames as the models' libraries do, but on the device and with torch alone."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn.functional import interpolate, pad

_PAPERS_ZOOM = 256 / 224
"""CLIP-FSAR and MVP-Shot squash a frame to 256 pixels, and crop the central 224."""


def preprocess(
    frames: Tensor,
    *,
    size: Sequence[int],
    resize_mode: str,
    interpolation: str,
    mean: Sequence[float],
    std: Sequence[float],
) -> Tensor:
    """uint8 (T, 3, H, W) to float32 (T, 3, *size). The keywords are those of open_clip's configuration."""
    own = frames.shape[-2:]
    zooms = [wanted / side for wanted, side in zip(size, own, strict=True)]
    resized = {
        "papers": [round(side * _PAPERS_ZOOM) for side in size],
        "squash": list(size),
        "shortest": [int(side * max(zooms) + 1e-6) for side in own],
        "longest": [max(round(side * min(zooms)), 1) for side in own],
    }[resize_mode]
    mode = "bilinear" if interpolation == "bilinear" else "bicubic"
    if frames.is_cpu:
        pixels = interpolate(frames, resized, mode=mode, antialias=True).float()
    else:  # only a CPU resizes bytes
        pixels = interpolate(frames.float(), resized, mode=mode, antialias=True).clamp_(0, 255).round_()
    if resized != list(size):
        (top, bottom), (left, right) = map(_margins, size, resized)
        pixels = pad(pixels, (left, right, top, bottom))
    for channel, centre, spread in zip(pixels.div_(255).unbind(1), mean, std, strict=True):
        channel.sub_(centre).div_(spread)
    return pixels


def _margins(wanted: int, side: int) -> tuple[int, int]:
    """What to add before and after a side so that it is centred. Negative margins crop it."""
    before = (wanted - side) // 2 if wanted > side else round((wanted - side) / 2)
    return before, wanted - side - before
