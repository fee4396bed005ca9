"""All that a worker is told about a run, and the state that one round hands to the next."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from gnndask.backends.protocol import Backend
from gnndask.graph.cut_sizes import sample_cut_sizes
from gnndask.graph.graph import Graph
from gnndask.graph.kinds import TaskName
from gnndask.graph.limits import check_memory
from gnndask.nn.links import LinkObjective
from gnndask.nn.metrics import METRICS
from gnndask.nn.network import Network
from gnndask.nn.optimizers import SGD, Optimizer
from gnndask.nn.tasks import TASKS
from gnndask.plan.parameters import ParameterLayout
from gnndask.plan.plan import Plan
from gnndask.plan.planner import make_plan
from gnndask.plan.request import GraphFacts, Request

BYTES_PER_SHARED_EDGE = 32  # an edge takes 4 in the store, and 4 in each set that has it


@dataclass(frozen=True)
class Schedule:
    """How many epochs to run, when to evaluate and stop, and how the learning rate changes."""

    epochs: int
    eval_every: int = 1
    first_evaluation: int | None = None  # by default, after `eval_every` epochs
    patience: int | None = None
    metric: str = "accuracy"
    positive: int = 1  # of two exclusive classes, the one that a ranking is for
    passes: int = 1  # whose gradients are averaged in each step
    steps_per_epoch: int = 1  # more only for links
    lr_schedule: Literal["constant", "step", "linear", "cosine"] = "constant"
    warmup: int = 0
    lr_decay: float = 1.0  # of "step", after every `lr_decay_every` epochs
    lr_decay_every: int = 1
    missed_probability: bool = False  # evaluations also report it; needs the output "logits"

    def evaluates(self, epoch: int) -> bool:
        if self.first_evaluation is not None:
            return (epoch - self.first_evaluation) % self.eval_every == 0
        return self.eval_every > 0 and (epoch % self.eval_every == 0 or epoch == self.epochs)

    def lr_factor(self, epoch: int) -> float:
        """The learning rate's multiplier in an epoch: a linear warm-up, then the schedule."""
        if epoch <= self.warmup:
            return epoch / self.warmup
        done = epoch - 1 - self.warmup
        progress = min(1.0, done / max(1, self.epochs - self.warmup))
        return {
            "constant": 1.0,
            "step": self.lr_decay ** (done // self.lr_decay_every),
            "linear": 1 - progress,
            "cosine": (1 + math.cos(math.pi * progress)) / 2,
        }[self.lr_schedule]


@dataclass(frozen=True)
class Job:
    """The network and the settings of a run, the same on every worker."""

    network: Network
    request: Request
    optimizer: Optimizer = SGD(0.0)  # noqa: RUF009  # with the next, for a job that takes no step
    schedule: Schedule = Schedule(0)
    seed: int = 0
    split: int = 0
    normalize_features: bool = False
    test_labels: bool = True  # without, a worker drops them from whatever store it has opened
    threads: int | None = None  # None leaves it to the worker
    memory_budget: int | None = None  # bytes for each worker; by default, what is free
    scratch: Path | None = None
    dtype: type = np.float32  # float64 is for checking gradients on a CPU
    start: Mapping[str, np.ndarray] = field(default_factory=dict)  # in place of random weights
    keeps_statistics: bool = False  # whether batch norms' running statistics stay as they start
    validation: GraphFacts | None = None  # of another graph, on which the evaluations run
    links: LinkObjective | None = None  # of a run on pairs, which hands the plan its gradient

    def plan(self, workers: int) -> Plan:
        request = self.sharing_edges_within(self.memory_budget).request
        if self.validation:
            request = replace(request, evaluate=False, outputs=(), alternate=False)
        return make_plan(self.network, replace(request, workers=workers))

    def evaluating(self, graph: GraphFacts) -> "Job":
        """This job's evaluation alone, on another graph. It rounds as a run on that one would."""
        request = replace(self.request, graph=graph, drop_training=True)
        return replace(self, request=request, validation=None)

    @property
    def trains(self) -> bool:
        """Whether it computes gradients to learn from, and not to explain a prediction."""
        return self.request.train and not (self.request.drop_training or self.request.probe)

    @property
    def evaluates(self) -> bool:
        """Whether it scores its weights, in its plan or through a decoder."""
        return self.request.evaluate or bool(self.links and self.schedule.eval_every)

    @property
    def parts(self) -> tuple["Job", ...]:
        """A job for each graph that a worker holds: this one, and any for its `validation`."""
        return (self, self.evaluating(self.validation)) if self.validation else (self,)

    def with_cut_sizes(self, graph: Graph, hops: np.ndarray) -> "Job":
        """This job with the sample of the graph that the planner needs for several workers."""
        facts = self.request.graph
        facts = replace(facts, cut_sizes=sample_cut_sizes(graph, hops, facts.subsets))
        return replace(self, request=replace(self.request, graph=facts))

    def sharing_edges_within(self, memory: int | None, mapped: bool = True) -> "Job":
        """This job with groups whose edges take a small part of a worker's memory.

        Edges that are not `mapped` from a store could not be let go, so a budget allows no groups.
        """
        most = self.request.most_shared_edges
        if memory is not None:
            most = min(most, memory // BYTES_PER_SHARED_EDGE)
        if self.memory_budget is not None and not mapped:
            most = 0
        return replace(self, request=replace(self.request, most_shared_edges=most))

    @property
    def ranked_classes(self) -> Sequence[int]:
        """The outputs that the metric ranks nodes by, if it does."""
        task, outputs = TASKS[self.request.graph.task], self.network.outputs
        if task.name == "links" or not METRICS[self.schedule.metric].of_ranking:
            return ()
        return (self.schedule.positive,) if outputs == 2 and task.exclusive else range(outputs)

    def sliced(self) -> "Job":
        return replace(self, request=replace(self.request, sliced=True))

    def open_backend(self, threads: int) -> Backend:
        if self.request.device == "cuda":
            from gnndask.backends.cuda.backend import CudaBackend

            return CudaBackend(tf32=self.request.precision != "float32")
        from gnndask.backends.cpu.backend import CpuBackend

        return CpuBackend(self.threads or threads, self.dtype)


class State(NamedTuple):
    """The weights and progress of a run between rounds, the same on every worker.

    The arrays are flat. Once it has diverged, only its best weights mean anything. While workers
    keep its weights to themselves (see `backups.py`), `WEIGHT_FIELDS` are empty.
    """

    epoch: int  # how many are done
    weights: np.ndarray
    moments: np.ndarray
    best_weights: np.ndarray
    # Each member of an ensemble has its own best epoch, as it would have alone.
    best_epochs: np.ndarray
    best_scores: np.ndarray  # NaN until there is one; greater is better
    patient: np.ndarray  # whether each member has yet to stop early
    # Of the best weights' evaluation, and empty while there is none.
    best_tally: np.ndarray = np.empty(0)
    best_roc_aucs: np.ndarray = np.empty(0)  # or another ranking metric; saved by this name
    confusion: np.ndarray = np.empty((0, 4), np.int64)  # split, class, predicted class, nodes
    ending: Literal["epochs", "patience", "diverged"] | None = None

    @property
    def best_epoch(self) -> int:
        return int(self.best_epochs.max())

    @property
    def has_weights(self) -> bool:
        return self.weights.size > 0

    def without_weights(self) -> "State":
        none = np.empty(0, np.float32)
        return self._replace(weights=none, moments=none, best_weights=none)

    @classmethod
    def unweighted(cls, job: Job) -> "State":
        """The state before the first epoch, with empty arrays in place of `WEIGHT_FIELDS`."""
        members, none = len(job.network.members), np.empty(0, np.float32)
        best = np.zeros(members, np.int64), np.full(members, np.nan), np.ones(members, bool)
        return cls(0, none, none, none, *best, ending=None if job.schedule.epochs else "epochs")

    @classmethod
    def initial(cls, job: Job) -> "State":
        layout, slots = ParameterLayout(job.network.parameters), job.optimizer.slots
        check_memory(4 * layout.size * (2 + slots), f"A model of {layout.size:,} weights")
        weights = layout.initial(job.seed)
        for name, array in job.start.items():
            layout.view(weights, name)[...] = array
        moments = np.zeros((slots, layout.trained_size), np.float32)
        return cls.unweighted(job)._replace(weights=weights, moments=moments, best_weights=weights)


WEIGHT_FIELDS = ("weights", "moments", "best_weights")  # those of a State as large as the model


class Evaluation(NamedTuple):
    """One evaluation's metric sums, for each member and then an ensemble's mean prediction."""

    by_partition: np.ndarray  # [partitions, members, splits, …], of this worker
    totals: np.ndarray  # [members, splits, …], of the whole graph
    ranked: np.ndarray  # [members, splits]: a ranking metric, or NaN
    missed_probability: float | None = None  # this worker's share; see `scores.py`


class Report(NamedTuple):
    """What one worker measured in one epoch."""

    epoch: int
    task: TaskName
    lr: float
    train_seconds: float
    eval_seconds: float
    usage: np.ndarray  # see `Meter.take`
    losses: np.ndarray  # [partitions, members]: sums over the training nodes
    training_nodes: int
    evaluation: Evaluation | None
    memory_bytes: int = 0
