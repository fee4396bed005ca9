"""All parameters lie in one flat array: one message carries them, and one kernel updates them."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, TypeVar

import numpy as np

from gnndask.graph.rows import row_blocks
from gnndask.nn.ops import Parameter
from gnndask.nn.value import Nodes
from gnndask.plan.layout import round_up

ALIGNMENT = 16  # elements

Key = TypeVar("Key")


class ParameterLayout:
    """Each parameter's span in the flat array. Trained ones come first, as in the gradient.

    Among those, the tables come last: the workers add up only the first `summed_size` gradients.
    """

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        ordered = sorted(parameters, key=lambda op: (not op.trained, bool(op.nodes), op.name))
        self.parameters = {op.name: op for op in ordered}
        self.node_sets = {op.nodes for op in ordered if op.nodes}  # those that have tables
        self.spans: dict[str, slice] = {}
        self.size = self.trained_size = self.summed_size = 0
        for name, op in self.parameters.items():
            self.spans[name] = slice(self.size, self.size + op.rows * op.width)
            self.size += _padded_size(op)
            if op.trained:
                self.trained_size = self.size
                self.summed_size = self.summed_size if op.nodes else self.size

    def of_worker(self, count: Callable[[Nodes], int]) -> "ParameterLayout":
        """The layout on a worker, given how many nodes of a set it has."""
        ops = self.parameters.values()
        return ParameterLayout(
            [replace(op, rows=count(op.nodes)) if op.nodes else op for op in ops]
        )

    def runs(self, key: Callable[[Parameter], Key]) -> list[tuple[Key, slice]]:
        """The stretches of the array, padding included, whose parameters have the same key."""
        found = []
        for same, run in groupby(self.parameters.values(), key):
            ops = list(run)
            start = self.spans[ops[0].name].start
            found.append((same, slice(start, start + sum(map(_padded_size, ops)))))
        return found

    def view(self, flat: Any, name: str) -> Any:
        op = self.parameters[name]
        return flat[self.spans[name]].reshape(op.rows, op.width)

    def named(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        """Views of those parameters that the array reaches."""
        return {
            name: self.view(flat, name) for name, at in self.spans.items() if at.start < len(flat)
        }

    def flatten(self, named: dict[str, np.ndarray]) -> np.ndarray:
        flat = np.zeros(self.size, np.result_type(*named.values()))
        for name in self.parameters:
            self.view(flat, name)[...] = named[name]
        return flat

    def initial(self, seed: int) -> np.ndarray:
        """Random initial weights. A row depends only on the seed, its name and its number."""
        flat = np.zeros(self.size, np.float32)
        for name, op in self.parameters.items():
            own = [seed + (op.member or 0), zlib.crc32(op.own_name.encode())]
            random, whole = np.random.default_rng(own), self.view(flat, name)
            for rows in row_blocks(whole.shape):
                shape = whole[rows].shape
                values = (
                    random.standard_normal(shape) if op.normal else random.uniform(-1, 1, shape)
                )
                whole[rows] = op.centre + op.spread * values
        return flat


def _padded_size(op: Parameter) -> int:
    """Never zero, so that a worker with no row of a table still has a stretch to work on."""
    return round_up(max(1, op.rows * op.width), ALIGNMENT)
