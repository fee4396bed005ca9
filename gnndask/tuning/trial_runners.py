"""Where trials run: one at a time on all the workers, or side by side with a worker each."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Protocol

from gnndask.errors import TrainingError
from gnndask.graph.raw import counted
from gnndask.training.runners import Cluster, open_runner
from gnndask.training.settings import Placement
from gnndask.tuning.trial import Cancelled, Outcome, Work, run_trial

log = logging.getLogger(__name__)


class TrialRunner(Protocol):
    """Runs the trials that it is given, as many at once as it has slots."""

    def slots(self) -> int: ...

    def start(self, work: Work) -> None: ...

    def collect(self, wanted: Callable[[], bool]) -> list[tuple[int, Outcome]]:
        """Wait a while, and give the trials that have ended, by number."""


class InTurn:
    """Each trial takes this process, or the whole cluster."""

    def __init__(self, placement: Placement, cluster: Cluster | None) -> None:
        self._placement, self._cluster = placement, cluster

    def slots(self) -> int:
        return 1

    def start(self, work: Work) -> None:
        self._work = work

    def collect(self, wanted: Callable[[], bool]) -> list[tuple[int, Outcome]]:
        number, graph, trial = self._work
        with suppress(Cancelled), open_runner(self._placement, self._cluster) as runner:
            outcome = run_trial(runner, graph, trial, self._placement, wanted)
            if outcome.state == "failed" and self._cluster:
                from gnndask.cluster.heartbeat_monitor import running_workers

                if not running_workers(runner.client):  # which is no fault of the trial's
                    raise TrainingError(outcome.error)
            return [(number, outcome)]
        return []


@contextmanager
def open_trial_runner(
    placement: Placement, cluster: Cluster | None, typical: list[Work]
) -> Iterator[TrialRunner]:
    """Side by side, if there is a cluster and each of its workers could hold the `typical` trials.

    A larger trial than those recomputes or offloads, as any run does.
    """
    if cluster and (placement.partitions or 1) == 1:
        from gnndask.cluster.worker_pool import WorkerPool
        from gnndask.tuning.side_by_side import SideBySide, each_can_hold

        with closing(WorkerPool(cluster.client, cluster.config)) as pool:
            if each_can_hold(pool, placement, typical):
                log.info("Trials run side by side, on %s.", counted(len(pool.members()), "worker"))
                yield SideBySide(pool, placement)
                return
    if cluster:
        log.info("Each trial takes the whole cluster in turn.")
    yield InTurn(placement, cluster)
