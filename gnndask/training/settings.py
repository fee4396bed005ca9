"""The settings of a run. Those of the built-in models are in `nn/models.py`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gnndask.errors import InputError
from gnndask.nn.links import LinkOptions
from gnndask.nn.losses import LossOptions
from gnndask.nn.metrics import SELECTING, WITH_K, metric_name
from gnndask.nn.optimizers import OPTIMIZERS
from gnndask.options import choice, option
from gnndask.place_options import PlaceOptions
from gnndask.training.scoring import threshold_rule
from gnndask.validation import Rule

MAX_PARTITIONS = 4096
MAX_MEMBERS = 64
_METRICS = ", ".join([*SELECTING, *WITH_K])


@dataclass(frozen=True)
class Placement(PlaceOptions):
    """Where a job runs: its device, workers, partitions and memory."""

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
    precision: Literal["float32", "tf32", "bfloat16"] = option(
        "float32",
        "Place",
        "tf32 multiplies on a GPU's tensor cores; bfloat16 also stores and sends rows in 16 bits.",
    )
    transport: Literal["auto", "dask", "nccl"] = option(
        "auto", "Place", "How rows travel; auto is NCCL between GPUs, unless the cluster uses TLS."
    )
    layout: Literal["auto", "rows", "columns"] = option(
        "auto", "Place", "How workers share an aggregation; auto chooses for each, grids included."
    )
    memory_budget: str | int | None = option(
        None, "Place", "For each worker, such as 6GB; by default, what is free."
    )
    scratch: Path | None = option(
        None, "Place", "Where to spill what does not fit; by default, the worker's own folder."
    )
    rebalance: bool = option(
        False, "Place", "Move the cuts by the workers' measured times, which changes rounding."
    )
    worker_timeout: float = option(
        30.0, "Place", "Seconds of silence after which a worker counts as frozen.", least=1
    )
    worker_wait: float = option(
        600.0, "Place", "Seconds to wait for a worker when there is none.", least=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.workers and self.partitions and self.partitions < self.workers:
            raise InputError(
                f"{self.workers} workers need at least as many partitions, not {self.partitions}."
            )


@dataclass(frozen=True)
class Settings(LinkOptions, LossOptions):
    """What a run computes and saves, apart from the model's own options."""

    members: int = option(
        1, "Model", "Train an ensemble; member k has the seed + k.", least=1, most=MAX_MEMBERS
    )
    member_features: Mapping[str, int] | None = option(
        None, "Model", "Feature columns that only one member sees, as in soil=0,rain*=1.", least=0
    )
    init_from: Path | None = option(None, "Model", "Start from the weights of this run, by name.")
    freeze: Sequence[str] = option((), "Model", "Parameters not to train, as in convs.0,*.bias.")
    epochs: int = option(200, "Training", "0 saves the initial weights.", least=0, most=10**9)
    lr: float = option(0.01, "Training", "The learning rate.", least=0)
    weight_decay: float = option(
        0.0,
        "Training",
        "Added to the gradient, times each weight; adamw shrinks the weights instead.",
        least=0,
    )
    optimizer: choice(OPTIMIZERS) = option("adam", "Training", "The optimiser.")  # type: ignore[valid-type]
    momentum: float = option(0.0, "Training", "SGD's momentum.", least=0, below=1)
    group_lr: Mapping[str, float] | None = option(
        None, "Training", "Rates for some parameters, as in convs.0=0.001.", least=0
    )
    group_weight_decay: Mapping[str, float] | None = option(
        None, "Training", "Weight decay for some parameters, as in *.bias=0.", least=0
    )
    lr_schedule: Literal["constant", "step", "linear", "cosine"] = option(
        "constant", "Training", "How the rate falls; linear and cosine reach 0 after --epochs."
    )
    warmup: int = option(0, "Training", "Epochs over which the rate first rises.", least=0)
    lr_decay: float = option(0.5, "Training", "The step schedule's factor.", least=0, most=1)
    lr_decay_every: int = option(100, "Training", "The step schedule's epochs.", least=1)
    clip: float | None = option(None, "Training", "Scale the gradient down to this norm.", above=0)
    accumulate: int = option(
        1, "Training", "Passes whose gradients each epoch averages.", least=1, most=10**4
    )
    class_weights: Mapping[str, float] | None = option(
        None, "Training", "Weights in the loss, as in fraud=10; other classes have 1.", least=0
    )
    balance_classes: bool = option(False, "Training", "Weigh each class by its rarity.")
    seed: int = option(0, "Training", "Seeds the weights and dropout.", least=0, below=2**63)
    eval_every: int = option(
        1, "Training", "Evaluate after every so many epochs, and the last. 0 is never.", least=0
    )
    patience: int | None = option(
        None, "Training", "Stop this many epochs after the best validation score.", least=1
    )
    metric: str | None = option(
        None,
        "Training",
        "The validation score that chooses the best epoch; by default accuracy, "
        "f1 for multi-label targets, rmse for regression and roc-auc for links. "
        f"One of {_METRICS}.",
    )
    threshold: str | float | None = option(None, "Training", threshold_rule.HELP)
    undirected: bool = option(False, "Data", "Add the reverse of every edge.")
    normalize_features: bool = option(
        False, "Data", "Scale each node's features so that their sizes sum to 1."
    )
    batch_rows: Mapping[str, int] | None = option(
        None, "Data", "Rows at a time for some node types; by default, by their width.", least=1
    )
    split: int = option(0, "Data", "Which of several stored splits, from 0.", least=0)
    out: Path | None = option(None, "Run", "The run folder to create; by default, under runs/.")
    resume: bool = option(False, "Run", "Go on from the checkpoint in --out, if there is one.")
    checkpoint_every: float = option(60.0, "Run", "Seconds between checkpoints.", least=0)
    tensorboard: bool = option(False, "Run", "Write TensorBoard events in the run folder too.")

    def __post_init__(self) -> None:
        rule = None if self.threshold is None else threshold_rule.ThresholdRule.read(self.threshold)
        object.__setattr__(self, "threshold", rule and str(rule))
        super().__post_init__()
        if rule and rule.kind != "fixed" and not self.eval_every:
            raise InputError(f"--threshold {rule} needs evaluation, and --eval-every 0 has none.")
        if self.metric is not None:
            metric = Rule(f"one of {_METRICS}", str, metric_name).read(self.metric, "--metric")
            object.__setattr__(self, "metric", metric)
        if self.patience and not self.eval_every:
            raise InputError("--patience needs validation scores, and --eval-every 0 gives none.")
        if self.momentum and self.optimizer != "sgd":
            raise InputError("--momentum is for --optimizer sgd.")
        stepped = (self.lr_decay, self.lr_decay_every) != (
            Settings.lr_decay,
            Settings.lr_decay_every,
        )
        if stepped and self.lr_schedule != "step":
            raise InputError("--lr-decay and --lr-decay-every are for --lr-schedule step.")
        if self.class_weights and self.balance_classes:
            raise InputError(
                "--class-weights and --balance-classes each set the weights. Give one."
            )
        if self.member_features and self.normalize_features:
            raise InputError(
                "--normalize-features would mix the columns that --member-features keeps apart."
            )
        if self.resume and not self.out:
            raise InputError("--resume needs --out, to name the run.")

    @property
    def keeps_start(self) -> bool:
        """Whether this is a warm start in which every rate is 0."""
        return bool(self.init_from) and not any([self.lr, *(self.group_lr or {}).values()])
