"""Reads Planetoid's pickles without calling anything that they name.

Each permitted name maps to an inert record, and arrays are then built from the records' bytes.
NumPy's own unpickling is avoided because it allocates whatever shape a file claims.
"""

from __future__ import annotations

import io
import pickle
import pickletools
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


_STAND_INS: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): _Array,
    ("numpy", "dtype"): _Record,
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy._core.multiarray", "_reconstruct"): _Array,
    ("scipy.sparse.csr", "csr_matrix"): _Matrix,
    ("scipy.sparse._csr", "csr_matrix"): _Matrix,
    ("collections", "defaultdict"): lambda factory=None: {},
    ("__builtin__", "list"): _Record,
    ("builtins", "list"): _Record,
    ("_codecs", "encode"): lambda text, encoding: text,  # Python 3's bytes in protocol 2
}


class _Unpickler(pickle.Unpickler):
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
    data = path.read_bytes()
    try:
        # This pass checks each claimed length against the file before the unpickler allocates it.
        for operation, argument, _ in pickletools.genops(data):
            if operation.name.endswith("PUT") and int(argument or 0) > len(data):
                raise pickle.UnpicklingError("it claims more objects than it holds")
        found = _Unpickler(io.BytesIO(data), encoding="latin1").load()
        if isinstance(found, _Matrix):
            parts = [_array(found.state[part]) for part in ("data", "indices", "indptr")]
            return checked_csr(parts[0], parts[1], parts[2], found.state["_shape"], str(path))
        return _array(found) if isinstance(found, _Array) else found
    except InputError:
        raise
    except Exception as error:  # pickle documents that bad data may raise anything
        raise InputError(f"{path} is refused or damaged: {error}.") from None


def _array(record: _Array) -> np.ndarray:
    _, shape, dtype_record, fortran_order, data = record.state
    dtype = np.dtype(str(dtype_record.arguments[0])).newbyteorder(dtype_record.state[1])
    if dtype.kind not in "biuf":
        raise ValueError(f"it holds an array of {dtype}, not of numbers")
    values = np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, dtype)
    return values.reshape(shape, order="F" if fortran_order else "C")
