"""The arguments of a launch that follow the batch, and the call that fills them in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gnndask.backends.protocol import Array, Backend
from gnndask.nn.operands import Launch

# Given a batch's first row, its last row + 1, and the number of its chunk or partition
BatchCall = Callable[[int, int, int], None]


class PerBatch:
    """An argument of a launch that is worked out anew for each batch."""

    def at(self, start: int, stop: int, part: int) -> Any:
        """The argument for this batch; by default, its first row."""
        return start


@dataclass(frozen=True)
class Rows(PerBatch):
    """The batch's rows of a vector, a matrix or slabs."""

    array: Array
    width: int = 1
    partial: bool = False  # it holds one batch at a time

    def at(self, start: int, stop: int, part: int) -> Array:
        rows = slice(stop - start) if self.partial else slice(start, stop)
        return self.array[:, rows] if self.array.ndim == 3 else self.array[rows]

    def columns(self, start: int, stop: int) -> "Rows":
        """A range of columns of the same rows. Slabs have to be a single one."""
        matrix = self.array[0] if self.array.ndim == 3 else self.array
        return Rows(matrix[:, start:stop], stop - start, self.partial)

    def slab(self, number: int) -> "Rows":
        return Rows(self.array[number], self.array.shape[2], self.partial)

    def reshaped(self, width: int) -> "Rows":
        """A whole matrix's numbers, as rows of another width."""
        return Rows(self.array.reshape(-1, width), width)


@dataclass(frozen=True)
class Several(PerBatch):
    """A list of arguments that each follow the batch."""

    arguments: Sequence[PerBatch]

    def at(self, start: int, stop: int, part: int) -> list[Any]:
        return [each.at(start, stop, part) for each in self.arguments]


@dataclass(frozen=True)
class Part(PerBatch):
    """The array of the batch's chunk or partition, or the only one."""

    arrays: Array

    def at(self, start: int, stop: int, part: int) -> Array:
        return self.arrays[min(part, len(self.arrays) - 1)]


class IsFirst(PerBatch):
    """Whether the batch starts at row 0."""

    def at(self, start: int, stop: int, part: int) -> bool:
        return start == 0


def bind(launch: Launch, backend: Backend) -> BatchCall:
    kernel, given = getattr(backend, launch.kernel), list(launch.arguments)
    varying = [(at, each.at) for at, each in enumerate(given) if isinstance(each, PerBatch)]

    def call(start: int, stop: int, part: int) -> None:
        arguments = given.copy()
        for position, at in varying:
            arguments[position] = at(start, stop, part)
        kernel(*arguments)

    return call
