"""Builds an epilogue together with its float64 reference."""

import numpy as np

from gnndask.backends.dropout import pass_salt
from gnndask.backends.epilogue import Code, EpilogueOp, Spread
from tests.backends.matrices import Placed
from tests.reference.dropout import keep_mask

SEED, PASSES = 11, 5

COMBINE = {
    Code.ADD: np.add,
    Code.MULTIPLY: np.multiply,
    Code.RELU_GRADIENT: lambda value, operand: np.where(operand > 0, value, 0),
}
TRANSFORM = {
    Code.SCALE: np.multiply,
    Code.SHIFT: np.add,
    Code.RELU: lambda value, _: np.maximum(value, 0),
    Code.SIGMOID: lambda value, _: (1 + np.tanh(value / 2)) / 2,
    Code.RSQRT: lambda value, _: 1 / np.sqrt(value),
}


class Chain:
    """For the batch of `rows` rows from `start`, in a partition that has a few more after it."""

    def __init__(self, backend, rng, rows, width, start=0, layout="contiguous"):
        self._backend, self._rng, self._layout = backend, rng, layout
        self._rows, self._width, self._total = rows, width, start + rows + 3
        self._batch = slice(start, start + rows)
        self._stages, self._steps = [], []
        backend.begin_pass(pass_salt(SEED, PASSES))

    def combine(self, code, spread=Spread.FULL, dtype=np.float32, indexed=False):
        shape = {
            Spread.FULL: (5 if indexed else self._total, self._width),
            Spread.BATCH: (self._rows, self._width),
            Spread.PER_COLUMN: (1, self._width),
            Spread.PER_ROW: (self._total, 1),
        }[spread]
        drawn = self._rng.normal(size=shape) * (self._rng.random(shape) < 0.9)
        operand = Placed(self._backend, drawn, self._layout, dtype)
        values, index = operand.values, None
        if indexed:
            rows = self._rng.integers(-2, 5, self._total).astype(np.int32)
            values = np.where(rows[:, None] >= 0, values[rows], 0)
            index = self._backend.upload(rows)
        if spread in (Spread.FULL, Spread.PER_ROW):
            values = values[self._batch]
        return self.then(
            EpilogueOp(code, operand.array, spread, index),
            lambda value: COMBINE[code](value, values),
        )

    def transform(self, code, constant=0.0):
        return self.then(
            EpilogueOp(code, constant=constant), lambda value: TRANSFORM[code](value, constant)
        )

    def dropout(self, rate, number=0):
        input_rows = self._rng.integers(0, 2**31, self._total).astype(np.int32)
        kept = keep_mask(SEED, PASSES, number, input_rows[self._batch], self._width, rate)
        index = self._backend.upload(input_rows)
        return self.then(
            EpilogueOp(Code.DROPOUT, index=index, constant=rate, number=number),
            lambda value: np.where(kept, value / (1 - rate), 0),
        )

    def hidden_layer(self):
        """What follows the aggregation of a GCN's hidden layer, with a residual."""
        self.combine(Code.MULTIPLY, Spread.PER_ROW).combine(Code.ADD, Spread.PER_COLUMN)
        return self.combine(Code.ADD).transform(Code.RELU).dropout(0.5, number=1)

    def then(self, stage, step):
        self._stages.append(stage)
        self._steps.append(step)
        return self

    def build(self):
        return self._backend.epilogue(self._stages)

    def expected(self, values):
        for step in self._steps:
            values = step(values)
        return values
