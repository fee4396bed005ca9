"""The trials of a search, as a page or a terminal shows them."""

from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from gnndask.runs.report.scores import merit

MOST_TRIALS = 100
STATES = ("running", "finished", "pruned", "failed")


@dataclass(frozen=True)
class Trials:
    """A search's trials: those under way, and then the best of the others."""

    rows: list[dict[str, Any]]  # as in `summary.json`, with each setting as a text
    varied: list[str]  # the settings in which they differ
    counts: dict[str, int]  # by state
    planned: int | None
    best: int | None
    searching: bool  # the winner is yet to be trained


def trials_in(summary: dict[str, Any]) -> Trials | None:
    if not (search := summary.get("search")):
        return None

    def rank(trial: dict[str, Any]) -> tuple[int, float]:
        return STATES.index(trial["state"]), -merit(trial.get("score") or 0, summary["metric"])

    rows = [
        trial | {"settings": {name: _text(each) for name, each in trial["settings"].items()}}
        for trial in sorted(search["trials"], key=rank)[:MOST_TRIALS]
    ]
    names = dict.fromkeys(name for row in rows for name in row["settings"])
    varied = [name for name in names if len({row["settings"].get(name) for row in rows}) > 1]
    counts = Counter(trial["state"] for trial in search["trials"])
    by_state = {state: counts[state] for state in STATES if counts[state]}
    return Trials(rows, varied, by_state, search["planned"], search["best"], "searching" in summary)


def settings_text(settings: dict[str, Any]) -> str:
    """One line, without the switches that are off."""
    named = ((name.replace("_", "-"), each) for name, each in settings.items() if each is not False)
    return "  ".join(name if each is True else f"{name} {_text(each)}" for name, each in named)


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict):
        return ",".join(f"{name}={each}" for name, each in value.items())
    if isinstance(value, list):
        runs = ((each, len(list(same))) for each, same in groupby(value))
        return (
            ",".join(f"{count}×{each}" if count > 1 else str(each) for each, count in runs)
            or "none"
        )
    return str(value)
