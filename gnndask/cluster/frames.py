"""Gives files to the user as a Dask DataFrame."""

from pathlib import Path
from typing import Any


def read_parts(folder: Path) -> Any:
    """A folder's Parquet parts as a lazy frame. It needs `dask[dataframe]`."""
    import dask.dataframe

    return dask.dataframe.read_parquet(folder)
