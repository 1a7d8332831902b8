"""Run an image tower in int8 with ONNX Runtime, which is faster than float32 on a CPU without bfloat16.

The tower is converted in a child process, since torch's exporter patches every module while it works, and
takes gigabytes. The only pickle passes from fsar to that child.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor, nn

from fsar.errors import FsarError
from fsar.progress import say

_BLOCK = 256
"""The number of a layer's inputs that share a scale, where one scale for all is too coarse."""


def require_int8() -> None:
    if not all(map(find_spec, ("onnxruntime", "onnxscript"))):
        raise FsarError(
            "--precision int8 needs ONNX Runtime. Run `pip install '.[int8]'` in fsar's checkout."
        )


def convert(build: Callable[[], nn.Module], size: Sequence[int], file: Path) -> None:
    """Write the tower that `build` makes, for one frame of `size`, to an ONNX file. `build` is pickled."""
    say("A model is being converted to int8, which takes about 20 s.")
    child = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=pickle.dumps((build, size, file)),
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        check=False,
    )
    if child.returncode:
        reason = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise FsarError(
            f"A model could not be converted to int8 ({reason}). Check that there are 3 GB of free memory "
            "and 1 GB of free disk, or use another --precision."
        )


def open_tower(file: Path) -> Callable[[Tensor], Tensor]:
    """The scales depend on the input, so frames go one by one, and none affects another's features."""
    runtime = _onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1  # the cores share the frames
    session = runtime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    return lambda frames: torch.cat(
        [torch.from_numpy(session.run(None, {"frame": frame[None].numpy()})[0]) for frame in frames]
    )


def _onnxruntime() -> Any:
    """Import ONNX Runtime without its telemetry, which would report each model to Microsoft."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # in case the caller's program had imported it
    return onnxruntime


def _convert_here(build: Callable[[], nn.Module], size: Sequence[int], file: Path) -> None:
    """An MLP has a few huge activations, which ruin SigLIP 2 unless its second layer has blocks of scales."""
    runtime = _onnxruntime()
    import onnx
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    with TemporaryDirectory() as folder:
        exported, draft = (str(Path(folder, name)) for name in ("exported.onnx", "draft.onnx"))
        torch.onnx.export(build().eval(), (torch.zeros(1, 3, *size),), exported, input_names=["frame"])
        # Only constant weights are quantised, and open_clip cuts some from a larger one. This folds the cuts.
        options = runtime.SessionOptions()
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = draft
        runtime.InferenceSession(exported, options, disabled_optimizers=["MatMulAddFusion"])
        graph = (model := onnx.load(draft)).graph
        del graph.value_info[:]  # the quantiser infers the shapes again
        narrowing = {x.name for x in graph.initializer if len(x.dims) == 2 and x.dims[0] > 2 * x.dims[1]}
        second_layers = [node.name for node in graph.node if narrowing.intersection(node.input)]
        # With the weights' full range, sums would overflow on a CPU that has AVX2 but not VNNI.
        quantize_dynamic(
            model, draft, ["MatMul"], per_channel=True, reduce_range=True, nodes_to_exclude=second_layers
        )
        blocks = MatMulNBitsQuantizer(draft, bits=8, block_size=_BLOCK, is_symmetric=True, accuracy_level=4)
        blocks.process()
    onnx.save(blocks.model.model, file, format="protobuf")


if __name__ == "__main__":
    _convert_here(*pickle.load(sys.stdin.buffer))
