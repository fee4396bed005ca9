"""Where a plan's shelved buffers lie, and the copies to and from them."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from gnndask.backends.protocol import BFLOAT16, Array, Backend, RowIndex, Shelf, in_dtype
from gnndask.nn import ops
from gnndask.nn.value import Nodes
from gnndask.plan.kernel_ops import Fetch, Shelve
from gnndask.plan.memory import Extent, MemoryMap, bytes_of, shape_of
from gnndask.plan.plan import Buffer, Plan, Stage, Step
from gnndask.runtime.territory import Territory

OpenShelf = Callable[[int, int], Shelf]  # of its bytes, and the most fetched at once
Rows = Callable[[int, int], Array]


def dtype_of(buffer: Buffer, backend: Backend) -> np.dtype:
    stored: dict[str, Any] = {"float64": np.float64, "bfloat16": BFLOAT16}
    return np.dtype(stored.get(buffer.precision, backend.dtype))


def fetched_at_once(plan: Plan, extent: Extent) -> int:
    """The most bytes that a stage fetches for one batch or piece."""

    def window(step: Step) -> int:
        out = step.output
        part = (
            out if out.is_partial else Buffer(out.rows, out.width, "batch", out.op, out.precision)
        )
        return bytes_of(part, plan, extent)

    fetches = (
        [step for step in stage.steps if isinstance(step.op, Fetch)] for stage in plan.stages
    )
    return max((sum(map(window, steps)) for steps in fetches), default=0)


class Depot:
    def __init__(
        self,
        plan: Plan,
        extent: Extent,
        memory: MemoryMap,
        territory: Territory,
        backend: Backend,
        open_shelf: OpenShelf,
    ) -> None:
        self._territory, self._places, self._backend = territory, memory.shelved, backend
        self._forms = {
            buffer: (shape_of(buffer, plan, extent)[-2:], dtype_of(buffer, backend))
            for buffer in memory.shelved
        }
        self._indices: dict[tuple[Nodes, Nodes], np.ndarray] = {}
        if memory.shelved:
            self._shelf = open_shelf(memory.shelved_bytes, fetched_at_once(plan, extent))
        for buffer in memory.shelved:
            if isinstance(buffer.op, ops.Features):
                self._shelve_features(buffer, buffer.op)

    def bind(self, step: Step, rows: Rows, index: Array | None) -> Callable[[int, int, int], None]:
        """`rows` gives the step's end on the device. `index` is for rows on other nodes."""
        shelf, enqueue = self._shelf, self._backend.enqueue
        shelved = step.output if isinstance(step.op, Shelve) else step.inputs[0]
        place, row_bytes = self._places[shelved], self._row_bytes(shelved)
        if isinstance(step.op, Shelve):
            return lambda a, b, _: enqueue(shelf.put, rows(a, b), place + a * row_bytes)
        count = self._forms[shelved][0][0]
        if index is not None:
            sets = step.output.rows, shelved.rows
            assert isinstance(sets[0], Nodes) and isinstance(sets[1], Nodes)
            if (key := (sets[0], sets[1])) not in self._indices:
                self._indices[key] = self._territory.places(*key)
            wanted = RowIndex(self._indices[key], index, count)
            return lambda a, b, _: enqueue(shelf.get_rows, rows(a, b), place, wanted.cut(a, b))

        def fetch(a: int, b: int, _: int) -> None:
            enqueue(shelf.get, rows(a, b), place + a * row_bytes)
            enqueue(shelf.expect, place + b * row_bytes, min(b - a, count - b) * row_bytes)

        return fetch

    def expect(self, stage: Stage) -> None:
        """Start on a slab that the stage fetches whole."""
        for step in stage.steps:
            if isinstance(step.op, Fetch) and not step.output.is_partial:
                shape, dtype = self._forms[step.inputs[0]]
                self._shelf.expect(self._places[step.inputs[0]], prod(shape) * dtype.itemsize)

    def read(self, buffer: Buffer) -> np.ndarray:
        host = np.empty(*self._forms[buffer])
        self._shelf.get_to_host(host, self._places[buffer])
        return host

    def _row_bytes(self, buffer: Buffer) -> int:
        (_, width), dtype = self._forms[buffer]
        return width * dtype.itemsize

    def _shelve_features(self, buffer: Buffer, op: ops.Features) -> None:
        place, dtype = self._places[buffer], self._forms[buffer][1]
        for rows, block in self._territory.feature_blocks(op):
            at = place + rows.start * self._row_bytes(buffer)
            self._shelf.put_from_host(in_dtype(block, dtype), at)
