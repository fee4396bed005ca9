"""`gnndask train`."""

import itertools
import os
from pathlib import Path
from typing import Any

from gnndask.cli.flags import TRAIN_OPTIONS, Data, split_model, with_flags
from gnndask.cli.info import printable
from gnndask.cli.progress import scores_text, showing_epochs, showing_messages
from gnndask.options import pick
from gnndask.training.settings import Settings


@with_flags(*TRAIN_OPTIONS)
def train(data: Data, **options: Any) -> None:
    """Train a model on the whole graph, and write a run folder."""
    model, options = split_model(options)
    options.setdefault("out", _new_folder(data))
    settings = Settings(**pick(options, Settings))

    from gnndask.training.train import train

    with showing_messages(), showing_epochs(settings.epochs) as on_epoch:
        run = train(model, data, on_epoch=on_epoch, **options)
    summary = run.summary
    if summary["ending"] == "patience":
        print(f"Stopped after epoch {summary['epochs']}: no better score in {settings.patience}.")
    if scores := scores_text(summary, ("val", "test")):
        print(f"Best epoch {summary['best_epoch']}: {scores}")
    print(f"Wrote {printable(str(run.path))}")


def _new_folder(data: str) -> Path:
    name = Path(os.path.abspath(data)).stem.lstrip(".") or "run"  # noqa: PTH100
    folders = (
        Path("runs", f"{name}-{number}" if number > 1 else name) for number in itertools.count(1)
    )
    return next(folder for folder in folders if not os.path.lexists(folder))
