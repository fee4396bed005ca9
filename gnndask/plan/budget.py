"""Store each buffer, recompute it, or offload it: whichever is quickest within a budget.

The search is greedy. It changes no exchange, so each worker decides for itself. Its rates are fixed
and not measured, so that the same run gets the same plan.
"""

from collections.abc import Callable, Set
from dataclasses import dataclass, replace

import numpy as np

from gnndask.nn import ops
from gnndask.plan.cost import Rates, stage_work
from gnndask.plan.kernel_ops import Move
from gnndask.plan.memory import Extent, Life, bytes_of, lives_of, map_memory
from gnndask.plan.offloading import can_be_offloaded, offload, read_whole
from gnndask.plan.plan import Buffer, Phase, Plan
from gnndask.plan.recompute_buffers import can_be_recomputed, recompute_buffers
from gnndask.plan.request import Rewrite

SMALLEST_BATCH = 64
FULL_GPU_BATCH = 1 << 15  # rows that still fill a large GPU
BATCH_SHARE = 8  # batches are made smaller until they take no more than an eighth of the budget
SEARCH_STEPS = 4000  # a plan gets as many tries as this over its steps, which takes some seconds


@dataclass(frozen=True)
class Budget:
    """The bytes that are free, and how to measure a plan against them."""

    free: int
    need: Callable[[Plan], int]  # all that a worker would hold with a plan
    extent: Callable[[Plan], Extent]
    rates: Rates


def tightest(plan: Plan) -> Plan:
    return offload(replace(plan, batch_rows=SMALLEST_BATCH), set(can_be_offloaded(plan)))


def fit(plan: Plan, budget: Budget) -> Plan | None:
    """The quickest plan found within the budget, or None if even the tightest is too large."""
    if budget.need(plan) <= budget.free:
        return plan
    if budget.need(least := tightest(plan)) > budget.free:
        return None
    plan = _with_fitting_batches(plan, budget)
    best = _search(plan, budget) or least
    # A GPU's batches take so much memory that more launches may cost less than more copies.
    while plan.request.device == "cuda" and (rows := (plan.batch_rows or 0) // 2) >= FULL_GPU_BATCH:
        plan = replace(plan, batch_rows=rows)
        if not any(isinstance(step.op, Move) for step in best.steps):
            break
        best = min(best, _search(plan, budget) or best, key=lambda each: _seconds(each, budget))
    return best


def _search(plan: Plan, budget: Budget) -> Plan | None:
    tries, extent = SEARCH_STEPS // sum(1 for _ in plan.steps), budget.extent(plan)
    lives = lives_of(plan, extent).stored
    recomputable = can_be_recomputed(plan) if Rewrite.RECOMPUTE in plan.request.rewrites else {}

    def burden(buffer: Buffer) -> int:
        return lives[buffer].nbytes * (1 + lives[buffer].last - lives[buffer].first)

    best = _offload_enough(plan, budget, tries)
    recomputed: Set[Buffer] = frozenset()
    for buffer in sorted(recomputable, key=burden, reverse=True)[: tries // 4]:
        alone = frozenset({*recomputed, buffer})
        for more in dict.fromkeys([alone, alone | recomputable[buffer]]):
            tried = _offload_enough(recompute_buffers(plan, more), budget, tries // 4)
            if tried and (not best or _seconds(tried, budget) < _seconds(best, budget)):
                best, recomputed = tried, more
    return best


def _with_fitting_batches(plan: Plan, budget: Budget) -> Plan:
    rows, everything = budget.extent(plan).batches[None], set(can_be_offloaded(plan))
    while rows > SMALLEST_BATCH:
        tight = offload(replace(plan, batch_rows=rows), everything)
        extent = budget.extent(tight)
        scratch = map_memory(tight, extent).batch_bytes * extent.batching.threads
        if scratch * BATCH_SHARE <= budget.free and budget.need(tight) <= budget.free:
            break
        rows //= 2
    return replace(plan, batch_rows=rows)


def _seconds(plan: Plan, budget: Budget) -> float:
    """An epoch's predicted time, less the work over edges, which is the same in every plan."""
    works = stage_work(plan, budget.extent(plan), lambda _: 0, 0.0)
    return sum(
        work.seconds(budget.rates)
        for stage, work in works.items()
        if stage.phase is not Phase.CONSTANTS
    )


def _offload_enough(plan: Plan, budget: Budget, tries: int) -> Plan | None:
    extent = budget.extent(plan)
    costs = _offloading_seconds(plan, extent, budget.rates)
    chosen: set[Buffer] = set()
    current = plan
    while (excess := budget.need(current) - budget.free) > 0:
        left = {buffer: cost for buffer, cost in costs.items() if buffer not in chosen}
        if not (more := _relieve(current, extent, left, excess)):
            return None
        chosen |= more
        current = offload(plan, chosen)
    # A later choice may have made an earlier one needless.
    dearest = sorted((buffer for buffer in costs if buffer in chosen), key=lambda b: -costs[b])
    for buffer in dearest[:tries]:
        if budget.need(fewer := offload(plan, chosen - {buffer})) <= budget.free:
            chosen, current = chosen - {buffer}, fewer
    return current


def _offloading_seconds(plan: Plan, extent: Extent, rates: Rates) -> dict[Buffer, float]:
    per_byte = dict.fromkeys(can_be_offloaded(plan), 0.0)
    for stage in plan.stages:
        made = {step.output for step in stage.steps}
        read = {source for step in stage.steps for source in step.inputs} - made
        weight = 0.01 if stage.phase is Phase.CONSTANTS else 1.0
        for buffers, rate in ((made, rates.offloaded), (read, rates.fetched)):
            for buffer in buffers & per_byte.keys():
                per_byte[buffer] += weight / rate
    return {buffer: cost * bytes_of(buffer, plan, extent) for buffer, cost in per_byte.items()}


def _relieve(plan: Plan, extent: Extent, costs: dict[Buffer, float], excess: int) -> set[Buffer]:
    """The buffers that take `excess` off the fullest stages in the least time."""
    lives, stages = lives_of(plan, extent).stored, len(plan.stages)
    for buffer in costs:
        if isinstance(buffer.op, ops.Features):
            lives[buffer] = Life(0, stages, bytes_of(buffer, plan, extent))
    held = {key: np.zeros(stages) for key in lives}
    for key, life in lives.items():
        held[key][life.first : life.last + 1] = life.nbytes
    over = sum(held.values(), np.zeros(stages))
    over -= over.max() - excess
    for time, stage in enumerate(plan.stages):
        for step in stage.steps:
            for source in costs.keys() & step.inputs[: read_whole(step)]:
                held[source][time] = 0  # it has to be back for this stage

    buffers, chosen = list(costs), set()
    freed = np.array([held[buffer] for buffer in buffers]).reshape(-1, stages)
    prices = np.array(list(costs.values())) + 1e-12
    while (worth := np.minimum(freed, over.clip(0)).sum(axis=1) / prices).any():
        best = int(worth.argmax())
        chosen.add(buffers[best])
        over -= freed[best]
        freed[best] = 0
    return chosen or set(buffers)
