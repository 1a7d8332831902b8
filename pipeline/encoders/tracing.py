"""Write down the tensor operations of an image tower as JSON, and run them again without the tower's library.

A trace is data: it can name only the arithmetic in `OPERATIONS`. torch's own formats do not suit, since
TorchScript and `torch.export` load code or pickles, and the latter imports as much as the libraries do.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

OPERATIONS = frozenset(
    """
    add alias cat chunk clone contiguous conv2d dropout expand flatten gelu layer_norm linear matmul mul
    permute reshape scaled_dot_product_attention select sigmoid slice squeeze to transpose unbind unflatten
    unsqueeze view
    """.split()  # noqa: SIM905
)
_CONSTANTS = {str(each): each for each in (torch.float32, torch.bfloat16, torch.contiguous_format)}
_INPUT = "frames"

Trace = list[dict[str, Any]]
"""Each step has an operation, its arguments, the names of its results, and the names that it uses last."""


class UntraceableError(Exception):
    """A tower does something that a trace cannot hold."""


def weights_of(tower: nn.Module) -> dict[str, Tensor]:
    return {f"weight {name}": x for name, x in (*tower.named_parameters(), *tower.named_buffers())}


@torch.inference_mode()  # in which `linear` and attention arrive whole, and not as their parts
def trace(tower: nn.Module, frames: Tensor) -> Trace:
    """Trace a tower for inputs of the shape of `frames`, and check that the trace gives the same result."""
    weights = weights_of(tower)
    with torch.autocast("cpu", enabled=False):
        with (tracer := _Tracer(weights | {_INPUT: frames})):
            expected = tower(frames).clone()  # so that the last step gives the result
        last_use = {name: step for step in tracer.steps for name in step.pop("reads")}
        for name, step in last_use.items():
            step["frees"].append(name)
        if not torch.equal(run_trace(tracer.steps, weights, frames), expected):
            raise UntraceableError("Its trace gives another result.")
    return tracer.steps


def run_trace(steps: Trace, weights: Mapping[str, Tensor], frames: Tensor) -> Tensor:
    tensors = {**weights, _INPUT: frames}
    for step in steps:
        keywords = {key: _value(each, tensors) for key, each in step["keywords"].items()}
        results = _listed(_operation(step["operation"])(*_value(step["arguments"], tensors), **keywords))
        tensors.update(zip(step["results"], results, strict=True))
        for name in step["frees"]:
            del tensors[name]
    return results[0]


def _value(written: Any, tensors: Mapping[str, Tensor]) -> Any:
    if isinstance(written, dict):
        return tensors[written["tensor"]] if "tensor" in written else _CONSTANTS[written["constant"]]
    return [_value(each, tensors) for each in written] if isinstance(written, list) else written


@cache
def _operation(name: str) -> Any:
    """Find an operation by a name such as `aten.add.Tensor`."""
    library, operation, overload = name.split(".")
    if library != "aten" or operation not in OPERATIONS:
        raise UntraceableError(f"{name} is not among the operations of a trace.")
    return getattr(getattr(torch.ops.aten, operation), overload)


def _listed(results: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    return [results] if isinstance(results, Tensor) else results


class _Tracer(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """It sees only its own thread's operations, so other models may run meanwhile."""

    def __init__(self, given: Mapping[str, Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.steps: Trace = []
        self._names = {id(x): name for name, x in given.items()}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        reads: list[str] = []
        operation, kwargs = _operation(str(func)), kwargs or {}
        step = {
            "operation": str(func),
            "arguments": self._written(args, reads),
            "keywords": {key: self._written(each, reads) for key, each in kwargs.items()},
        }
        results = operation(*args, **kwargs)
        names = {id(x): f"{len(self.steps)}.{number}" for number, x in enumerate(_listed(results))}
        self._names |= names  # A new tensor may have the address of one that was freed.
        self.steps.append(step | {"results": list(names.values()), "reads": reads, "frees": []})
        return results

    def _written(self, value: Any, reads: list[str]) -> Any:
        if isinstance(value, list | tuple):
            return [self._written(each, reads) for each in value]
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, Tensor) and id(value) in self._names:
            reads.append(self._names[id(value)])
            return {"tensor": reads[-1]}
        if isinstance(value, Tensor) or str(value) not in _CONSTANTS:
            raise UntraceableError(f"A trace cannot hold its {type(value).__name__}.")
        return {"constant": str(value)}
