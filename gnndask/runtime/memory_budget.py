"""The memory that a worker may take, and the plan that fits in it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import NamedTuple

from gnndask.backends import host_memory
from gnndask.backends.protocol import Backend
from gnndask.errors import InputError
from gnndask.graph.raw import counted
from gnndask.memory_caps import rooms_under_ulimit
from gnndask.plan import budget
from gnndask.plan.cost import Rates
from gnndask.plan.memory import Extent, map_memory
from gnndask.plan.plan import Plan
from gnndask.plan.planner import make_plan
from gnndask.plan.schemes import EdgeWork, cut_size
from gnndask.runtime.footprint import footprint, state_bytes
from gnndask.runtime.job import Job
from gnndask.runtime.local_graph import LocalGraph
from gnndask.runtime.offloader import fetched_at_once
from gnndask.sizes import size_text

WOBBLE = 16 << 20  # how much a process's size may differ from one start to the next
SELECTION_COPIES = 3  # of a worker's edges, that are held while an edge set is being selected
COVER_EDGE_BYTES, COVER_NODE_BYTES = 48, 32  # while one is found: per cut edge, and per node


class Part(NamedTuple):
    """A job's plan on one worker's part of a graph."""

    job: Job
    plan: Plan
    local_graph: LocalGraph


class DoesNotFit(InputError):
    """No plan fits in a worker's memory."""

    smallest = 0  # the budget that would do


@dataclass(frozen=True)
class MemoryBudget:
    """The bytes that a worker may take on its device."""

    free: int
    taken: int  # what the budget has to cover besides
    bound: str | None  # what sets `free`, unless it is the budget
    held: int = 0  # part of `free` and of a footprint, which the process has already

    @classmethod
    def now(
        cls, backend: Backend, asked: int | None, memory_limit: int | None, counted: int = 0
    ) -> "MemoryBudget":
        """`memory_limit` is what this process may hold in all, if less than the machine has.

        It holds `counted` bytes already that a footprint counts too.
        """
        on_cpu = backend.name == "cpu"
        held = counted * on_cpu
        taken = host_memory.resident_bytes() - held if on_cpu else 0
        bounds: dict[str | None, int] = {
            f"on {'the machine' if on_cpu else backend.name}": backend.free_bytes() + held
        }
        if on_cpu:
            bounds |= {name: free + held for name, free in rooms_under_ulimit().items()}
        if memory_limit and on_cpu:
            bounds["within the worker's memory limit"] = memory_limit - taken
        if asked is not None:
            bounds[None] = asked - taken
        bound = min(bounds, key=bounds.__getitem__)
        return cls(bounds[bound], taken, bound, held)

    def refuse_huge_edges(self, plan: Plan, local_graph: LocalGraph) -> None:
        """Before they are selected. Under a budget they still are, to name the smallest one."""
        shard, shared = local_graph.shard, plan.request.layout == "columns"
        needed = (shard.edges if shared else shard.own_edges).incoming.neighbours.nbytes
        if self.bound and needed > self.free:
            raise self._refusal(needed)

    def can_select(self, plan: Plan, local_graph: LocalGraph) -> bool:
        """Whether the host has room to select the edges of groups and find covers, if any."""
        request, edges = plan.request, local_graph.shard.edges.incoming.neighbours.nbytes
        shared = sum(each.group > 1 for each in plan.edge_sets)
        needed = (SELECTION_COPIES + shared) * edges if shared else 0
        if groups := {route.edges.group for route in plan.routes if route.kind == "cover"}:
            group = max(groups)
            cut = cut_size(EdgeWork(1), request, group).cut_edges * group / request.workers
            needed += round(COVER_EDGE_BYTES * cut) + COVER_NODE_BYTES * request.graph.nodes
        free = self.free if request.device == "cpu" else host_memory.available_bytes()
        return not needed or needed <= free

    def holds(self, parts: Sequence[Part], backend: Backend) -> bool:
        """Whether the plans fit together as they are."""
        needs = (_measures(job, graph, backend)[1](plan) for job, plan, graph in parts)
        return sum(needs) <= self.free + _counted_again(parts, backend)

    def fit(self, job: Job, plan: Plan, local_graph: LocalGraph, backend: Backend) -> Plan:
        """The plan as it is if it fits, and otherwise sliced, recomputing and offloading."""
        extent, need = _measures(job, local_graph, backend)
        if (plain := need(plan)) <= self.free:
            return plan
        plan = _sliced(job, plan)
        rates = Rates.typical(plan.request.device, backend.threads, plan.request.precision)
        if fitted := budget.fit(plan, budget.Budget(self.free, need, extent, rates)):
            return fitted
        least = min(plain, need(budget.tightest(plan)))
        raise self._refusal(least, state_bytes(job, plan, extent(plan)), backend.reserved_bytes(0))

    def divided(self, parts: Sequence[Part], backend: Backend) -> list["MemoryBudget"]:
        """A budget for each of the plans that a worker holds at once.

        Where they do not fit as they are, each gives up the same share of what it can.
        """
        if len(parts) == 1:
            return [self]
        needs = [(job, plan, _measures(job, graph, backend)[1]) for job, plan, graph in parts]
        plain = [need(plan) for _, plan, need in needs]
        free = self.free + (again := _counted_again(parts, backend))
        if sum(plain) <= free:
            return [self] * len(parts)
        least = [
            min(most, need(budget.tightest(_sliced(job, plan))))
            for most, (job, plan, need) in zip(plain, needs, strict=True)
        ]
        if sum(least) > free:
            weights = sum(
                state_bytes(job, plan, _measures(job, graph, backend)[0](plan))
                for job, plan, graph in parts
            )
            raise self._refusal(sum(least) - again, weights, backend.reserved_bytes(0))
        kept = (free - sum(least)) / (sum(plain) - sum(least))
        shares = (low + int(kept * (high - low)) for low, high in zip(least, plain, strict=True))
        return [replace(self, free=share, taken=self.taken + self.free - share) for share in shares]

    def _refusal(self, needed: int, weights: int = 0, reserved: int = 0) -> DoesNotFit:
        smallest = needed + self.taken + WOBBLE * bool(self.taken)
        if self.bound:
            more, free = (size_text(max(0, size - self.held)) for size in (needed, self.free))
            problem = (
                f"This run needs at least {more} on one worker, even with all that can be moved "
                f"out of memory, and {free} is free {self.bound}."
            )
        else:
            problem = (
                f"No plan fits in {(self.free + self.taken) / 1e6:,.0f}MB on each worker. "
                f"The smallest that would do is --memory-budget {ceil(smallest / 1e6)}MB."
            )
        advice = "Large graphs need less with more workers, or in --precision bfloat16."
        if 2 * weights > smallest:
            advice = f"The weights and their copies take {size_text(weights)}: try a smaller model."
        elif not self.bound and 2 * (self.taken + reserved) > smallest:
            advice = "Most of that is the process itself, with its libraries."
        error = DoesNotFit(f"{problem} {advice}")
        error.smallest = smallest
        return error


