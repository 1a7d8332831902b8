"""Read torch tensors that were saved by `pickle.dump` as NumPy arrays, without running code from the file.

Such a file names two torch functions, and one of them unpickles further bytes without restriction. Here each
allowed name is replaced by a function that only makes a view of the file's own bytes. So the file cannot call
anything else or allocate more memory than its size, and tensors saved on a GPU load without one.
"""

import io
import math
import pickle
import pickletools
from collections.abc import Mapping
from typing import Any

import numpy as np

MAX_INSTRUCTIONS = 10_000  # a tensor takes about 40
MAX_PREAMBLE = 1024  # bytes ahead of a tensor's values; torch writes about 250

_ATOMS = {"SHORT_BINUNICODE", "BINUNICODE", "SHORT_BINBYTES", "BINBYTES", "GLOBAL", "STACK_GLOBAL", "REDUCE"}
_STORES, _RECALLS = {"MEMOIZE", "BINPUT", "LONG_BINPUT"}, {"BINGET", "LONG_BINGET"}
_PLAIN = {
    *("PROTO", "FRAME", "STOP", "MARK", "BINPERSID", "NONE", "NEWTRUE", "NEWFALSE"),
    *("BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT"),
    *("EMPTY_TUPLE", "TUPLE", "TUPLE1", "TUPLE2", "TUPLE3"),
    *("EMPTY_LIST", "APPEND", "APPENDS", "EMPTY_DICT", "SETITEM", "SETITEMS"),
}
_STORAGES = {
    f"torch.{name}Storage": np.dtype(code)
    for name, code in {
        **{"Half": "<f2", "Float": "<f4", "Double": "<f8", "Bool": "u1", "Byte": "u1"},
        **{"Char": "i1", "Short": "<i2", "Int": "<i4", "Long": "<i8"},
    }.items()
}


def load_tensors(data: bytes) -> Any:
    """Return the pickled object, with read-only arrays for tensors. Other content raises ValueError."""
    names = {
        "torch.storage._load_from_bytes": _storage,
        "torch._utils._rebuild_tensor_v2": _tensor,
        "collections.OrderedDict": lambda: {},
    }
    try:
        return _load(io.BytesIO(data), names)
    except (
        pickle.UnpicklingError,
        ArithmeticError,
        AttributeError,
        EOFError,
        LookupError,
        TypeError,
    ) as error:
        raise ValueError(str(error)) from error


class _Unpickler(pickle._Unpickler):
    """The pure Python unpickler, because the C one reads bad framing differently from `pickletools`."""

    names: Mapping[str, Any]

    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in self.names:
            raise ValueError(f"it asks for {f'{module}.{name}'[:80]!r}, which is no part of a plain tensor")
        return self.names[f"{module}.{name}"]

    def persistent_load(self, pid: Any) -> Any:
        return pid


def _load(stream: io.BytesIO, names: Mapping[str, Any]) -> Any:
    """Check and load the next pickle in the stream."""
    start = stream.tell()
    _check_instructions(stream)
    stream.seek(start)
    unpickler = _Unpickler(stream)
    unpickler.names = names
    return unpickler.load()


def _check_instructions(stream: io.BytesIO) -> None:
    """Refuse a pickle that would exhaust memory or time.

    These are lengths past the end of the file, and containers nested by repeated reference, which take
    exponential time to hash.
    """
    memo: list[bool] = []  # whether each stored object may be recalled
    previous = ""
    for count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
        if opcode.name in _STORES:
            allowed = argument in (None, len(memo))
            memo.append(previous in _ATOMS)
        elif opcode.name in _RECALLS:
            allowed = isinstance(argument, int) and memo[argument]
        else:
            allowed = opcode.name in _ATOMS or opcode.name in _PLAIN
        if not allowed or count > MAX_INSTRUCTIONS:
            raise ValueError("it holds other objects than a few tensors")
        previous = opcode.name


def _storage(data: bytes) -> np.ndarray:
    """Parse torch's legacy storage: three header pickles, a description, the keys, a length, the values."""
    stream = io.BytesIO(data[:MAX_PREAMBLE])
    _, dtype, _, _, count, _ = [_load(stream, _STORAGES) for _ in range(5)][3]
    if not isinstance(dtype, np.dtype):
        raise ValueError("a tensor has no type")
    values: np.ndarray = np.frombuffer(data, dtype, count, stream.tell() + 8)
    return values


def _tensor(
    values: np.ndarray, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any
) -> Any:
    layout = offset, *shape, *strides
    if not all(isinstance(number, int) and 0 <= number < 2**31 for number in layout) or len(shape) > 8:
        raise ValueError("a tensor's layout makes no sense")
    last = offset + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    if 0 not in shape and max(last + 1, math.prod(shape)) > values.size:
        raise ValueError("a tensor claims more values than it holds")
    step = values.itemsize
    return np.ndarray(shape, values.dtype, values, offset * step, [stride * step for stride in strides])
