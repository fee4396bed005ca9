"""The boards' runs as Prometheus metrics."""

from collections.abc import Iterator
from weakref import WeakSet

from prometheus_client import REGISTRY
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from gnndask.cluster.dashboard.board import Board
from gnndask.runs.report.digest import Digest

HELP = {
    "run_state": "1 for the state that the run is in.",
    "run_info": "1, with the run's folder.",
    "epoch": "Epochs done.",
    "planned_epochs": "Epochs asked for.",
    "loss": "The loss of the last training pass.",
    "score": "The last evaluation's scores, by split.",
    "best_epoch": "The epoch of the best weights.",
    "best_score": "The scores at the best epoch, by split.",
    "epoch_seconds": "The time of a recent epoch, evaluation included.",
    "workers": "Workers that the run has now.",
    "recoveries": "Times that the run went on after losing a worker.",
    "slowest_partition": "The partition that computes longest.",
    "imbalance_ratio": "The slowest partition's compute time over the mean.",
    "partition_compute_seconds": "The compute time of a recent epoch.",
    "partition_wait_seconds": "The time of a recent epoch spent waiting for other workers.",
    "partition_halo_bytes": "The halo bytes of the last epoch.",
    "partition_memory_bytes": "The memory that the partition's worker, or its GPU, has in use.",
    "partition_score": "The last evaluation's scores on the partition's nodes, by split.",
    "partition_nodes": "The nodes that those scores are of.",
    "worst_partition": "The partition with the worst validation score.",
}


class Runs(Collector):
    """One for the process, as the registry is, however many schedulers it runs."""

    def __init__(self) -> None:
        self.boards: WeakSet[Board] = WeakSet()

    def collect(self) -> list[GaugeMetricFamily]:
        gauges = {name: GaugeMetricFamily(f"gnndask_{name}", text) for name, text in HELP.items()}
        entries = {run: entry for board in self.boards for run, entry in board.entries.items()}
        for run, entry in entries.items():
            digest = entry.digest()
            for name, labels, value in _samples(digest):
                if value is not None:
                    labels = {"run": run, "name": digest.name, **labels}
                    gauges[name].add_sample(gauges[name].name, labels, value)
        return [gauge for gauge in gauges.values() if gauge.samples]


def _samples(run: Digest) -> Iterator[tuple[str, dict[str, str], float | None]]:
    yield "run_state", {"state": run.state}, 1
    yield "run_info", {"folder": run.folder or ""}, 1
    for name in ("epoch", "planned_epochs", "loss", "epoch_seconds", "workers", "recoveries"):
        yield name, {}, getattr(run, name)
    yield "best_epoch", {}, run.best.epoch if run.best else None
    for name, evaluation in (("score", run.latest), ("best_score", run.best)):
        for split, scores in evaluation.scores.items() if evaluation else ():
            for score, value in scores.items():
                yield name, {"split": split, "score": score}, value
    yield "slowest_partition", {}, run.slowest.partition if run.slowest else None
    yield "imbalance_ratio", {}, run.imbalance
    for load in run.loads:
        labels = {"partition": str(load.partition), "worker": load.worker}
        for name in ("compute_seconds", "wait_seconds", "halo_bytes", "memory_bytes"):
            yield f"partition_{name}", labels, getattr(load, name)
    rows = run.by_partition.rows if run.by_partition else []
    yield "worst_partition", {}, rows[0].partition if rows else None
    for row in rows:
        for split, scores in row.scores.items():
            labels = {"partition": str(row.partition), "worker": row.worker, "split": split}
            yield "partition_nodes", labels, row.nodes[split]
            for score, value in scores.items():
                yield "partition_score", labels | {"score": score}, value


RUNS = Runs()
REGISTRY.register(RUNS)
