"""Shows a search on the dashboard and in `report.html`, and describes it for a summary."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from gnndask.graph.graph import Graph
from gnndask.runs.files import unguarded
from gnndask.training.recording.monitors import Monitors
from gnndask.training.recording.outcome import as_saved
from gnndask.tuning.folder import SearchFolder
from gnndask.tuning.search import Search
from gnndask.tuning.trial import Trial

FOR_THE_SAMPLER = ("family", "point", "curve")


def described(trial: Trial) -> dict[str, Any]:
    """A trial as `summary.json` has it."""
    fields = {"number": trial.number} | msgspec.to_builtins(trial)
    return {name: value for name, value in fields.items() if name not in FOR_THE_SAMPLER}


def summary_of(search: Search, planned: int | None) -> dict[str, Any]:
    """The `search` entry of `summary.json`."""
    trials = {number: described(trial) for number, trial in search.trials.items()}
    for number, proposal in search.running.items():
        settings = search.chosen(proposal.options)
        trials[number] = {"number": number, "state": "running", "settings": settings}
    best = search.best.number if search.best else None
    return {"planned": planned, "best": best, "trials": [trials[each] for each in sorted(trials)]}


@contextmanager
def watched(
    search: Search,
    planned: int | None,
    graph: Graph,
    settings: dict[str, Any],
    client: Any,
    folder: SearchFolder | None,
) -> Iterator[Callable[[], None]]:
    """Gives a function that shows the trials as they are now. The winner's run takes its place."""

    def summary(ending: str = "running", error: str | None = None) -> dict[str, Any]:
        return {
            "ending": ending,
            "error": error,
            "epochs": 0,
            "best_epoch": 0,
            "metric": search.metric,
            "task": graph.task,
            "device": None,
            "graph": {"nodes": graph.nodes, "edges": graph.edges},
            "settings": as_saved(settings),
            "versions": {},
            "searching": True,
            "search": summary_of(search, planned),
        }

    # A winner's report stays as it is while its search is extended.
    path = folder.path if folder else None
    guard = folder.guard if folder else unguarded
    report = not (folder and folder.has_checkpoint())
    with Monitors(client, path, summary(), [], [], guard, report) as monitors:
        try:
            yield lambda: monitors.saved(summary())
        except BaseException as error:
            monitors.saved(summary("stopped", str(error) if isinstance(error, Exception) else None))
            raise
        monitors.saved(summary("epochs"))
