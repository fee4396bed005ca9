"""Which buffers are in bfloat16. Sums, parameters and what the loss reads stay in 32 bits."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from gnndask.nn import ops
from gnndask.nn.value import Nodes
from gnndask.plan.kernel_ops import Fused, Map, NeighbourReduce, PackedMatMul, SpMM
from gnndask.plan.plan import Buffer, Phase, Stage, Step
from gnndask.plan.transfer_ops import (
    SendHalo,
    SliceTransfer,
    SplitSlices,
    ToColumns,
    ToRows,
    Transfer,
)

_PRODUCTS = ops.MatMul | ops.WeightGradient
_ROUNDING = Fused | SplitSlices | ops.Join | ops.RowWise  # on a GPU


def store_in_bfloat16(stages: list[Stage], results: Iterable[Buffer]) -> list[Stage]:
    """On a CPU, store and send rows in 16 bits. Batches are in the cache, and stay in 32."""
    steps = [step for stage in stages for step in stage.steps]
    exact = _exact(steps, results)
    for step in steps:
        rows = step.output
        if isinstance(step.op, SendHalo | SliceTransfer):
            rows.precision = step.inputs[0].precision
        elif (
            isinstance(step.op, Fused | SplitSlices)
            and rows.storage == "stored"
            and _may_round(rows, exact)
        ):
            rows.precision = "bfloat16"
    return [_with_widening(stage) for stage in stages]


def multiply_in_bfloat16(stages: list[Stage], results: Iterable[Buffer]) -> list[Stage]:
    """On a GPU, hold rows, features and batches in 16 bits, and multiply them as they are.

    A product's result is rounded only where its readers would round theirs.
    """
    steps = [step for stage in stages for step in stage.steps]
    exact, readers = _exact(steps, results), defaultdict(list)
    for step in reversed(steps):
        op = step.op
        copies = isinstance(op, ops.Join) or (isinstance(op, Map) and not op.epilogue)
        if isinstance(step.op, ops.PoolMembers) or (copies and step.output in exact):
            exact.update(step.inputs)
    for step in steps:
        for rows in (*step.inputs, step.output):
            if isinstance(rows.op, _ROUNDING | ops.Features) and _may_round(rows, exact):
                rows.precision = "bfloat16"
        for source in step.inputs:
            readers[source].append(step)

    for step in steps:
        rows = step.output
        if isinstance(step.op, SendHalo | SliceTransfer):
            rows.precision = step.inputs[0].precision
        elif isinstance(step.op, ops.MatMul) and _may_round(rows, exact):
            later = (each.output for each in readers[rows] if isinstance(each.op, _ROUNDING))
            unneeded = _is_narrow(step.inputs[0]) and all(map(_is_narrow, later))
            if unneeded or isinstance(step.op, PackedMatMul):
                rows.precision = "bfloat16"

    weights: dict[tuple[Phase, Buffer], Buffer] = {}
    return [each for stage in stages for each in _with_narrowing(stage, weights)]


def _exact(steps: list[Step], results: Iterable[Buffer]) -> set[Buffer]:
    exact = set(results)
    for step in reversed(steps):
        # Sums are not rounded before their epilogue, so that no layout rounds more than another.
        reads_exactly = isinstance(step.op, ops.Loss | ops.FeatureMatMul | NeighbourReduce | ToRows)
        if reads_exactly or (isinstance(step.op, SplitSlices | ToColumns) and step.output in exact):
            exact.update(step.inputs)
        if isinstance(step.op, SpMM) and step.op.unfinished:
            exact.add(step.output)
    return exact


def _may_round(rows: Buffer, exact: set[Buffer]) -> bool:
    return isinstance(rows.rows, Nodes) and rows.width > 1 and rows not in exact


def _is_narrow(rows: Buffer) -> bool:
    return rows.precision == "bfloat16"


def _with_narrowing(stage: Stage, weights: dict[tuple[Phase, Buffer], Buffer]) -> list[Stage]:
    """Add bfloat16 copies, so that a product's factors have one type."""
    before: list[Stage] = []
    steps: list[Step] = []
    batches: dict[tuple[Phase, Buffer], Buffer] = {}

    def narrow(source: Buffer) -> Buffer:
        per_node, key = isinstance(source.rows, Nodes), (stage.phase, source)
        copies = batches if per_node else weights
        if not _is_narrow(source) and key not in copies:
            copy = Map(rows=source.rows, width=source.width)
            copies[key] = Buffer(
                source.rows, source.width, "batch" if per_node else "stored", copy, "bfloat16"
            )
            step = Step((source,), copies[key])
            if per_node:
                steps.append(step)
            else:
                before.append(Stage(stage.phase, source.rows, (step,)))
        return copies.get(key, source)

    for step in stage.steps:
        if isinstance(step.op, _PRODUCTS) and any(map(_is_narrow, (*step.inputs, step.output))):
            step = replace(step, inputs=tuple(map(narrow, step.inputs)))
        steps.append(step)
    return [*before, replace(stage, steps=tuple(steps))]


def _with_widening(stage: Stage) -> Stage:
    """Add float32 copies of batches for the kernels that cannot read bfloat16."""
    steps: list[Step] = []
    widened: dict[Buffer, Buffer] = {}
    for step in stage.steps:
        if not isinstance(step.op, Fused | Transfer | SplitSlices):
            for source in step.inputs:
                if source.precision == "bfloat16" and source not in widened:
                    copy = Map(rows=source.rows, width=source.width)
                    widened[source] = Buffer(source.rows, source.width, "batch", copy)
                    steps.append(Step((source,), widened[source]))
            step = replace(
                step, inputs=tuple(widened.get(source, source) for source in step.inputs)
            )
        steps.append(step)
    return replace(stage, steps=tuple(steps))
