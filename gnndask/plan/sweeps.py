"""Put values in order, and group them into sweeps.

A sweep takes a batch of rows through all its steps before it starts the next batch. What is made
and used up within a sweep then never has to exist for the whole graph. So row-wise work is done
as late as it can be, in the sweep that needs it, and sums over rows as early as they can be,
which frees their inputs.
"""

from collections import defaultdict
from collections.abc import Sequence

from gnndask.nn import ops
from gnndask.nn.value import Nodes, Rows, Value, in_order
from gnndask.plan.kernel_ops import BARRIERS, NeighbourReduce


def swept_rows(value: Value) -> Rows:
    """The rows that the value's kernel goes through."""
    if isinstance(value.op, NeighbourReduce):
        return value.op.op.rows
    return value.inputs[0].rows if isinstance(value.op, ops.Reduction) else value.rows


def group_into_stages(roots: Sequence[Value], done: set[Value], eager: bool) -> list[list[Value]]:
    """The stages that compute the roots. What they compute is added to `done`.

    If `eager`, one sweep makes the inputs of all the barriers that are ready, such as the slices
    of one aggregation. What they are cut from then need not be stored.
    """
    values = in_order(roots, done)
    done.update(value for value in values if not value.inputs)
    values = [value for value in values if value.inputs]

    # What a value waits for, looking through the row-wise work that can be done on the spot.
    waits_for: dict[Value, set[Value]] = {}
    for value in values:
        waits_for[value] = set()
        for source in set(value.inputs) - done:
            waits_for[value] |= waits_for[source] if _is_row_wise(source) else {source}

    stages: list[list[Value]] = []
    wanted = set(roots)
    pending = [value for value in values if value in wanted or not _is_row_wise(value)]
    while pending:
        for value in pending:
            if _is_small(value) and done.issuperset(value.inputs):
                stages.append([value])
                done.add(value)
        ready = [value for value in pending if value not in done and waits_for[value] <= done]
        barriers = [value for value in ready if isinstance(value.op, BARRIERS)]
        barriers = barriers if eager else barriers[:1]
        goals = [value for value in ready if not isinstance(value.op, BARRIERS)]
        wave = in_order([*goals, *(s for barrier in barriers for s in barrier.inputs)], done)
        stages += _sweeps(wave)
        done.update(wave)
        if barriers:
            stages.append(barriers[:1])
            done.add(barriers[0])
        pending = [value for value in pending if value not in done]
    return stages


def _is_small(value: Value) -> bool:
    return not isinstance(swept_rows(value), Nodes)


def _is_row_wise(value: Value) -> bool:
    return value.per_node and not isinstance(value.op, BARRIERS)


def _sweeps(wave: list[Value]) -> list[list[Value]]:
    """One sweep per set of nodes where the order allows, filled from the last backwards."""
    readers = defaultdict(set)
    for value in wave:
        for source in value.inputs:
            readers[source].add(value)
    sweeps: list[list[Value]] = []
    placed: set[Value] = set()
    while wave:
        sweep = [wave[-1]]
        placed.add(wave[-1])
        for value in () if _is_small(wave[-1]) else reversed(wave[:-1]):
            if swept_rows(value) == swept_rows(wave[-1]) and readers[value] <= placed:
                sweep.append(value)
                placed.add(value)
        sweeps.append(sweep[::-1])
        wave = [value for value in wave if value not in placed]
    return sweeps[::-1]
