"""Training on fewer points than were cached, drawn anew for each video."""

from collections.abc import Mapping

import torch
from torch import Tensor

POINT_AXIS = {"tracks": 2, "visible": 2, "cluster": 1, "seed_frame": 1}


def first_points(features: Mapping[str, Tensor], count: int | None) -> dict[str, Tensor]:
    """`features` with only the first `count` points of each video, or with all for None."""
    return {
        name: values.narrow(POINT_AXIS[name], 0, count).contiguous()
        if count and name in POINT_AXIS
        else values
        for name, values in features.items()
    }


def draw_points(cluster: Tensor, count: int, noise: Tensor) -> Tensor:
    """Indices (V, count) of points drawn at random, given each one's cluster and 31 random bits, both (V, M).

    The result is like the first `count` points, which evaluation takes: each position holds a point of the
    same cluster as it does there, and a cluster's points keep their order.
    """
    base = cluster.long() << 31
    in_order, shuffled = base.argsort(stable=True), (base + noise).argsort(stable=True)
    drawn = torch.empty_like(in_order).scatter_(1, in_order, shuffled)[:, :count]
    base = base[:, :count]
    ordered = drawn.gather(1, (base + drawn).argsort())
    return torch.empty_like(ordered).scatter_(1, base.argsort(stable=True), ordered)


def take_points(features: Mapping[str, Tensor], index: Tensor) -> dict[str, Tensor]:
    """`features` with only the points `index` (V, count) of each video."""
    taken = dict(features)
    for name in POINT_AXIS.keys() & features.keys():
        shape = [len(index)] + [1] * (features[name].ndim - 1)
        shape[POINT_AXIS[name]] = -1
        taken[name] = features[name].take_along_dim(index.reshape(shape), POINT_AXIS[name])
    return taken
