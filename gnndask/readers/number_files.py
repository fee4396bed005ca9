"""Text files of nothing but numbers, with a row on each line and no header."""

from __future__ import annotations

import warnings
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from gnndask.errors import InputError


def read_numbers(path: Path, dtype: Any) -> np.ndarray:
    """[rows, columns] from comma-separated text, gzipped if it is named so."""
    try:
        with warnings.catch_warnings(action="ignore"):  # that the file is empty
            return np.loadtxt(path, dtype, delimiter=",", ndmin=2, encoding="utf-8-sig")
    except FileNotFoundError:
        raise InputError(f"{path} is missing.") from None
    except (ValueError, EOFError, OSError, zlib.error) as error:
        cause = str(error).split("; use `usecols`")[0].rstrip(".")
        raise InputError(f"Cannot read {path}: {cause}.") from None
