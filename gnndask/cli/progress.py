"""Shows a run as it goes: a bar on a terminal, and plain lines anywhere else."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gnndask.cli.info import printable

LINE_SECONDS = 5.0  # plain lines come at least this often, and at every tenth of the run

Record = dict[str, Any]


@contextmanager
def showing_messages() -> Iterator[None]:
    """The library's own messages, such as the dashboard's address."""

    class Printer(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            warns = record.levelno >= logging.WARNING
            message = "Warning: " * warns + printable(record.getMessage())
            print(message, file=sys.stderr if warns else sys.stdout, flush=True)

    handler = Printer()
    loggers = [logging.getLogger(f"gnndask.{name}") for name in ("training", "cluster", "readers")]
    for logger in loggers:
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
            logger.setLevel(logging.NOTSET)


def scores_text(record: Record, splits: tuple[str, ...]) -> str:
    parts = []
    for split in splits:
        if split in record:
            scores = record[split]
            extras = (f" {key} {scores[key]:.4f}" for key in ("f1", "roc_auc") if key in scores)
            parts.append(f"{split} accuracy {scores['accuracy']:.1%}{''.join(extras)}")
    return "  ".join(parts)


@contextmanager
def showing_epochs(epochs: int) -> Iterator[Callable[[Record], None]]:
    latest_scores = ""
    seconds: float | None = None

    def status(record: Record) -> str:
        nonlocal latest_scores, seconds
        latest_scores = scores_text(record, ("train", "val")) or latest_scores
        took = record["train_seconds"] + record["eval_seconds"]
        # The first epoch may have compiled kernels, so it is soon forgotten.
        seconds = took if seconds is None or record["epoch"] == 2 else 0.9 * seconds + 0.1 * took
        minutes, rest = divmod(round(seconds * (epochs - record["epoch"])), 60)
        left = f"{minutes // 60}:{minutes % 60:02}:{rest:02} left"
        return "  ".join(filter(None, [f"loss {record['loss']:.4f}", latest_scores, left]))

    with (_bar if sys.stdout.isatty() else _lines)(epochs) as show:
        yield lambda record: show(record["epoch"], status(record))


@contextmanager
def _bar(epochs: int) -> Iterator[Callable[[int, str], None]]:
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}")
    with Progress(*columns, refresh_per_second=5) as progress:
        task = progress.add_task("loading", total=epochs)
        yield lambda epoch, text: progress.update(task, completed=epoch, description=text)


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
