"""The model, training and log line of ROC (Jia et al., MLSys 2020)."""

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from gnndask.errors import InputError
from gnndask.graph.build import build_graph
from gnndask.graph.graph import SPLITS
from gnndask.nn import functional as nn
from gnndask.nn.network import Model
from gnndask.nn.value import Value
from gnndask.readers.roc import LUX_SUFFIX, read_roc
from gnndask.runs.folder import RunFolder
from gnndask.runtime.records import Record
from gnndask.runtime.runner import gpus_here
from gnndask.training.jobs import make_job
from gnndask.training.run import Run
from gnndask.training.setting_up import Setup
from gnndask.training.settings import Placement, Settings
from gnndask.training.train import run_job

EVALUATE_EVERY = 5  # epochs, from the first

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RocModel(Model):
    """Layers of relu(D^-½ (A + I) D^-½ · dropout(x) · W), the last one without the ReLU.

    With more than two layers, each adds dropout(x) · R to its result.
    """

    layers: tuple[int, ...]  # the widths, from the features to the classes
    dropout: float

    def forward(self, x: Value, classes: int) -> Value:
        depth = len(self.layers) - 1
        for layer, width in enumerate(self.layers[1:]):
            dropped = nn.dropout(x, self.dropout)
            x = nn.linear(dropped, width, bias=False, init="glorot", name=f"layers.{layer}")
            x = nn.aggregate(x, "gcn")
            if layer < depth - 1:
                x = nn.relu(x)
            if depth > 2:
                x += nn.linear(dropped, width, bias=False, init="glorot", name=f"skips.{layer}")
        return x


def train_roc(
    prefix: str,
    model: RocModel,
    settings: Settings,
    placement: Placement,
    decay_rate: float,
    decay_step: int,
    on_epoch: Callable[[Record], None],
) -> Run:
    settings = replace(settings, eval_every=EVALUATE_EVERY)
    if settings.out:
        RunFolder(settings.out).check_free()
    files = Path(prefix.removesuffix(LUX_SUFFIX)).absolute()
    raw = read_roc(files, classes=model.layers[-1])
    assert raw.features is not None
    if raw.features.shape[1] != model.layers[0]:
        raise InputError(
            f"-layers starts with {model.layers[0]:,}, but {prefix} has "
            f"{raw.features.shape[1]:,} features."
        )
    graph = build_graph(raw, undirected=settings.undirected)
    del raw
    for note in graph.notes:
        log.info("%s", note)

    job, hops = make_job(model, graph, settings)
    request = replace(job.request, summed_loss=True, outputs=("logits",))
    decay = {"decay_rate": decay_rate, "decay_step": decay_step}
    schedule = replace(
        job.schedule,
        first_evaluation=1,
        lr_schedule="step",
        lr_decay=decay_rate,
        lr_decay_every=decay_step,
        missed_probability=True,
    )
    job = replace(job, request=request, schedule=schedule)
    described = {"data": str(files)} | asdict(model) | decay | asdict(settings) | asdict(placement)
    return run_job(Setup(job, graph, hops, placement, described), None, on_epoch)


def with_roc_gpus(placement: Placement, gpus: int | None) -> Placement:
    """Apply ROC's count of GPUs, unless the placement already names a cluster or the CPU."""
    if gpus is None or placement.cluster_flags or placement.device == "cpu":
        return placement
    if gpus == 0:
        return replace(placement, device="cpu") if placement.device == "auto" else placement
    found = gpus_here(required=placement.device == "cuda")
    if found < gpus:
        instead = "Using those." if found else "Training on the CPU."
        log.warning("GPUs asked for: %d. This machine has %d. %s", gpus, found, instead)
    workers = min(gpus, found)
    return replace(placement, workers=workers) if workers > 1 else placement


def log_line(record: Record) -> str:
    """ROC's log line for an evaluated epoch. A split with no nodes is left out."""
    line = f" [INFER][{record['epoch']}] train_loss: {record['train']['missed_probability']:.4f}"
    for split in SPLITS:
        if scores := record.get(split):
            correct, total = scores["correct"], scores["total"]
            line += f" {split}_accuracy: {100 * correct / total:.2f}%({correct}/{total})"
    return line
