"""Whole-graph GNN training across a Dask cluster."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gnndask import nn
from gnndask.errors import InputError, TrainingError
from gnndask.nn.models import GAT, GCN, GCNII, GIN, GraphSAGE
from gnndask.systems import refuse_windows
from gnndask.version import __version__

if TYPE_CHECKING:
    from gnndask.graph.graph import Graph
    from gnndask.readers.arrays import from_arrays
    from gnndask.readers.load import load
    from gnndask.readers.pyg import from_pyg
    from gnndask.readers.scipy_matrix import from_scipy
    from gnndask.readers.tables.read import from_tables
    from gnndask.training.gradients.check import check
    from gnndask.training.gradients.jacobian import jacobian
    from gnndask.training.gradients.steps import steps
    from gnndask.training.run import Run, load_run
    from gnndask.training.train import train

# Imported on first use, so that `--help` is instant and a worker loads only what it needs.
_LAZY = {
    "Graph": "graph.graph",
    "Run": "training.run",
    "check": "training.gradients.check",
    "from_arrays": "readers.arrays",
    "from_pyg": "readers.pyg",
    "from_scipy": "readers.scipy_matrix",
    "from_tables": "readers.tables.read",
    "jacobian": "training.gradients.jacobian",
    "load": "readers.load",
    "load_run": "training.run",
    "steps": "training.gradients.steps",
    "train": "training.train",
}

__all__ = [
    "GAT",
    "GCN",
    "GCNII",
    "GIN",
    "Graph",
    "GraphSAGE",
    "InputError",
    "Run",
    "TrainingError",
    "__version__",
    "check",
    "from_arrays",
    "from_pyg",
    "from_scipy",
    "from_tables",
    "jacobian",
    "load",
    "load_run",
    "nn",
    "steps",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'gnndask' has no attribute {name!r}")
    if _LAZY[name].startswith("training."):
        refuse_windows()
    return getattr(import_module(f"gnndask.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return __all__
