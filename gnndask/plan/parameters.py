"""All parameters lie in one flat array: one message carries them, and one kernel updates them."""

import zlib
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, TypeVar

import numpy as np

from gnndask.nn.ops import Parameter
from gnndask.plan.layout import round_up

ALIGNMENT = 16  # elements

Key = TypeVar("Key")


class ParameterLayout:
    """Each parameter's span in the flat array. Trained ones come first, as in the gradient."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self.parameters = {
            op.name: op for op in sorted(parameters, key=lambda op: (not op.trained, op.name))
        }
        self.spans: dict[str, slice] = {}
        self.size = self.trained_size = 0
        for name, op in self.parameters.items():
            self.spans[name] = slice(self.size, self.size + op.rows * op.width)
            self.size += round_up(op.rows * op.width, ALIGNMENT)
            if op.trained:
                self.trained_size = self.size

    def runs(self, key: Callable[[Parameter], Key]) -> list[tuple[Key, slice]]:
        """The stretches of the array, padding included, whose parameters have the same key."""
        found = []
        for same, run in groupby(self.parameters.values(), key):
            spans = [self.spans[op.name] for op in run]
            found.append((same, slice(spans[0].start, round_up(spans[-1].stop, ALIGNMENT))))
        return found

    def view(self, flat: Any, name: str) -> Any:
        op = self.parameters[name]
        return flat[self.spans[name]].reshape(op.rows, op.width)

    def named(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        """Views of those parameters that the array reaches."""
        return {
            name: self.view(flat, name) for name, at in self.spans.items() if at.stop <= len(flat)
        }

    def flatten(self, named: dict[str, np.ndarray]) -> np.ndarray:
        flat = np.zeros(self.size, np.result_type(*named.values()))
        for name in self.parameters:
            self.view(flat, name)[...] = named[name]
        return flat

    def initial(self, seed: int) -> np.ndarray:
        """Random initial weights. Each depends only on the seed and its parameter's name."""
        named = {}
        for name, op in self.parameters.items():
            own = [seed + (op.member or 0), zlib.crc32(op.own_name.encode())]
            random, shape = np.random.default_rng(own), (op.rows, op.width)
            values = random.standard_normal(shape) if op.normal else random.uniform(-1, 1, shape)
            named[name] = (op.centre + op.spread * values).astype(np.float32)
        return self.flatten(named)
