"""A graph in the variables of a MATLAB file."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gnndask.errors import InputError
from gnndask.graph.kinds import TaskName
from gnndask.graph.raw import RawGraph, listed
from gnndask.readers.arrays import read_arrays
from gnndask.readers.coercion import checked_csr
from gnndask.readers.scipy_matrix import checked_matrix, matrix_edges

# Each variable's usual names, in lower case.
NAMES = {
    "adjacency matrix": ("a", "adj", "adjacency", "network", "w", "homo"),
    "features": ("x", "features", "feature", "attributes", "attrb", "feat", "fea"),
    "labels": ("y", "label", "labels", "group", "gnd"),
    "train mask": ("train_mask",),
    "val mask": ("val_mask",),
    "test mask": ("test_mask",),
}


def read_matlab(path: Path, task: TaskName | None) -> RawGraph:
    variables = _variables(path)
    chosen = {}
    for role, names in NAMES.items():
        matches = [name for name in variables if name.lower() in names]
        if len(matches) > 1:
            raise InputError(f"{path}: any of {listed(matches)} could be the {role}. Keep one.")
        if matches:
            chosen[role] = matches[0]
    if "adjacency matrix" not in chosen:
        raise InputError(
            f"{path} holds {listed(list(variables)) or 'nothing'}, and no adjacency matrix named "
            "A, adj, network or W. Rename it, or give it to gd.from_scipy."
        )
    origin = f"{path}: {chosen['adjacency matrix']}"
    matrix = checked_matrix(_sound(variables[chosen["adjacency matrix"]], origin), origin)
    edge_index, weights = matrix_edges(matrix, origin)
    nodes = matrix.shape[0]
    found: list[Any] = [
        _by_node(_sound(variables[chosen[role]], f"{path}: {chosen[role]}"), nodes)
        if role in chosen
        else None
        for role in list(NAMES)[1:]
    ]
    x, *others = found
    y, *masks = (each.toarray() if issparse(each) else each for each in others)
    raw = read_arrays(
        str(path), edge_index, x, y, task=task, masks=masks, edge_weight=weights, num_nodes=nodes
    )
    notes = [f"{path}: {', '.join(f'{role} from {name!r}' for role, name in chosen.items())}."]
    if unused := [name for name in variables if name not in chosen.values()]:
        notes.append(f"{path}: ignored {listed(unused)}.")
    return replace(raw, ids=np.arange(1, nodes + 1), notes=tuple(notes))


def _variables(path: Path) -> Mapping[str, Any]:
    """The file's variables, or the fields of the struct that SuiteSparse puts them in."""
    from scipy.io import loadmat

    # Some damage makes SciPy's reader crash its process, so another process goes first.
    trial = [sys.executable, "-P", "-c", "import sys, scipy.io; scipy.io.loadmat(sys.stdin.buffer)"]
    with path.open("rb") as file:
        if subprocess.run(trial, stdin=file, capture_output=True, check=False).returncode < 0:
            raise InputError(f"{path} is damaged, or too large for this machine's memory.")
    try:
        with path.open("rb") as file:
            saved = loadmat(file)
    except NotImplementedError:
        raise InputError(f"{path} is of MATLAB's format 7.3. Save it with -v7.") from None
    except Exception as error:  # damage can lead to an error of any kind
        raise InputError(f"{path} is cut off, damaged or not a MATLAB file: {error}") from None
    problem = saved.get("Problem")
    if problem is not None and problem.dtype.names and problem.size == 1:
        return {name: problem[name].item() for name in problem.dtype.names}
    return {name: value for name, value in saved.items() if not name.startswith("__")}


def _sound(value: Any, origin: str) -> Any:
    """A variable with its indices checked if it is sparse, and as text if it is a cell array."""
    if issparse(value):
        value = value.tocsc().T
        return checked_csr(value.data, value.indices, value.indptr, value.shape, origin).T
    if value.dtype == object:
        texts = ["".join(map(str, np.ravel(cell))) for cell in value.flat]
        return np.array(texts, object).reshape(value.shape)
    return value


def _by_node(value: Any, nodes: int) -> Any:
    """MATLAB has no vectors, and a row stands for one as often as a column does."""
    return value.T if value.shape == (1, nodes) else value
