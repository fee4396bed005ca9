"""`gnndask roc`: ROC's own flags."""

import math
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from gnndask.cli.flags import with_flags
from gnndask.cli.progress import Record, showing_messages
from gnndask.errors import InputError
from gnndask.nn.models import MAX_LAYERS, MAX_WIDTH
from gnndask.training.settings import Placement, Settings


def _flag(names: str, text: str, **details: Any) -> Any:
    return typer.Option(*names.split(), help=text, rich_help_panel="ROC", **details)


def _number(names: str, text: str, most: float | None = None, below: float = math.inf) -> Any:
    def check(value: float) -> float:
        if not value < below:  # which refuses NaN too
            raise typer.BadParameter(f"{value} is not a number below {below}.")
        return value

    return _flag(names, text, min=0, max=most, callback=check, metavar="X")


def _count(names: str, text: str, least: int = 0, most: int | None = None) -> Any:
    return _flag(names, text, min=least, max=most, metavar="N")


@with_flags(Placement)
def roc(
    file: Annotated[str, _flag("-file", "The prefix of ROC's files.", metavar="PREFIX")],
    layers: Annotated[
        str, _flag("-layers", "Widths from the features to the classes.", metavar="602-256-41")
    ],
    epochs: Annotated[int, _count("-e -epoch --epochs", "Epochs.")] = 1,
    lr: Annotated[float, _number("-lr --lr", "Adam's rate.")] = 0.01,
    weight_decay: Annotated[float, _number("-decay -wd", "Added to the gradient.")] = 0.05,
    dropout: Annotated[float, _number("-dropout -dr", "On each layer's input.", below=1)] = 0.5,
    decay_rate: Annotated[float, _number("-decay-rate", "Multiplies the rate.", most=1)] = 1.0,
    decay_step: Annotated[
        int, _count("-decay-step -ds", "Epochs between two such decays.", least=1)
    ] = 100,
    seed: Annotated[int, _count("-seed --seed", "Seeds the weights and dropout.")] = 1,
    gpus: Annotated[
        int | None, _count("-ng -ll:gpu", "GPUs to use on this machine, a worker each.")
    ] = None,
    verbose: Annotated[bool, _flag("-v -verbose", "Accepted and ignored.")] = False,
    sizes: Annotated[
        int | None, _count("-ll:cpu -ll:fsize -ll:zsize", "Accepted and ignored.")
    ] = None,
    undirected: Annotated[
        bool, typer.Option("--undirected", help="Add the reverse of every edge.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Also write a run folder, for predict.")
    ] = None,
    **options: Any,
) -> None:
    """Train ROC's model on ROC's files, and print its log lines."""
    widths, placement = _widths(layers), Placement(**options)
    settings = Settings(
        epochs=epochs, lr=lr, weight_decay=weight_decay, seed=seed, undirected=undirected, out=out
    )

    from gnndask.training.roc import RocModel, log_line, train_roc, with_roc_gpus

    stdout = sys.stdout  # for the log lines alone

    def show(record: Record) -> None:
        if "train" in record:
            print(log_line(record), file=stdout, flush=True)

    with redirect_stdout(sys.stderr), showing_messages():
        placement = with_roc_gpus(placement, gpus)
        model = RocModel(widths, dropout)
        train_roc(file, model, settings, placement, decay_rate, decay_step, show)


def _widths(layers: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[0-9]{1,9}(-[0-9]{1,9})+", layers):
        raise InputError(
            f"-layers is the widths from the features to the classes, like 602-256-41, not "
            f"{layers!r}."
        )
    features, *hidden, classes = map(int, layers.split("-"))
    if len(hidden) > MAX_LAYERS or not all(1 <= width <= MAX_WIDTH for width in hidden):
        raise InputError(f"-layers has at most {MAX_LAYERS} hidden widths, of 1 to {MAX_WIDTH:,}.")
    if classes < 2:
        raise InputError(f"-layers ends with the number of classes, at least 2, not {classes}.")
    return features, *hidden, classes
