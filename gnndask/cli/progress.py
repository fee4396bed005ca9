"""Shows a run as it goes: a bar on a terminal, and plain lines anywhere else."""

import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from statistics import fmean
from typing import Any

from gnndask.cli.info import printable
from gnndask.nn.metrics import METRICS
from gnndask.runs.report.time_left import TimeLeft
from gnndask.runs.report.units import number, threshold_span

LINE_SECONDS = 5.0  # plain lines come at least this often, and at every tenth of the run

Record = dict[str, Any]


@contextmanager
def showing_messages() -> Iterator[None]:
    """Print the library's log messages, such as the dashboard's address."""

    class Printer(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            warns = record.levelno >= logging.WARNING
            message = "Warning: " * warns + printable(record.getMessage())
            print(message, file=sys.stderr if warns else sys.stdout, flush=True)

    handler = Printer()
    packages = (
        "training",
        "tuning",
        "cluster",
        "readers",
        "runtime",
        "runs.folder",
        "graph.integrity",
    )
    loggers = [logging.getLogger(f"gnndask.{name}") for name in packages]
    for logger in loggers:
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
            logger.setLevel(logging.NOTSET)


def scores_text(record: Record, splits: tuple[str, ...], chosen: str = "") -> str:
    """The usual scores of some splits, and the `chosen` one."""
    parts, ranked = [], [metric.key for metric in METRICS.values() if metric.of_ranking]
    errors = dict.fromkeys(["rmse", "r2", *{chosen} - {"accuracy", "f1", *ranked}])
    for split in splits:
        if split in record:
            scores = record[split]
            shown = [f"accuracy {scores['accuracy']:.1%}"] if "accuracy" in scores else []
            keys = [key for key in scores if "@" in key] + ["f1", *ranked]
            shown += [f"{key} {scores[key]:.4f}" for key in keys if key in scores]
            shown += [
                f"{key} {number(scores[key])}" for key in errors if key in scores.keys() - keys
            ]
            parts.append(" ".join([split, *shown]))
    return "  ".join(parts)


def threshold_text(scores: Record, splits: Sequence[str]) -> str:
    """The threshold of a summary or an evaluation, with the precision and recall that it gives."""
    names, span = scores["classes"], threshold_span(scores)
    parts, outputs = [f"Threshold {span}, and the labels' mean:"], [*range(len(names))]
    if (positive := scores.get("positive")) is not None:
        parts, outputs = [f"Threshold {span} for {positive!r}:"], [names.index(positive)]
    for split in filter(scores.get("per_class", {}).__contains__, splits):
        rows = [scores["per_class"][split][at] for at in outputs]
        rows = [row for row in rows if row["total"]] or rows
        means = (f"{key} {fmean(row[key] for row in rows):.4f}" for key in ("precision", "recall"))
        parts.append(" " * (len(parts) > 1) + " ".join([split, *means]))
    return " ".join(parts).removesuffix(":")


@contextmanager
def showing_epochs(epochs: int) -> Iterator[Callable[[Record], None]]:
    on_terminal, latest_scores, time_left = sys.stdout.isatty(), "", TimeLeft()

    def on_epoch(record: Record) -> None:
        nonlocal latest_scores
        splits = ("val",) if on_terminal and "val" in record else ("train", "val")  # room for a bar
        latest_scores = scores_text(record, splits) or latest_scores
        epoch, seconds = record["epoch"], record["train_seconds"] + record["eval_seconds"]
        parts = [f"loss {record['loss']:.4f}", latest_scores]
        time_left.add(record)
        if (mean := time_left.epoch_seconds) is not None:
            parts.append(f"{timedelta(seconds=round(mean * (epochs - epoch)))} left")
        if mean is not None or epoch == epochs or seconds >= LINE_SECONDS:
            show(epoch, "  ".join(filter(None, parts)))

    with (_bar if on_terminal else _lines)(epochs) as show:
        yield on_epoch


@contextmanager
def _bar(epochs: int) -> Iterator[Callable[[int, str], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
    from rich.table import Column

    # On a narrow terminal the bar shrinks, and then the text wraps. No figure is cut off.
    columns = (
        BarColumn(bar_width=None, table_column=Column(ratio=1, min_width=8)),
        MofNCompleteColumn(table_column=Column(no_wrap=True)),
        TextColumn("{task.description}", table_column=Column(no_wrap=False)),
    )
    console = Console()
    console.width = min(max(console.width - 3, 1), 120)  # an echoed ^C must not wrap the line
    with Progress(*columns, console=console, expand=True, refresh_per_second=5) as progress:
        task = progress.add_task("loading", total=epochs)
        try:
            yield lambda epoch, text: progress.update(task, completed=epoch, description=text)
        finally:
            progress.update(task, visible=progress.tasks[0].completed > 0)


@contextmanager
def _lines(epochs: int) -> Iterator[Callable[[int, str], None]]:
    printed = -LINE_SECONDS

    def show(epoch: int, text: str) -> None:
        nonlocal printed
        due = time.monotonic() - printed >= LINE_SECONDS
        if due or epoch == epochs or epoch % max(1, epochs // 10) == 0:
            print(f"epoch {epoch}/{epochs}  {text}", flush=True)
            printed = time.monotonic()

    yield show
