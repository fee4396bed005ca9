"""The settings of a search itself. It imports no NumPy, so `--help` is instant."""

from dataclasses import dataclass
from pathlib import Path

from gnndask.durations import duration_seconds
from gnndask.options import Options, option
from gnndask.validation import Rule

DEFAULT_TRIALS, MOST_TRIALS = 30, 10_000


@dataclass(frozen=True)
class SearchOptions(Options):
    """How long to search, and among what."""

    trials: int | None = option(
        None,
        "Search",
        f"How many settings to try; by default {DEFAULT_TRIALS}, or all that --time-limit allows.",
        least=1,
        most=MOST_TRIALS,
    )
    time_limit: str | float | None = option(
        None, "Search", "How long to search and train the winner, such as 90s, 20m or 2h."
    )
    space: Path | None = option(
        None, "Search", "A TOML file of the settings to search, in place of the built-in space."
    )

    def __post_init__(self) -> None:
        if type(self.time_limit) in (int, float):
            object.__setattr__(self, "time_limit", f"{self.time_limit:f}s")
        super().__post_init__()
        _ = self.seconds  # refused here if it is no time

    @property
    def seconds(self) -> float | None:
        rule = Rule("a time with its unit, such as 90s, 20m or 2h", float, duration_seconds)
        return None if self.time_limit is None else rule.read(self.time_limit, "--time-limit")

    @property
    def planned(self) -> int | None:
        """The number of trials, unless only the time limits it."""
        return self.trials or (None if self.time_limit else DEFAULT_TRIALS)

    @property
    def most_trials(self) -> int:
        return self.planned or MOST_TRIALS
