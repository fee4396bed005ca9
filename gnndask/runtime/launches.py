"""Each op's kernel, bound to its arrays. A launch does one step for one batch of rows."""

from collections.abc import Callable
from typing import NamedTuple

from gnndask.backends.protocol import Array, ColumnSums
from gnndask.nn import ops
from gnndask.plan.kernel_ops import Fetch, Map, Move, PackedMatMul
from gnndask.plan.plan import Step
from gnndask.runtime.workspace import Workspace

Launch = Callable[[int, int, int], None]  # first row, last row + 1, and the part of its totals


class Totals(NamedTuple):
    """What a step that sums over rows adds into."""

    parts: Array  # one for each chunk or each partition, or just one for all
    cleared: bool  # beforehand; if not, the batch from row 0 writes over what is there

    def part(self, first_row: int, number: int) -> tuple[Array, bool]:
        """The array, and whether this batch has to clear it."""
        return (self.parts[number], False) if self.cleared else (self.parts[0], first_row == 0)


def bind(step: Step, space: Workspace, lane: int, totals: Totals | None) -> Launch:
    backend, op = space.backend, step.op
    if isinstance(op, Move):
        on_device = step.output if isinstance(op, Fetch) else step.inputs[0]
        index = space.index(step.output.rows, step.inputs[0].rows)
        return space.depot.bind(step, space.batches(on_device, lane), index)
    x, *others = (space.batches(source, lane) for source in step.inputs)
    out = space.batches(step.output, lane)
    match op:
        case Map():
            return bind_map(step, space, lane)
        case PackedMatMul():
            weight, width = space.array(step.inputs[1]), step.output.width
            return lambda a, b, _: backend.matmul(
                x(a, b), weight, out(a, b)[0, :, :width], op.transposed
            )
        case ops.MatMul(transposed):
            weight = space.array(step.inputs[1])
            return lambda a, b, _: backend.matmul(
                x(a, b), weight, out(a, b), transposed, *(wanted(a, b) for wanted in others[1:])
            )
        case ops.FeatureMatMul(features, rate, number, transposed):
            sparse, dense = space.sparse_features(features, transposed), space.array(step.inputs[0])
            return lambda a, b, _: backend.sparse_matmul(sparse, dense, out(a, b), a, rate, number)
        case ops.Standardize(epsilon):
            return lambda a, b, _: backend.standardize(x(a, b), out(a, b), epsilon)
        case ops.StandardizeGradient(epsilon):
            return lambda a, b, _: backend.standardize_gradient(
                x(a, b), others[0](a, b), out(a, b), epsilon
            )
        case ops.Join():
            return _bind_join(step, space, lane)
        case ops.PoolMembers(_, exclusive):
            return lambda a, b, _: backend.pool_members(x(a, b), out(a, b), exclusive)
        case ops.Loss(task=None):
            handed, copy = space.handed_gradient(step.output), backend.epilogue([])
            return lambda a, b, _: backend.map(handed[a:b], out(a, b), copy, a)
        case ops.Covariance():
            sums, other_sums, moments = (
                space.array(buffer).reshape(2, -1) for buffer in (*step.inputs, step.output)
            )
            nodes = space.plan.request.graph.nodes
            return lambda *_: backend.covariance(sums, other_sums, nodes, moments)
    assert totals is not None
    match op:
        case ops.Outer():
            return lambda a, b, part: backend.add_outer(
                x(a, b), others[0](a, b), *totals.part(a, part)
            )
        case ops.ColumnSums():
            sums = _column_sums(step, space, lane, totals)
            return lambda a, b, part: backend.add_column_sums(x(a, b), *sums(a, b, part))
        case ops.Loss():
            return _bind_loss(step, op, space, lane, totals.parts)
    raise AssertionError(f"{op} has no kernel")


def _bind_loss(step: Step, op: ops.Loss, space: Workspace, lane: int, tallies: Array) -> Launch:
    backend, (logits,), rows = space.backend, step.inputs, step.output.rows
    x, out = space.batches(logits, lane), space.batches(step.output, lane)
    truth = space.node_array("labels" if op.task == "classes" else "targets", rows)
    splits = space.node_array("splits", rows)
    kernel: Callable[..., None] = backend.softmax_cross_entropy
    weights = space.numbers(op.weights) if op.weights else None
    if op.task != "classes":
        kernel = backend.squared_error if op.task == "regression" else backend.binary_cross_entropy
        weights = space.numbers(op.weights or (1.0,) * logits.width)

    def launch(a: int, b: int, part: int) -> None:
        gradient = None if op.scale is None else out(a, b)
        arguments = x(a, b), truth[a:b], splits[a:b], op.scale or 0.0, gradient, tallies[part]
        kernel(*arguments, weights, *([out(a, b)] if op.predicts else []))

    return launch


def _column_sums(
    step: Step, space: Workspace, lane: int, totals: Totals
) -> Callable[[int, int, int], ColumnSums]:
    y = space.batches(step.inputs[1], lane) if len(step.inputs) > 1 else None
    terms = totals._replace(parts=totals.parts.reshape(len(totals.parts), len(step.inputs), -1))
    return lambda a, b, part: ColumnSums(y(a, b) if y else None, *terms.part(a, part))


def bind_map(
    step: Step, space: Workspace, lane: int, summing: tuple[Step, Totals] | None = None
) -> Launch:
    """`summing` is a step that takes the column sums of the result, to be done with it."""
    backend, op, source = space.backend, step.op, step.inputs[0]
    assert isinstance(op, Map)
    out, epilogue = space.batches(step.output, lane), space.epilogue(step, lane)
    columns = slice(op.first_column, op.first_column + op.width)
    index, x = space.index(op.rows, source.rows), space.batches(source, lane)
    whole = None if index is None else space.array(source)[:, columns]

    def given(a: int, b: int) -> tuple[Array, Array, object, int, Array | None]:
        if index is None:
            return x(a, b)[:, columns], out(a, b), epilogue, a, None
        return whole, out(a, b), epilogue, a, index[a:b]

    if summing is None:
        return lambda a, b, _: backend.map(*given(a, b))
    sums = _column_sums(summing[0], space, lane, summing[1])
    return lambda a, b, part: backend.map_and_sum(*given(a, b), sums(a, b, part))


def _bind_join(step: Step, space: Workspace, lane: int) -> Launch:
    backend, out = space.backend, space.batches(step.output, lane)
    parts = [(space.batches(part, lane), part.width) for part in step.inputs]
    copy = backend.epilogue([])

    def launch(a: int, b: int, _: int) -> None:
        column = 0
        for part, width in parts:
            backend.map(part(a, b), out(a, b)[:, column : column + width], copy, a)
            column += width

    return launch
