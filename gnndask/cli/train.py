"""`gnndask train`."""

import itertools
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from gnndask.cli.flags import TRAIN_OPTIONS, Data, split_model, with_flags
from gnndask.cli.info import printable
from gnndask.cli.progress import scores_text, showing_epochs, showing_messages, threshold_text
from gnndask.errors import InputError
from gnndask.training.settings import Settings


@with_flags(*TRAIN_OPTIONS)
def train(data: Data, **options: Any) -> None:
    """Train a model on the whole graph, and write a run folder."""
    run_training(data, options)


def run_training(data: str, options: dict[str, Any], client: object | None = None) -> None:
    """Run `gnndask train` with its flags by name, on a Dask `client` if one is given."""
    model, options = split_model(options)
    Settings.among(options)  # a mistake is named before the slow imports

    from gnndask.training.setting_up import set_up, with_own_epochs
    from gnndask.training.train import run_job

    settings = Settings.among(with_own_epochs(options))
    saved_before = _time_saved(settings.out)
    with (
        nullcontext(settings.out) if settings.out else new_folder(data) as out,
        showing_messages(),
        showing_epochs(settings.epochs) as on_epoch,
    ):
        run = run_job(set_up(model, data, options | {"out": out}), client, on_epoch)
    print_result(run.summary)
    if _time_saved(run.path) != saved_before:
        print(f"Wrote {printable(str(run.path))}")


def print_result(summary: dict[str, Any]) -> None:
    if summary["ending"] == "patience":
        waited = summary["epochs"] - summary["best_epoch"]
        print(f"Stopped after epoch {summary['epochs']}: no better score in the last {waited}.")
    held_out = ("val", "test")
    if scores := scores_text(summary, held_out, summary["metric"]):
        best = (
            "Members at their best"
            if "members" in summary
            else f"Best epoch {summary['best_epoch']}"
        )
        print(f"{best}: {scores}")
        if trivial := scores_text(summary.get("trivial", {}), held_out, summary["metric"]):
            print(f"{'Trivial:':{len(best) + 1}} {trivial}")
    if "threshold" in summary:
        print(printable(threshold_text(summary, held_out)))
    if warning := summary.get("warning"):
        sys.stdout.flush()
        print(f"Warning: {printable(warning)}", file=sys.stderr)


def _time_saved(folder: Path | None) -> int | None:
    from gnndask.runs.folder import SUMMARY

    with suppress(OSError, ValueError):
        return (folder / SUMMARY).stat().st_mtime_ns if folder else None
    return None


@contextmanager
def new_folder(data: str) -> Iterator[Path]:
    """Create a unique folder under runs/, and remove it afterwards if it is still empty."""
    name = Path(os.path.abspath(data)).stem.lstrip(".")[:100] or "run"  # noqa: PTH100
    for number in itertools.count(1):
        folder = Path("runs", f"{name}-{number}" if number > 1 else name)
        try:
            folder.mkdir(parents=True)
            break
        except OSError as error:
            if not os.path.lexists(folder):
                raise InputError(
                    f"Cannot create the run {folder}: {error.strerror}. Choose an --out."
                ) from None
    try:
        yield folder
    finally:
        with suppress(OSError):
            os.removedirs(folder)
