"""A search's files, in the folder that becomes its winner's run."""

import itertools
import json
import logging
from typing import Any

import msgspec

from gnndask.errors import InputError
from gnndask.options import flag
from gnndask.runs.checkpoint_shards import SHARDS
from gnndask.runs.files import whole_file
from gnndask.runs.folder import CHECKPOINT, EVENTS, METRICS, MODEL, SEARCH, SUMMARY, RunFolder
from gnndask.runs.report.page import REPORT
from gnndask.training.settings import Placement
from gnndask.tuning.settings import SearchOptions
from gnndask.tuning.trial import Trial

SEARCH_VERSION = 1
TRIALS, BEST = "trials.jsonl", "best.toml"

log = logging.getLogger(__name__)


class SearchFolder(RunFolder):
    """`search.json` says what is searched, and `trials.jsonl` gains a line as each trial ends."""

    def check_free(self, resume: bool = False) -> None:
        super().check_free(resume)
        if self.has_checkpoint() and not self.has_search():
            raise InputError(f"{self.path} is a run of train, not a search. Choose another --out.")

    def read_trials(self, identity: dict[str, Any]) -> list[Trial]:
        """The trials so far, if the folder has a search. One of another `identity` is refused."""
        if not self.has_search():
            return []
        with self.reading():
            saved = json.loads((self.path / SEARCH).read_bytes())
            if saved["version"] != SEARCH_VERSION:
                raise InputError(
                    f"{self.path} is a search of version {saved['version']}, and this release "
                    f"resumes version {SEARCH_VERSION}. Upgrade gnndask."
                )
            if differences := _differences(saved, identity):
                raise InputError(
                    f"Cannot resume {self.path}: {'; '.join(differences)}. "
                    "Give what it had, or another --out."
                )
            trials = [msgspec.convert(json.loads(line), Trial) for line in self._lines(TRIALS)]
        # If every one failed, the cause may have been mended since.
        return trials if any(trial.state != "failed" for trial in trials) else []

    def read_defaults(self) -> tuple[SearchOptions, Any, str]:
        """The limits, threshold and precision that a resumed search has, unless given others."""
        if not self.has_search():
            return SearchOptions(), None, Placement.precision
        with self.reading():
            saved = json.loads((self.path / SEARCH).read_bytes())
            return (
                SearchOptions.among(saved),
                saved["settings"].get("threshold"),
                saved["precision"],
            )

    def begin(self, identity: dict[str, Any], limits: SearchOptions) -> None:
        """Write what is searched, and cut off a trial that a kill left half written."""
        saved = {
            "version": SEARCH_VERSION,
            "trials": limits.trials,
            "time_limit": limits.time_limit,
        }
        with whole_file(self.path / SEARCH, self.guard) as scratch:
            scratch.write_text(json.dumps(saved | identity, indent=1) + "\n")
        with self._appending(TRIALS) as file:
            file.truncate(sum(map(len, self._lines(TRIALS))) if self.read_trials(identity) else 0)

    def add(self, trial: Trial) -> None:
        self._append(TRIALS, [{"number": trial.number} | msgspec.to_builtins(trial)])

    def choose(self, config: str) -> None:
        """Write `best.toml`, which names its trial first. Another trial's run moves aside."""
        with self._writing(self.path):
            best = self.path / BEST
            before = best.read_text("utf-8") if best.is_file() else ""
            if self.has_checkpoint() and before.splitlines()[:1] != config.splitlines()[:1]:
                free = (self.path / f"earlier-{number}" for number in itertools.count(1))
                (aside := next(path for path in free if not path.exists())).mkdir()
                # The checkpoint goes last: with it here, a resumed search finishes the move.
                for name in (BEST, SUMMARY, MODEL, METRICS, EVENTS, REPORT, SHARDS, CHECKPOINT):
                    if (self.path / name).exists():
                        (self.path / name).rename(aside / name)
                log.info("The earlier winner is now in %s.", aside)
        with whole_file(best, self.guard) as scratch:
            scratch.write_text(config, "utf-8")


def _differences(then: dict[str, Any], now: dict[str, Any]) -> list[str]:
    was, given = (each["settings"] | {"precision": each["precision"]} for each in (then, now))
    found = [
        f"{flag(name)} was {was.get(name, 'not set')}, and is now {given.get(name, 'not set')}"
        for name in was | given
        if was.get(name) != given.get(name) and name != "threshold"
    ]
    if then["graph"] != now["graph"]:
        found.append("it searched on other data")
    found = found or ["it had another space"] * (then["families"] != now["families"])
    return found or ["it had another model"] * (then.get("network") != now.get("network"))