def fallbacks(plan: Plan, extent: Extent) -> str | None:
    """What the plan gives up to fit, as the end of a sentence."""
    if not plan.request.sliced:
        return None
    offloaded, on_cpu = map_memory(plan, extent).offloaded_bytes, plan.request.device == "cpu"
    steps = ["aggregates a slab at a time"]
    steps += [f"recomputes {counted(len(plan.recomputed), 'value')}"] * bool(plan.recomputed)
    steps += [f"keeps {size_text(offloaded)} on {'disk' if on_cpu else 'the host'}"] * bool(
        offloaded
    )
    return f"{', '.join(steps[:-1])} and {steps[-1]}" if len(steps) > 1 else steps[0]


def _counted_again(parts: Sequence[Part], backend: Backend) -> int:
    """Each plan's need includes the backend's own bytes, which are taken only once."""
    return backend.reserved_bytes(0) * (len(parts) - 1)


def _sliced(job: Job, plan: Plan) -> Plan:
    request = plan.request
    return plan if request.sliced else make_plan(job.network, replace(request, sliced=True))


def _measures(
    job: Job, local_graph: LocalGraph, backend: Backend
) -> tuple[Callable[[Plan], Extent], Callable[[Plan], int]]:
    def extent(plan: Plan) -> Extent:
        return local_graph.extent(plan, backend, backend.dtype.itemsize)

    def need(plan: Plan) -> int:
        reserved = backend.reserved_bytes(fetched_at_once(plan, extent(plan)))
        return footprint(job, plan, local_graph, backend).total + reserved

    return extent, need
