"""What is shown of a run. Its size is bounded, however long the run and however many classes."""

import time
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any, NamedTuple

from gnndask.graph.graph import SPLITS
from gnndask.runs.report.classes import ClassScores, class_scores
from gnndask.runs.report.curve import Curve, Point
from gnndask.runtime.records import Record
from gnndask.runtime.scores import LOWER_IS_BETTER

MOST_EVENTS = 100
MOST_PARTITIONS = 128
RECENT_EPOCHS = 9  # times are the median of so many, since one epoch's are noisy

SCORES = {
    "accuracy": "accuracy",
    "f1": "F1",
    "micro_f1": "micro-F1",
    "roc_auc": "ROC-AUC",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "loss": "loss",
}

Scores = dict[str, dict[str, float]]  # by split, then by name


class Recipe(NamedTuple):
    """How to repeat a run."""

    command: str | None
    note: str | None  # why there is no command, or what it leaves open
    settings: dict[str, str]  # as they would be typed, defaults included


class Evaluation(NamedTuple):
    epoch: int
    scores: Scores
    members: tuple["Evaluation", ...] = ()  # of a committee that has each at its own best epoch


class Load(NamedTuple):
    """Of one partition, in one epoch."""

    partition: int
    worker: str
    compute_seconds: float
    wait_seconds: float
    halo_bytes: int
    memory_bytes: int | None


@dataclass(frozen=True)
class Digest:
    name: str
    state: str  # "running", the summary's ending, or what the dashboard knows of its client
    time: float
    recipe: Recipe
    facts: dict[str, Any]  # the summary's small entries
    metric: str
    epoch: int
    planned_epochs: int | None
    loss: float | None
    epoch_seconds: float | None
    seconds: float  # in all epochs
    latest: Evaluation | None
    best: Evaluation | None
    curves: dict[str, list[Point]]
    partitions: int
    workers: int
    loads: list[Load]  # of the slowest partitions, if there are too many
    imbalance: float | None  # the slowest partition's compute time over the mean
    recoveries: int
    events: list[dict[str, Any]]  # the last ones
    earlier_events: int
    classes: dict[str, ClassScores]

    @property
    def slowest(self) -> Load | None:
        return max(self.loads, key=lambda load: load.compute_seconds, default=None)


