"""The quantities that are compared, how far apart they may be, and the part of them that CI keeps."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from benchmarks.parity.cases import LABELS

Array = NDArray[Any]
Results = dict[str, Array]
"""Arrays by quantity. `gradients` has one entry for each parameter, as `gradients/NAME`."""

STORED = Path(__file__).resolve().parents[2] / "tests/benchmarks/peer-outputs.npz"
KEPT = 48
"""How many values of a larger array are stored."""


def model_results(
    tokens: Tensor,
    logits: Tensor,
    loss: Tensor,
    gradients: Mapping[str, Tensor],
    initial: Mapping[str, Tensor],
) -> Results:
    """The parameters have our names, and are in our order."""
    tensors = {"tokens": tokens, "logits": logits, "loss": loss}
    tensors["initial"] = torch.stack([each.square().mean().sqrt() for each in initial.values()])
    tensors |= {f"gradients/{name}": each for name, each in gradients.items()}
    return {name: each.detach().flatten().numpy() for name, each in tensors.items()}


def otam_results(one_way: Callable[[Tensor, float], Tensor]) -> Results:
    """OTAM and its gradient at CLIP-FSAR's λ, on random distances between sequences of several lengths."""
    rng, results = np.random.RandomState(0), {}
    for shape in ((8, 8), (4, 8), (8, 3), (2, 2)):
        distances = torch.tensor(rng.rand(3, 2, *shape), dtype=torch.float32, requires_grad=True)
        (found := one_way(distances, 0.5)).sum().backward()
        results[f"logits/{shape}"] = found.detach().flatten().numpy()
        results[f"gradients/{shape}"] = distances.grad.flatten().numpy()
    return results


def sampling_results(supports: Array, queries: Array) -> Results:
    """Summarise many episodes, given the videos (episodes, count) that are their supports and queries."""
    shapes = set()
    for own, asked in zip(supports, queries, strict=True):
        by_class = np.stack(
            [np.bincount(LABELS[each], minlength=LABELS.max() + 1) for each in (own, asked)], 1
        )
        shapes.add((len({*own, *asked}), *np.ravel(sorted(by_class.tolist()))))
    counts = [np.bincount(each.ravel(), minlength=len(LABELS)) for each in (supports, queries)]
    return {"episodes": np.array(sorted(shapes)).ravel(), "frequencies": np.concatenate(counts)}


def _absolute(ours: Array, theirs: Array) -> float:
    return float(np.abs(ours - theirs).max())


def _of_largest(ours: Array, theirs: Array) -> float:
    return _absolute(ours, theirs) / max(float(np.abs(theirs).max()), 1e-12)


def _relative(ours: Array, theirs: Array) -> float:
    return float((np.abs(ours - theirs) / np.maximum(np.abs(theirs), 1e-12)).max())


def _standard_errors(ours: Array, theirs: Array) -> float:
    return float((np.abs(ours - theirs) / np.sqrt(ours + theirs)).max())


CHECKS = (
    ("tokens", "tokens", _absolute, 1e-4),
    ("logits", "logits", _absolute, 1e-4),
    ("loss", "loss", _absolute, 1e-4),
    ("gradients", "gradients", _absolute, 1e-4),
    # This guards the tensors whose gradient is small. Its limit is wider, because rounding can put a token
    # on the other side of the ReLU's zero.
    ("gradients", "gradients, relative to each tensor's largest", _of_largest, 1e-2),
    ("initial", "size of each initial tensor, relative", _relative, 0.15),
    ("decay", "weight decay of each tensor", _relative, 1e-6),
    ("dropout", "dropout rates", _absolute, 1e-6),
    ("rates", "learning rate of each step, relative", _relative, 1e-6),
    ("numbers", "steps, batch, ways, queries, decay and loss weight", _relative, 1e-6),
    ("episodes", "distinct videos, and supports and queries of each class", _absolute, 0),
    ("frequencies", "how often each video is drawn, in standard errors", _standard_errors, 4),
)
"""The quantity, its description, how a difference is measured, and the limit."""


class Difference(NamedTuple):
    quantity: str
    largest: float
    limit: float

    @property
    def passes(self) -> bool:
        return self.largest <= self.limit


def differences(ours: Results, theirs: Results) -> list[Difference]:
    """The largest difference in each quantity. It is infinite if one side has other arrays or shapes."""
    comparable = {name for name in ours.keys() & theirs.keys() if ours[name].shape == theirs[name].shape}
    found = []
    for quantity, description, measure, limit in CHECKS:
        if names := [name for name in ours | theirs if name.partition("/")[0] == quantity]:
            gaps = [measure(ours[name], theirs[name]) if name in comparable else np.inf for name in names]
            found.append(Difference(description, float(np.max(gaps)), limit))
    return found


def thinned(results: Results) -> Results:
    """Keep some values of each large array. A gradient also keeps its largest size, which sets its scale."""
    kept = dict(results)
    for name, values in results.items():
        if name.startswith(("tokens", "gradients", "rates")) and len(values) > KEPT:
            index = np.random.RandomState(0).randint(len(values), size=KEPT)
            kept[name] = np.append(values[index], np.abs(values).max())
    return kept


def store(results: Mapping[str, Results], path: Path = STORED) -> None:
    """An npz file spends 200 bytes on an array, so the values of one comparison are joined."""
    arrays = {}
    for title, each in results.items():
        kept = thinned(each)
        arrays[title] = np.concatenate(list(kept.values())).astype("float32")
        arrays[f"{title} index"] = np.array([(name, len(x)) for name, x in kept.items()], "S60,i4")
    np.savez_compressed(path, **arrays)


def stored(title: str, path: Path = STORED) -> Results:
    with np.load(path) as file:
        values, index = file[title], file[f"{title} index"]
    parts = np.split(values, np.cumsum(index["f1"])[:-1])
    return {name.decode(): part for name, part in zip(index["f0"], parts, strict=True)}
