"""Where a plan's shelved buffers lie, and the copies to and from them."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from gnndask.backends.protocol import BFLOAT16, Array, Backend, RowIndex, Shelf, in_dtype
from gnndask.nn import ops
from gnndask.nn.value import Nodes
from gnndask.plan.kernel_ops import Fetch
from gnndask.plan.memory import Extent, MemoryMap, bytes_of, shape_of
from gnndask.plan.plan import Buffer, Plan, Stage, Step
from gnndask.runtime.territory import Territory

OpenShelf = Callable[[int, int], Shelf]  # of its bytes, and the most fetched at once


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
        open_shelf: OpenShelf | None,
    ) -> None:
        """With no `open_shelf`, it is only for a dry run."""
        self._territory, self._places = territory, memory.shelved
        self._forms = {
            buffer: (shape_of(buffer, plan, extent)[-2:], dtype_of(buffer, backend))
            for buffer in memory.shelved
        }
        self._indices: dict[tuple[Nodes, Nodes], np.ndarray] = {}
        if memory.shelved and open_shelf:
            self._shelf = open_shelf(memory.shelved_bytes, fetched_at_once(plan, extent))
            for buffer in memory.shelved:
                if isinstance(buffer.op, ops.Features):
                    self._shelve_features(buffer, buffer.op)

    def put(self, buffer: Buffer, rows: Array, start: int) -> None:
        """Shelves a buffer's rows from `start` on."""
        self._shelf.put(rows, self._places[buffer] + start * self._row_bytes(buffer))

    def get(self, buffer: Buffer, rows: Array, start: int) -> None:
        """Fills `rows` with a buffer's from `start` on, and asks for as many after them."""
        (count, _), row_bytes = self._forms[buffer][0], self._row_bytes(buffer)
        place = self._places[buffer] + start * row_bytes
        self._shelf.get(rows, place)
        left = (count - start) * row_bytes - rows.nbytes
        self._shelf.expect(place + rows.nbytes, min(rows.nbytes, left))

    def get_rows(self, buffer: Buffer, rows: Array, start: int, nodes: Nodes, index: Array) -> None:
        """As `get`, for rows on other nodes. `index` has their places among the buffer's."""
        assert isinstance(buffer.rows, Nodes)
        if (key := (nodes, buffer.rows)) not in self._indices:
            self._indices[key] = self._territory.places(*key)
        wanted = RowIndex(self._indices[key], index, self._forms[buffer][0][0])
        self._shelf.get_rows(rows, self._places[buffer], wanted.cut(start, start + len(rows)))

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
