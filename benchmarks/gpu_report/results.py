"""The results of all parts so far, kept as JSON and as Markdown after every measurement."""

import json
import threading
from collections import defaultdict
from typing import Any, NamedTuple

from gnndask import InputError

VERSION = 1


class Result(NamedTuple):
    status: str  # ok, failed or skipped
    value: Any  # or the reason that there is none
    setup: str  # the commit, GPU and versions


class Results:
    def __init__(self, folder, setup, parts):
        self._setup, self._parts, self._lock = setup, parts, threading.Lock()
        self._file, self.report = folder / "results.json", folder / "report.md"
        self.log = folder / "log.txt"
        self._results = {name: {} for name in parts}
        self._recorded = {}
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if self._file.exists():
                stored = json.loads(self._file.read_text())
                if stored["version"] != VERSION:
                    raise ValueError(f"its version is {stored['version']}")
                for part, results in stored["parts"].items():
                    self._results[part] = {name: Result(**each) for name, each in results.items()}
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"Cannot add to {self._file} ({error}). Name another --out.") from None

    @property
    def failures(self):
        """Of this run of the command alone."""
        return [name for name, status in self._recorded.items() if status == "failed"]

    def record(self, part, name, status, value):
        with self._lock:
            self._results[part][name] = Result(status, value, self._setup)
            self._recorded[f"{part}/{name}"] = status
            parts = {
                part: {name: each._asdict() for name, each in results.items()}
                for part, results in self._results.items()
            }
            partial = self._file.with_suffix(".partial")
            partial.write_text(json.dumps({"version": VERSION, "parts": parts}, indent=1))
            partial.replace(self._file)
            self.report.write_text(self.markdown(self._parts))

    def markdown(self, parts):
        """A setup stands at the top if all results share it, and otherwise with its results."""
        setups = {each.setup for part in parts for each in self._results[part].values()}
        blocks = ["# GPU report", *(setups if len(setups) == 1 else ())]
        for part in parts:
            results = self._results[part]
            blocks += [f"## {self._parts[part].title}", *([] if results else ["Not run."])]
            for setup in dict.fromkeys(each.setup for each in results.values()):
                own = {name: each for name, each in results.items() if each.setup == setup}
                blocks += [*([setup] if len(setups) > 1 else []), self._parts[part].table(own)]
                blocks += _reasons(own)
        return "\n\n".join(filter(None, blocks)) + "\n"


def _reasons(results):
    """A paragraph for each reason that results failed or were skipped."""
    names = defaultdict(list)
    for name, (status, reason, _) in results.items():
        if status != "ok":
            names[status, reason].append(name)
    return [f"**{'; '.join(each)} {status}:** {reason}" for (status, reason), each in names.items()]
