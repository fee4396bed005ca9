"""`gd.check`: a model's gradients, computed in four ways that must agree."""

import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gnndask.errors import TrainingError
from gnndask.graph.graph import Graph
from gnndask.nn.network import Model
from gnndask.nn.ops import Parameter
from gnndask.options import refuse_unknown
from gnndask.plan.parameters import ParameterLayout
from gnndask.plan.passes import training_only
from gnndask.plan.request import Rewrite
from gnndask.runtime.job import Job, State
from gnndask.runtime.single_pass import differentiate_partition
from gnndask.training.jobs import make_job, open_graph
from gnndask.training.runners import load_job, open_runner
from gnndask.training.settings import Placement, Settings
from gnndask.training.warm_start.source import without_run

Named = dict[str, np.ndarray]
Pass = Callable[[Named], tuple[np.ndarray, Named]]  # to each member's loss, and the gradients

JITTER = 0.02  # zeros and ones would hide mistakes, and put some nodes exactly on a ReLU's kink
DIRECTIONS = 2
# A step that crosses a kink is too long, and one that rounding swamps too short. They are tried in
# turn, since a wrong gradient agrees with none.
STEPS = (1e-7, 1e-9, 1e-5, 1e-8, 1e-3, 1e-10)
# A gradient may be zero but for rounding, so none counts as smaller than this share of the largest.
FLOOR_32, FLOOR_64 = 0.1, 1e-6

log = logging.getLogger(__name__)


class Errors(NamedTuple):
    """A gradient's errors, relative to its norm."""

    recomputed: float  # against kept forward values
    float64: float  # the device's float32 against the CPU's float64
    differences: float  # that float64 gradient against finite differences


TOLERANCES = Errors(1e-5, 1e-2, 1e-3)


@dataclass(frozen=True)
class Check:
    """The result of `gd.check`. It is true if every gradient is within the tolerances."""

    errors: dict[str, Errors]  # by trained parameter
    norms: dict[str, float]  # of their gradients

    @property
    def failed(self) -> list[str]:
        errors = self.errors.items()
        return [name for name, each in errors if not np.all(np.less_equal(each, TOLERANCES))]

    def __bool__(self) -> bool:
        return not self.failed


def check(
    model: Model, graph: Graph | str | Path, *, client: object | None = None, **options: Any
) -> Check:
    """Compare the gradients of the first training pass. The result is true if they all agree.

    The arguments are those of `gd.train`. Nothing is written.
    """
    refuse_unknown(options, Settings, Placement)
    options, saved = without_run(options)
    settings, placement = Settings.among(options), Placement.among(options)
    if placement.precision != "float32":
        log.warning("Gradients are checked in float32: coarser rounding would hide mistakes.")
    placement = replace(placement, precision="float32")
    graph = open_graph(graph, settings.undirected).for_training
    job, hops = make_job(model, graph, replace(settings, accumulate=1), saved)
    request = replace(job.request, evaluate=False, outputs=(), alternate=False)
    job = replace(job, request=request)
    trained = [op for op in job.network.parameters if op.trained]
    random = np.random.default_rng(settings.seed)
    weights = ParameterLayout(job.network.parameters).named(State.initial(job).weights)
    for op in trained:
        weights[op.name] += random.uniform(-JITTER, JITTER, (op.rows, op.width))

    with open_runner(placement, client) as runner:

        def loaded(job: Job, placement: Placement) -> Pass:
            load_job(runner, job, graph, hops, placement)
            layout = ParameterLayout(job.network.parameters)

            def run(weights: Named) -> tuple[np.ndarray, Named]:
                cut = partial(runner.sharding.cut, layout.flatten(weights))
                losses, parts = zip(
                    *runner.call(differentiate_partition, lambda *own: (cut(*own),)), strict=True
                )
                gradient = runner.sharding.join(parts, runner.partitioning.bounds)
                return np.sum(losses, axis=0) / request.graph.training_nodes, layout.named(gradient)

            return run

        keeping = replace(request, rewrites=request.rewrites & ~Rewrite.RECOMPUTE)
        losses, kept = loaded(replace(job, request=keeping), placement)(weights)
        if not np.isfinite(losses).all():
            raise TrainingError(
                "The loss is NaN or infinite before any step. Try smaller features."
            )
        recomputing = replace(request, recompute_all=True)
        _, recomputed = loaded(replace(job, request=recomputing), placement)(weights)
        precise, on_cpu = replace(job, dtype=np.float64), replace(placement, device="cpu")
        _, exact = loaded(precise, on_cpu)(weights)
        # With every parameter frozen, the plan has no backward pass. None may be taken as constant.
        unhoisted = replace(job.request, rewrites=job.request.rewrites & ~Rewrite.HOIST)
        frozen = training_only(job.network, ())
        forward = loaded(replace(precise, network=frozen, request=unhoisted), on_cpu)

        norms = {op.name: float(np.linalg.norm(exact[op.name])) for op in trained}
        largest = max(*norms.values(), float(np.finfo(np.float32).tiny))
        sizes = {
            name: max(norm, FLOOR_64 * max(largest, float(losses.max())))
            for name, norm in norms.items()
        }
        # Each member has a loss of its own, so one pass serves the same parameter of them all.
        alike: dict[str, list[Parameter]] = defaultdict(list)
        for op in trained:
            alike[op.own_name].append(op)
        differences: dict[str, float] = {}
        for group in alike.values():
            tries = [
                _slope_errors(forward, weights, exact, sizes, group, random)
                for _ in range(DIRECTIONS)
            ]
            differences |= zip((op.name for op in group), np.max(tries, 0).tolist(), strict=True)

    def distance(name: str, other: Named) -> float:
        return float(
            np.linalg.norm(kept[name] - other[name]) / max(norms[name], FLOOR_32 * largest)
        )

    errors = {
        name: Errors(distance(name, recomputed), distance(name, exact), differences[name])
        for name in norms
    }
    return Check(errors, norms)


def _slope_errors(
    forward: Pass,
    weights: Named,
    gradients: Named,
    sizes: dict[str, float],
    group: list[Parameter],
    random: np.random.Generator,
) -> np.ndarray:
    """Each parameter's relative error against central differences, along a random direction."""
    directions = {op.name: random.standard_normal((op.rows, op.width)) for op in group}
    claimed = np.array([np.vdot(gradients[name], each) for name, each in directions.items()])
    members, scales = [op.member or 0 for op in group], [sizes[op.name] for op in group]
    errors = np.full(len(group), np.inf)
    for step in STEPS:
        ahead, behind = (
            forward(
                weights | {name: weights[name] + by * each for name, each in directions.items()}
            )[0]
            for by in (step, -step)
        )
        slopes = (ahead - behind)[members] / (2 * step)
        errors = np.fmin(errors, np.abs(slopes - claimed) / scales)
        if errors.max() <= TOLERANCES.differences:
            break
    return errors
