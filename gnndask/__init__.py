"""Whole-graph GNN training across a Dask cluster."""

import lazy_loader

# The names of `__init__.pyi` are imported on first use, so that `--help` is instant and a worker
# loads only what it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
