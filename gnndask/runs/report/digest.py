"""What is shown of a run. Its size is bounded, whatever the epochs, partitions and classes."""

import time
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import PurePath
from statistics import fmean, median
from typing import Any, NamedTuple

from gnndask.runs.report.classes import ClassScores, class_scores
from gnndask.runs.report.curve import Curve, Point
from gnndask.runs.report.partition_loads import RECENT_EPOCHS, Load, RecentLoads
from gnndask.runs.report.partition_scores import PartitionHistory, PartitionScores
from gnndask.runs.report.probabilities import ProbabilityPlots, probability_plots
from gnndask.runs.report.scores import EpochScores, Scores, merit, scores_in
from gnndask.runs.report.time_left import TimeLeft
from gnndask.runs.report.trials import Trials, trials_in
from gnndask.runs.report.units import threshold_span
from gnndask.runtime.records import Record

MOST_EVENTS = 100
MOST_PARTITIONS = 128
UNEVEN = 1.1  # a partition is called slow from this many times the mean,
LEAST_LEAD_SECONDS = 0.002  # and this far above it: cold caches alone cost the first one less
UNDER_WAY = ("running", "waiting")
INTERRUPTED = "It was interrupted."  # ends the last event of a run that a signal stopped


class Invocation(NamedTuple):
    """How to repeat a run."""

    command: str | None
    note: str | None  # why there is no command, or what it leaves open
    settings: dict[str, str]  # as they would be typed, defaults included


@dataclass(frozen=True)
class Digest:
    name: str
    place: str  # the run's folder or, if it has none, its model
    state: str  # one of the states in docs/monitoring.md
    reason: str | None  # what it is waiting for, or why it failed
    time: float
    invocation: Invocation
    facts: dict[str, Any]  # the summary's small entries
    metric: str
    epoch: int
    planned_epochs: int | None
    loss: float | None
    epoch_seconds: float | None  # the median of the last few
    mean_epoch_seconds: float | None  # for the time left
    seconds: float  # in all epochs
    latest: EpochScores | None
    best: EpochScores | None  # ahead of `saved` only while the run is under way
    saved: EpochScores | None  # of the weights in the model file
    trivial: Scores  # of predicting the majority, or the mean; for links, the better rival's
    rivals: dict[str, Scores]  # by name: the trivial model alone, or the rules for links
    warning: str | None  # that the model is no better than that
    threshold: str | None  # its value, or the labels' least and most
    probabilities: ProbabilityPlots | None
    curves: dict[str, list[Point]]
    partitions: int
    workers: int
    loads: list[Load]  # of the slowest partitions, if there are too many
    imbalance: float | None  # the slowest partition's compute time over the mean
    by_partition: PartitionScores | None
    recoveries: int
    events: list[dict[str, Any]]  # the last ones
    earlier_events: int
    classes: dict[str, ClassScores]
    trials: Trials | None = None  # of the search that it is, or that it won

    @property
    def folder(self) -> str | None:
        return self.place if PurePath(self.place).is_absolute() else None

    @property
    def slowest(self) -> Load | None:
        return max(self.loads, key=lambda load: load.compute_seconds, default=None)

    @property
    def lead_seconds(self) -> float:
        """The slowest partition's compute time less the mean."""
        if not (self.slowest and self.imbalance):
            return 0.0
        return max(0.0, self.slowest.compute_seconds * (1 - 1 / self.imbalance))

    @property
    def is_uneven(self) -> bool:
        return (self.imbalance or 0) >= UNEVEN and self.lead_seconds >= LEAST_LEAD_SECONDS

    def cut_off(self, state: str, reason: str | None = None) -> "Digest":
        """The run as it is left if it never saves again: its best weights are the saved ones."""
        return replace(self, state=state, reason=reason, best=self.saved)


