"""Make a buffer's rows again in each sweep that reads them, so that it is never stored."""

from collections.abc import Set
from dataclasses import replace

from gnndask.nn import ops
from gnndask.nn.value import Nodes
from gnndask.plan.kernel_ops import makes_slabs
from gnndask.plan.plan import Buffer, Plan, Stage, Step
from gnndask.plan.shelving import read_whole


def can_be_remade(plan: Plan) -> dict[Buffer, set[Buffer]]:
    """Each such buffer, with the others of them that it is made from."""
    sources: dict[Buffer, set[Buffer]] = {}  # the whole buffers behind a result of row-wise work
    barred = set(plan.results.values())
    for stage in plan.stages:
        for step in stage.steps:
            barred.update(
                source
                for place, source in enumerate(step.inputs)
                if stage.barrier or place < read_whole(step) or source.rows != stage.rows
            )
            out, parts = step.output, [source for source in step.inputs if source.is_partial]
            row_wise = isinstance(out.rows, Nodes) and not stage.barrier
            if row_wise and not isinstance(step.op, ops.Loss) and sources.keys() >= set(parts):
                sources[out] = set(step.inputs).union(*(sources[part] for part in parts))

    found: dict[Buffer, set[Buffer]] = {}
    for buffer, behind in sources.items():
        plain = buffer.width > 1 and not makes_slabs(buffer.op)
        if buffer.place == "stored" and plain and buffer not in barred:
            nearest = behind & found.keys()
            found[buffer] = nearest.union(*(found[each] for each in nearest))
    return found


def remake(plan: Plan, chosen: Set[Buffer]) -> Plan:
    makers = {step.output: step for step in plan.steps}
    stages = [_with_own_copies(stage, chosen, makers) for stage in plan.stages]
    needed, kept = set(plan.results.values()), []
    for stage in reversed(stages):
        steps = []
        for step in reversed(stage.steps):
            if step.output in needed:
                steps.append(step)
                needed.update(step.inputs)
        kept += [replace(stage, steps=tuple(reversed(steps)))] if steps else []
    remade = tuple(buffer for buffer in makers if buffer in chosen)
    return replace(plan, stages=tuple(reversed(kept)), recomputed=remade)


def _with_own_copies(stage: Stage, chosen: Set[Buffer], makers: dict[Buffer, Step]) -> Stage:
    steps: list[Step] = []
    copies: dict[Buffer, Buffer] = {}

    def at_hand(buffer: Buffer) -> Buffer:
        if buffer not in copies and (buffer in chosen or buffer.is_partial):
            inputs = tuple(map(at_hand, makers[buffer].inputs))
            copies[buffer] = replace(buffer, place="batch")
            steps.append(Step(inputs, copies[buffer]))
        return copies.get(buffer, buffer)

    for step in stage.steps:
        if step.output in chosen:
            at_hand(step.output)
        else:
            inputs = tuple(map(at_hand, step.inputs))
            steps.append(Step(inputs, step.output))
            copies[step.output] = step.output
    return replace(stage, steps=tuple(steps))
