"""Store and send rows in bfloat16. Sums, products and the batches between them stay in 32 bits."""

from collections.abc import Iterable
from dataclasses import replace

from gnndask.nn import ops
from gnndask.nn.value import Nodes
from gnndask.plan.kernel_ops import Fused, Gather, Map, SendHalo, Visit
from gnndask.plan.plan import Buffer, Stage, Step


def store_in_bfloat16(stages: list[Stage], results: Iterable[Buffer]) -> list[Stage]:
    steps = [step for stage in stages for step in stage.steps]
    exact = set(results)
    for step in steps:
        if isinstance(step.op, ops.Loss | ops.FeatureMatMul | Visit):
            exact.update(step.inputs)
        if isinstance(step.op, Gather) and step.op.unfinished:
            exact.add(step.output)
    for step in steps:
        rows = step.output
        large = isinstance(rows.rows, Nodes) and rows.place == "stored" and rows.width > 1
        if isinstance(step.op, SendHalo):
            rows.precision = step.inputs[0].precision
        elif isinstance(step.op, Fused) and large and rows not in exact:
            rows.precision = "bfloat16"
    return [_with_widening(stage) for stage in stages]


def _with_widening(stage: Stage) -> Stage:
    """Only fused kernels read bfloat16, so the others get a widened copy of each batch."""
    steps: list[Step] = []
    widened: dict[Buffer, Buffer] = {}
    for step in stage.steps:
        if not isinstance(step.op, Fused | SendHalo):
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
