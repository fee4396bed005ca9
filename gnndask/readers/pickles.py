"""Reads Planetoid's and OGB's pickles without calling anything that they name.

Each permitted name maps to an inert record, and arrays are then built from the records' bytes.
NumPy's own unpickling is avoided because it allocates whatever shape a file claims.
"""

from __future__ import annotations

import io
import pickle
import pickletools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gnndask.errors import InputError
from gnndask.readers.coercion import checked_csr


class _Record:
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Array(_Record):
    pass


class _Matrix(_Record):
    pass


class Tensor(_Record):
    """PyTorch's, whose `arguments` begin with its storage, offset, shape and strides."""


TORCH_STORAGES = {"LongStorage": "<i8", "IntStorage": "<i4", "FloatStorage": "<f4"}
_STAND_INS: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): _Array,
    ("numpy", "dtype"): _Record,
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy._core.multiarray", "_reconstruct"): _Array,
    ("scipy.sparse.csr", "csr_matrix"): _Matrix,
    ("scipy.sparse._csr", "csr_matrix"): _Matrix,
    ("torch._utils", "_rebuild_tensor_v2"): Tensor,
    **{("torch", name): _Record for name in TORCH_STORAGES},
    ("collections", "OrderedDict"): lambda: {},
    ("collections", "defaultdict"): lambda factory=None: {},
    ("__builtin__", "list"): _Record,
    ("builtins", "list"): _Record,
    ("_codecs", "encode"): lambda text, encoding: text,  # Python 3's bytes in protocol 2
}


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, pid: Any) -> Any:
        return pid  # a tensor's storage, as a plain tuple

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _STAND_INS:
            raise pickle.UnpicklingError(f"it names {module}.{name}, which is not plain data")
        stand_in = _STAND_INS[module, name]
        # A fresh object each time: a pickle can set attributes on whatever it is handed.
        if isinstance(stand_in, type):
            return type(name, (stand_in,), {})
        return lambda *arguments: stand_in(*arguments)


def read_pickle(path: Path) -> Any:
    """A NumPy array, a `csr_array`, or plain containers."""
    with refusing(path):
        found = unpickle(io.BytesIO(path.read_bytes()))
        if isinstance(found, _Matrix):
            parts = [_array(found.state[part]) for part in ("data", "indices", "indptr")]
            return checked_csr(parts[0], parts[1], parts[2], found.state["_shape"], str(path))
        return built(found)


@contextmanager
def refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, FileNotFoundError):
        raise
    except Exception as error:  # pickle documents that bad data may raise anything
        raise InputError(f"{path} is refused or damaged: {error}.") from None


def unpickle(file: io.BytesIO) -> Any:
    """The next pickle of a file, with records in place of its arrays and tensors."""
    start, size = file.tell(), file.getbuffer().nbytes
    # This pass checks each claimed length against the file before the unpickler allocates it.
    for operation, argument, _ in pickletools.genops(file):
        if operation.name.endswith("PUT") and int(argument or 0) > size:
            raise pickle.UnpicklingError("it claims more objects than it holds")
    data = file.getvalue()[start : file.tell()]
    return _Unpickler(io.BytesIO(data), encoding="latin1").load()


def built(found: Any) -> Any:
    """The NumPy array that a record stands for; anything else as it is."""
    return _array(found) if isinstance(found, _Array) else found


def _array(record: _Array) -> np.ndarray:
    _, shape, dtype_record, fortran_order, data = record.state
    dtype = np.dtype(str(dtype_record.arguments[0])).newbyteorder(dtype_record.state[1])
    if dtype.kind not in "biuf":
        raise ValueError(f"it holds an array of {dtype}, not of numbers")
    values = np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, dtype)
    return values.reshape(shape, order="F" if fortran_order else "C")
