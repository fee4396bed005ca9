"""Epilogues: chains of pointwise ops that a kernel applies to a row before it writes it.

A chain is data, not generated code, so one compiled kernel serves every model.
"""

from enum import IntEnum
from typing import Any, NamedTuple


class Code(IntEnum):
    """What an op does to the value `v`. NaN passes through RELU."""

    ADD = 0  # v + operand
    MULTIPLY = 1  # v · operand
    RELU_GRADIENT = 2  # v where operand > 0, else 0
    SCALE = 3  # v · constant
    SHIFT = 4  # v + constant
    RELU = 5
    SIGMOID = 6
    RSQRT = 7  # 1 / √v
    DROPOUT = 8  # v / (1 − constant) where kept, else 0; see `dropout.py`


class Spread(IntEnum):
    """How an operand covers the rows that are being written."""

    FULL = 0  # [rows, width]
    BATCH = 1  # [batch, width], holding only this call's rows: row `start` is its row 0
    PER_COLUMN = 2  # [1, width]
    PER_ROW = 3  # [rows, 1]


class EpilogueOp(NamedTuple):
    """One pointwise op of an epilogue, with its operand or constant."""

    code: Code
    operand: Any = None  # a device array, in the backend's dtype or bfloat16
    spread: Spread = Spread.FULL
    # int32 [rows]. With a FULL operand, row r reads operand row index[r], or zeros where that
    # is negative. With DROPOUT, it is each row's number in the user's input.
    index: Any = None
    constant: float = 0.0
    number: int = 0  # which of the model's dropouts this is
