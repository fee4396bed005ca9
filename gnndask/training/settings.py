"""The settings of a run. Those of the built-in models are in `nn/models.py`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gnndask.errors import InputError
from gnndask.options import Options, flag, option

MAX_PARTITIONS = 4096
CLUSTER_OPTIONS = ("workers", "scheduler", "scheduler_file")  # at most one is given


@dataclass(frozen=True)
class Place(Options):
    device: Literal["auto", "cpu", "cuda"] = option(
        "auto", "Place", "auto takes GPUs if every worker has one."
    )
    workers: int | None = option(
        None, "Place", "Start a local cluster of this many processes.", least=1, most=512
    )
    threads: int | None = option(
        None, "Place", "Threads per worker; by default, its share of the cores.", least=1, most=1024
    )
    scheduler: str | None = option(None, "Place", "The address of a running Dask scheduler.")
    scheduler_file: Path | None = option(None, "Place", "The scheduler file of a running cluster.")
    partitions: int | None = option(
        None,
        "Place",
        "Partitions in all; by default, one per worker.",
        least=1,
        most=MAX_PARTITIONS,
    )
    precision: Literal["float32", "bfloat16"] = option(
        "float32", "Place", "How rows are stored and sent. Sums are always in 32 bits."
    )
    worker_timeout: float = option(
        30.0, "Place", "Seconds of silence after which a worker counts as frozen.", least=1
    )
    worker_wait: float = option(
        600.0, "Place", "Seconds to wait for a worker when there is none.", least=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.cluster_flags) > 1:
            raise InputError(f"{' and '.join(self.cluster_flags)} each name a cluster. Give one.")
        if self.workers and self.partitions and self.partitions < self.workers:
            raise InputError(
                f"{self.workers} workers need at least as many partitions, not {self.partitions}."
            )

    @property
    def cluster_flags(self) -> list[str]:
        return [flag(name) for name in CLUSTER_OPTIONS if getattr(self, name)]


@dataclass(frozen=True)
class Settings(Options):
    epochs: int = option(200, "Training", "0 saves the initial weights.", least=0, most=10**9)
    lr: float = option(0.01, "Training", "The learning rate.", least=0)
    weight_decay: float = option(
        0.0, "Training", "Added to the gradient, times each weight.", least=0
    )
    optimizer: Literal["adam", "sgd"] = option("adam", "Training", "The optimiser.")
    momentum: float = option(0.0, "Training", "SGD's momentum.", least=0, below=1)
    seed: int = option(0, "Training", "Seeds the weights and dropout.", least=0, below=2**63)
    eval_every: int = option(
        1, "Training", "Evaluate after every so many epochs, and the last. 0 is never.", least=0
    )
    patience: int | None = option(
        None, "Training", "Stop this many epochs after the best validation score.", least=1
    )
    metric: Literal["accuracy", "f1", "roc-auc"] = option(
        "accuracy", "Training", "The validation score that chooses the best epoch."
    )
    undirected: bool = option(False, "Data", "Add the reverse of every edge.")
    normalize_features: bool = option(
        False, "Data", "Scale each node's features so that their sizes sum to 1."
    )
    split: int = option(0, "Data", "Which of several stored splits, from 0.", least=0)
    out: Path | None = option(None, "Run", "The run folder to create; by default, under runs/.")
    resume: bool = option(False, "Run", "Go on from the checkpoint in --out, if there is one.")
    checkpoint_every: float = option(60.0, "Run", "Seconds between checkpoints.", least=0)
    tensorboard: bool = option(False, "Run", "Write TensorBoard events in the run folder too.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.patience and not self.eval_every:
            raise InputError("--patience needs validation scores, and --eval-every 0 gives none.")
        if self.momentum and self.optimizer != "sgd":
            raise InputError("--momentum is for --optimizer sgd.")
        if self.resume and not self.out:
            raise InputError("--resume needs --out, to name the run.")
