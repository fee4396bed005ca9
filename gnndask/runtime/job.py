"""All that a worker is told about a run, and the state that one round hands to the next."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from gnndask.backends.protocol import Backend
from gnndask.nn.network import Network
from gnndask.nn.optimizers import Optimizer
from gnndask.plan.parameters import ParameterLayout
from gnndask.plan.plan import Plan
from gnndask.plan.planner import make_plan
from gnndask.plan.request import Request

Metric = Literal["accuracy", "f1", "roc-auc"]


@dataclass(frozen=True)
class Schedule:
    epochs: int
    eval_every: int = 1
    first_evaluation: int | None = None  # by default, after `eval_every` epochs
    patience: int | None = None
    metric: Metric = "accuracy"
    lr_decay: float = 1.0  # the rate is multiplied by this after every `lr_decay_every` epochs
    lr_decay_every: int = 1
    missed_probability: bool = False  # evaluations also report it; needs the output "logits"

    def evaluates(self, epoch: int) -> bool:
        if self.first_evaluation is not None:
            return (epoch - self.first_evaluation) % self.eval_every == 0
        return self.eval_every > 0 and (epoch % self.eval_every == 0 or epoch == self.epochs)


@dataclass(frozen=True)
class Job:
    network: Network
    request: Request
    optimizer: Optimizer
    schedule: Schedule
    seed: int = 0
    split: int = 0
    normalize_features: bool = False
    threads: int | None = None  # None leaves it to the worker

    def plan(self, workers: int) -> Plan:
        return make_plan(self.network, replace(self.request, several_workers=workers > 1))

    def open_backend(self, threads: int) -> Backend:
        if self.request.device == "cuda":
            from gnndask.backends.cuda.backend import CudaBackend

            return CudaBackend()
        from gnndask.backends.cpu.backend import CpuBackend

        return CpuBackend(self.threads or threads)


class State(NamedTuple):
    """The same on every worker. The arrays are flat; see `plan/parameters.py`."""

    epoch: int  # how many are done
    weights: np.ndarray
    moments: np.ndarray
    best_weights: np.ndarray
    best_epoch: int = 0
    best_score: float | None = None
    ending: Literal["epochs", "patience", "diverged"] | None = None

    @classmethod
    def initial(cls, job: Job) -> "State":
        layout = ParameterLayout(job.network.parameters)
        weights = layout.initial(job.seed)
        moments = np.zeros((job.optimizer.slots, layout.trained_size), np.float32)
        return cls(0, weights, moments, weights, ending=None if job.schedule.epochs else "epochs")


class Report(NamedTuple):
    """What one worker measured in one epoch."""

    epoch: int
    train_seconds: float
    eval_seconds: float
    usage: np.ndarray  # see `Meter.take`
    train_tallies: np.ndarray  # for each of its partitions
    eval_tallies: np.ndarray | None
    roc_aucs: list[float] | None  # for each split, over the whole graph
    missed_probability: float | None = None  # this worker's share; see `scores.py`
