"""Each op's kernel, bound to its arrays. A launch does one step for one batch of rows."""

from collections.abc import Callable

from gnndask.backends.protocol import Array
from gnndask.nn import ops
from gnndask.plan.kernel_ops import Fetch, Map, Move
from gnndask.plan.plan import Step
from gnndask.runtime.workspace import Workspace

Launch = Callable[[int, int, int], None]  # first row, last row + 1, chunk


def bind(step: Step, space: Workspace, lane: int, partials: Array | None) -> Launch:
    """A step that sums over rows adds into `partials[chunk]`."""
    backend, op = space.backend, step.op
    if isinstance(op, Move):
        on_device = step.output if isinstance(op, Fetch) else step.inputs[0]
        return space.depot.bind(step, space.batches(on_device, lane))
    x, *others = (space.batches(source, lane) for source in step.inputs)
    out = space.batches(step.output, lane)
    match op:
        case Map():
            return _bind_map(step, op, space, lane)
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
    assert partials is not None
    match op:
        case ops.Outer():
            return lambda a, b, chunk: backend.add_outer(x(a, b), others[0](a, b), partials[chunk])
        case ops.ColumnSums():
            sums = partials.reshape(len(partials), len(step.inputs), -1)
            return lambda a, b, chunk: backend.add_column_sums(
                x(a, b), others[0](a, b) if others else None, sums[chunk]
            )
        case ops.Loss():
            return _bind_loss(step, op, space, lane, partials)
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

    def launch(a: int, b: int, chunk: int) -> None:
        gradient = None if op.scale is None else out(a, b)
        arguments = x(a, b), truth[a:b], splits[a:b], op.scale or 0.0, gradient, tallies[chunk]
        kernel(*arguments, weights, *([out(a, b)] if op.predicts else []))

    return launch


def _bind_map(step: Step, op: Map, space: Workspace, lane: int) -> Launch:
    backend, source = space.backend, step.inputs[0]
    out, epilogue = space.batches(step.output, lane), space.epilogue(step, lane)
    columns = slice(op.first_column, op.first_column + op.width)
    index = space.index(op.rows, source.rows)
    if index is not None:
        whole = space.array(source)[:, columns]
        return lambda a, b, _: backend.map(whole, out(a, b), epilogue, a, index[a:b])
    x = space.batches(source, lane)
    return lambda a, b, _: backend.map(x(a, b)[:, columns], out(a, b), epilogue, a)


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
