"""Find clips that look like cuts or re-encodings of one recording, from their features."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from fsar.stores.groups import Link
from fsar.stores.schema import LayerName

MAX_DISTANCE_RATIO = 0.6
"""Near copies are closer to each other than this share of their distance to any clip of another class."""
_ROWS_AT_ONCE = 256
_MAX_OTHER_CLIPS = 512
"""A class is compared with at most this many clips of other classes."""


def mean_embeddings(clip: Mapping[LayerName, Mapping[str, NDArray[Any]]]) -> list[Tensor]:
    """The clip's mean frame (D,) for each image encoder that was run."""
    arrays = {**clip.get(LayerName("clip"), {}), **clip.get(LayerName("appearance"), {})}
    frames = [arrays["frames"].astype(np.float32)] if "frames" in arrays else []
    if "patches" in arrays:
        frames.append(arrays["patches"].astype(np.float32).mean((1, 2)))
    return [normalize(torch.from_numpy(each), dim=-1).mean(0) for each in frames]


def temporal_variation(frames: NDArray[Any]) -> Tensor:
    """How a clip's frame features (T, D) vary around their mean, as a unit vector (T * D,).

    It is a stricter test than `mean_embeddings`: it is the same for re-encoded copies, but differs between
    separate takes of one scene.
    """
    features = normalize(torch.from_numpy(frames).float(), dim=-1)
    return normalize((features - features.mean(0)).flatten(), dim=0)


def near_copies(clips: Sequence[Sequence[Tensor]], labels: Sequence[int]) -> Iterator[Link]:
    """Yield pairs of near copies within a class, from each clip's `mean_embeddings` or `temporal_variation`.

    This is a ratio test, so it does not depend on an encoder's scale. It also does not join the clips of a
    fixed camera that filmed every class. The encoders' distances are combined by their geometric mean.
    """
    encoders, classes = [torch.stack(each) for each in zip(*clips, strict=True)], torch.tensor(labels)
    for label in set(labels) if encoders and len(set(labels)) > 1 else ():
        members, others = (classes == label).nonzero()[:, 0], (classes != label).nonzero()[:, 0]
        others = others[:: 1 + len(others) // _MAX_OTHER_CLIPS]
        inside, outside = ([each[chosen].double() for each in encoders] for chosen in (members, others))
        parts = torch.split(torch.arange(len(members)), _ROWS_AT_ONCE)
        nearest = torch.cat([_distances(inside, part, outside).amin(1) for part in parts])
        for part in parts:
            near = _distances(inside, part, inside) < MAX_DISTANCE_RATIO * torch.minimum(
                nearest[part, None], nearest
            )
            first, second = near.nonzero().T
            yield from zip(members[part[first]].tolist(), members[second].tolist(), strict=True)


def _distances(clips: Sequence[Tensor], part: Tensor, others: Sequence[Tensor]) -> Tensor:
    each = [torch.cdist(ours[part], theirs) for ours, theirs in zip(clips, others, strict=True)]
    return torch.stack(each).log().mean(0).exp()