class Digester:
    """Takes in a run as it goes. It keeps no reference to a record, which callers may change."""

    def __init__(self, place: str, invocation: Invocation, summary: dict[str, Any]) -> None:
        # A path's undecodable bytes could not be written to a page.
        self._place, self._invocation = place.encode(errors="replace").decode(), invocation
        self._curves: defaultdict[str, Curve] = defaultdict(Curve)
        self._events: deque[dict[str, Any]] = deque(maxlen=MOST_EVENTS)
        self._durations: deque[float] = deque(maxlen=RECENT_EPOCHS)
        self._loads, self._time_left = RecentLoads(), TimeLeft()
        self._by_partition = PartitionHistory(summary["metric"], summary["task"])
        self._epoch, self._seconds, self._event_count, self._recoveries = 0, 0.0, 0, 0
        self._workers = 0
        self._waiting: str | None = None
        self._loss: float | None = None
        self._latest: EpochScores | None = None
        self._best: EpochScores | None = None
        self.saved(summary)

    def saved(self, summary: dict[str, Any]) -> None:
        self._summary = summary
        self._classes: dict[str, ClassScores] | None = None
        self._metric = summary["metric"]

    def event(self, event: dict[str, Any]) -> None:
        kind, message, epoch = str(event["kind"]), str(event["message"]), int(event["epoch"])
        when = float(event["time"])
        self._events.append({"kind": kind, "message": message, "time": when, "epoch": epoch})
        self._event_count += 1
        self._recoveries += kind == "recovered"
        if epoch < self._epoch:  # a later epoch has shown which workers there are
            return
        if kind in ("started", "resumed"):
            self._workers, self._waiting = self._summary.get("workers", 0), None
            self._time_left = TimeLeft()
        elif kind == "worker-lost":
            self._workers = max(0, self._workers - 1)
        elif kind == "worker-joined":
            self._workers, self._waiting = self._workers + 1, None
        elif kind in ("waiting", "recovered"):
            self._waiting = message if kind == "waiting" else None

    def epochs(self, records: Iterable[Record]) -> None:
        evaluated = None
        for record in records:
            self._epoch, self._loss = int(record["epoch"]), None
            if record["loss"] is not None:  # a loss of the user's own may be unknown
                self._loss = float(record["loss"])
            self._durations.append(record["train_seconds"] + record["eval_seconds"])
            self._seconds += self._durations[-1]
            self._time_left.add(record)
            self._workers = len({each["worker"] for each in record["partitions"]})
            self._waiting = None
            figures = {
                name: record[name] for name in ("loss", "train_seconds") if record[name] is not None
            }
            if scores := self._take_scores(record):
                self._by_partition.add(evaluated := record)
            for name, value in (figures | scores | self._loads.add(record["partitions"])).items():
                self._curves[name].add(self._epoch, value)
        if evaluated:
            self._by_partition.rank(evaluated)

    def digest(self) -> Digest:
        summary, loads = self._summary, self._loads.typical()
        computing = [load.compute_seconds for load in loads]
        slowest = sorted(loads, key=lambda load: -load.compute_seconds)[:MOST_PARTITIONS]
        if self._classes is None:
            self._classes = class_scores(summary)
        facts = ("task", "device", "graph", "versions", "best_epoch", "epochs")
        (state, reason), saved = self._state(), _saved_evaluation(summary)
        # Each member has a best epoch of its own, so no epoch's scores are an ensemble's best.
        ahead = state in UNDER_WAY and self._epoch > summary["epochs"] and "members" not in summary
        return Digest(
            name=PurePath(self._place).name,
            place=self._place,
            state=state,
            reason=reason,
            time=time.time(),
            invocation=self._invocation,
            facts={key: summary[key] for key in facts}
            | {"labelled": summary.get("labelled", "nodes")}
            | {"split": summary["settings"].get("split", 0)},
            metric=self._metric,
            epoch=self._epoch,
            planned_epochs=summary["settings"].get("epochs"),
            loss=self._loss,
            epoch_seconds=median(self._durations) if self._durations else None,
            mean_epoch_seconds=self._time_left.epoch_seconds,
            seconds=self._seconds,
            latest=self._latest,
            best=self._best if ahead else saved,
            saved=saved,
            trivial=(trivial := scores_in(summary.get("trivial", {}))),
            rivals={name: scores_in(each) for name, each in summary.get("rivals", {}).items()}
            or {"trivial": trivial},
            warning=summary.get("warning"),
            threshold=threshold_span(summary),
            probabilities=probability_plots(summary),
            curves={name: curve.points() for name, curve in self._curves.items()},
            partitions=len(loads),
            workers=self._workers,
            loads=sorted(slowest),
            imbalance=max(computing) / fmean(computing) if any(computing) else None,
            by_partition=self._by_partition.digest(),
            recoveries=max(self._recoveries, summary.get("recoveries", 0)),
            events=list(self._events),
            earlier_events=self._event_count - len(self._events),
            classes=self._classes,
            trials=trials_in(summary),
        )

    def _state(self) -> tuple[str, str | None]:
        summary, last = self._summary, self._events[-1] if self._events else {}
        ending, error = summary["ending"], summary.get("error")
        if ending == "running" and self._waiting:
            return "waiting", self._waiting
        if "error" not in summary and last.get("kind") == "stopped":  # an older run's folder
            error = None if last["message"].endswith(INTERRUPTED) else last["message"]
        return ("failed", error) if ending == "stopped" and error else (ending, None)

    def _take_scores(self, record: Record) -> dict[str, float]:
        scores = scores_in(record)
        if not scores:
            return {}
        self._latest, metric = EpochScores(self._epoch, scores), self._metric
        if (score := scores.get("val", {}).get(metric)) is not None:
            best = self._best
            if not best or merit(score, metric) > merit(best.scores["val"][metric], metric):
                self._best = self._latest
        figures = {
            f"{split}.{key}": scores[split][key] for split in scores for key in scores[split]
        }
        members = [each.get("val", {}).get(metric) for each in record.get("members", ())]
        if members and None not in members:
            figures |= {"members.lowest": min(members), "members.highest": max(members)}
        return figures | {"eval_seconds": record["eval_seconds"]}


def _saved_evaluation(summary: dict[str, Any]) -> EpochScores | None:
    members = [EpochScores(at["best_epoch"], scores_in(at)) for at in summary.get("members", ())]
    saved = EpochScores(summary["best_epoch"], scores_in(summary), tuple(members))
    return saved if any(each.scores for each in (saved, *members)) else None