class Digester:
    """Takes in a run as it goes. It keeps no reference to a record, which callers may change."""

    def __init__(self, name: str, recipe: Recipe, summary: dict[str, Any]) -> None:
        # A path's undecodable bytes could not be written to a page.
        self._name, self._recipe = name.encode(errors="replace").decode(), recipe
        self._curves: defaultdict[str, Curve] = defaultdict(Curve)
        self._events: deque[dict[str, Any]] = deque(maxlen=MOST_EVENTS)
        self._loads: deque[list[Load]] = deque(maxlen=RECENT_EPOCHS)
        self._durations: deque[float] = deque(maxlen=RECENT_EPOCHS)
        self._epoch, self._seconds, self._event_count, self._recoveries = 0, 0.0, 0, 0
        self._loss: float | None = None
        self._latest: Evaluation | None = None
        self._best: Evaluation | None = None
        self.saved(summary)

    def saved(self, summary: dict[str, Any]) -> None:
        self._summary = summary
        self._classes: dict[str, ClassScores] | None = None
        self._metric = summary["metric"]

    def event(self, event: dict[str, Any]) -> None:
        kept = {key: str(event[key]) for key in ("kind", "message")}
        self._events.append(kept | {"time": float(event["time"]), "epoch": int(event["epoch"])})
        self._event_count += 1
        self._recoveries += event["kind"] == "recovered"

    def epochs(self, records: Iterable[Record]) -> None:
        for record in records:
            self._epoch, self._loss = int(record["epoch"]), None
            if record["loss"] is not None:  # a loss of the user's own may be unknown
                self._loss = float(record["loss"])
            self._durations.append(record["train_seconds"] + record["eval_seconds"])
            self._seconds += self._durations[-1]
            figures = {
                name: record[name] for name in ("loss", "train_seconds") if record[name] is not None
            }
            figures |= self._take_scores(record) | self._take_loads(record["partitions"])
            for name, value in figures.items():
                self._curves[name].add(self._epoch, value)

    def digest(self) -> Digest:
        summary, loads = self._summary, self._typical_loads()
        computing = [load.compute_seconds for load in loads]
        slowest = sorted(loads, key=lambda load: -load.compute_seconds)[:MOST_PARTITIONS]
        if self._classes is None:
            self._classes = class_scores(summary)
        facts = ("task", "device", "graph", "versions", "best_epoch")
        return Digest(
            name=self._name,
            state=summary["ending"],
            time=time.time(),
            recipe=self._recipe,
            facts={key: summary[key] for key in facts},
            metric=self._metric,
            epoch=self._epoch,
            planned_epochs=summary["settings"].get("epochs"),
            loss=self._loss,
            epoch_seconds=median(self._durations) if self._durations else None,
            seconds=self._seconds,
            latest=self._latest,
            best=self._chosen(),
            curves={name: curve.points() for name, curve in self._curves.items()},
            partitions=len(loads),
            workers=len({load.worker for load in loads}),
            loads=sorted(slowest),
            imbalance=max(computing) / fmean(computing) if any(computing) else None,
            recoveries=max(self._recoveries, summary.get("recoveries", 0)),
            events=list(self._events),
            earlier_events=self._event_count - len(self._events),
            classes=self._classes,
        )

    def _take_scores(self, record: Record) -> dict[str, float]:
        scores = _scores(record)
        if not scores:
            return {}
        self._latest, metric = Evaluation(self._epoch, scores), self._metric
        if (score := scores.get("val", {}).get(metric)) is not None:
            sign = -1 if metric in LOWER_IS_BETTER else 1
            if not self._best or sign * score > sign * self._best.scores["val"][metric]:
                self._best = self._latest
        figures = {
            f"{split}.{key}": scores[split][key] for split in scores for key in scores[split]
        }
        members = [each.get("val", {}).get(metric) for each in record.get("members", ())]
        if members and None not in members:
            figures |= {"members.lowest": min(members), "members.highest": max(members)}
        return figures | {"eval_seconds": record["eval_seconds"]}

    def _take_loads(self, partitions: list[dict[str, Any]]) -> dict[str, float]:
        if not partitions:  # `gd.steps` records none
            return {}
        loads = [
            Load(
                int(each["partition"]),
                str(each["worker"]),
                float(each["compute_seconds"]),
                float(each["wait_seconds"]),
                int(each["halo_bytes"]),
                each.get("memory_bytes"),
            )
            for each in partitions
        ]
        if self._loads and [load[:2] for load in self._loads[-1]] != [load[:2] for load in loads]:
            self._loads.clear()  # the graph was cut anew
        self._loads.append(loads)
        _, _, computing, waiting, halos, memories = zip(*loads, strict=True)
        figures = {
            "compute.most": max(computing),
            "compute.mean": fmean(computing),
            "wait.mean": fmean(waiting),
            "halo.sum": sum(halos),
            "halo.most": max(halos),
        }
        if None not in memories:
            figures |= {"memory.most": max(memories), "memory.least": min(memories)}
        return figures

    def _typical_loads(self) -> list[Load]:
        return [
            epochs[-1]._replace(
                compute_seconds=median(load.compute_seconds for load in epochs),
                wait_seconds=median(load.wait_seconds for load in epochs),
            )
            for epochs in zip(*self._loads, strict=True)
        ]

    def _chosen(self) -> Evaluation | None:
        """The summary's word, unless the epochs have run ahead of it or it has no scores yet."""
        summary, scores = self._summary, _scores(self._summary)
        if not scores or (summary["ending"] == "running" and self._epoch > summary["epochs"]):
            return self._best
        members = [
            Evaluation(each["best_epoch"], _scores(each)) for each in summary.get("members", ())
        ]
        return Evaluation(summary["best_epoch"], scores, tuple(members))


def _scores(holder: dict[str, Any]) -> Scores:
    return {
        split: {key: float(value) for key in SCORES if (value := scores.get(key)) is not None}
        for split in SPLITS
        if (scores := holder.get(split))
    }
