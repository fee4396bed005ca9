"""`gnndask tune`."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from gnndask.cli.flags import TRAIN_OPTIONS, Data, with_flags
from gnndask.cli.info import printable
from gnndask.cli.own_model import load_model
from gnndask.cli.progress import showing_messages
from gnndask.cli.train import new_folder, print_result
from gnndask.errors import InputError
from gnndask.runs.report import units
from gnndask.runs.report.trials import settings_text
from gnndask.tuning.request import Request, read_request
from gnndask.tuning.settings import SearchOptions


@with_flags(SearchOptions, *TRAIN_OPTIONS)
def tune(data: Data, **options: Any) -> None:
    """Search for the best settings, and write their run. A flag of train fixes that setting."""
    run_search(data, options)


def request_of(options: dict[str, Any]) -> Request:
    if "module" in options:
        if "model" in options:
            raise InputError("--model is for the built-in models, and not for --module.")
        options = dict(options)
        options["model"] = load_model(options.pop("module"))
    return read_request(options)


def run_search(
    data: str,
    options: dict[str, Any],
    launch: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> None:
    """Run `gnndask tune` with its flags by name. Once all is checked, `launch` gives a client."""
    request = request_of(options)  # a mistake is named before the slow imports

    from gnndask.tuning.tune import Tuning

    with (
        nullcontext(out) if (out := request.of_run.get("out")) else new_folder(data) as out,
        showing_messages(),
    ):
        tuning = Tuning(data, request._replace(of_run=request.of_run | {"out": out}))
        with nullcontext() if tuning.has_ended() else launch() as client:
            run = tuning.run(client, lambda trial: _print(trial, tuning.planned, tuning.metric))
    print_result(run.summary)
    print(f"Wrote {printable(str(run.path))}, with the winner's settings in best.toml")


def _print(trial: dict[str, Any], planned: int | None, metric: str) -> None:
    outcome = f"failed: {trial['error']}"
    if trial["state"] != "failed":
        when = "pruned after epoch" if trial["state"] == "pruned" else "at epoch"
        epoch = trial["epochs" if trial["state"] == "pruned" else "best_epoch"]
        outcome = f"val {metric} {units.score(trial['score'], metric)}, {when} {epoch}"
    count = f"{trial['number']}/{planned}" if planned else trial["number"]
    print(printable(f"trial {count}  {outcome}  ({units.duration(trial['seconds'])})"))
    print(printable(f"    {settings_text(trial['settings'])}"), flush=True)
