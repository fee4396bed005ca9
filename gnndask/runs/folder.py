"""A run's folder: `metrics.jsonl`, `summary.json` and `model.safetensors`."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gnndask.errors import InputError, TrainingError
from gnndask.runs.files import whole_file
from gnndask.runs.model_file import TrainedModel, read_model, write_model
from gnndask.runtime.records import Record

RUN_VERSION = 1
METRICS, SUMMARY, MODEL = "metrics.jsonl", "summary.json", "model.safetensors"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def check_free(self) -> None:
        """Before the data is loaded, which may take long. An empty folder is free."""
        path = self.path
        try:
            taken = os.path.lexists(path) and not (path.is_dir() and not any(path.iterdir()))
            nearest = next(at for at in (path, *path.absolute().parents) if at.exists())
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot create the run {path}: {_reason(error)}.") from None
        if taken:
            raise InputError(
                f"{path} already exists, and a run is never overwritten. Choose another --out."
            )
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise InputError(
                f"Cannot create the run {path}: {nearest} is not a folder that you may write to."
            )

    def create(self) -> None:
        self.check_free()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            (self.path / METRICS).touch(exist_ok=False)  # of two runs that race, one fails here
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot create the run {self.path}: {_reason(error)}.") from None

    def append(self, records: Iterable[Record]) -> None:
        """All of the lines or none, so that a full disk leaves no half of one."""
        path, lines = self.path / METRICS, "".join(json.dumps(each) + "\n" for each in records)
        try:
            size = path.stat().st_size
            try:
                with path.open("a") as file:
                    file.write(lines)
            except OSError:
                os.truncate(path, size)
                raise
        except OSError as error:
            raise TrainingError(f"Cannot write {path}: {_reason(error)}.") from None

    def finish(self, model: TrainedModel, summary: dict[str, Any]) -> None:
        try:
            write_model(model, self.path / MODEL)
            with whole_file(self.path / SUMMARY) as scratch:  # last: it marks the run as ended
                scratch.write_text(json.dumps(summary, indent=1) + "\n")
        except InputError as error:  # the path was good when the run began
            raise TrainingError(*error.args) from None

    def read(self) -> tuple[TrainedModel, dict[str, Any], list[Record]]:
        if not (self.path / SUMMARY).is_file():
            started = (self.path / METRICS).is_file()
            problem = "has not ended" if started else "is not a run folder"
            raise InputError(f"{self.path} {problem}: it has no {SUMMARY}.")
        try:
            summary = json.loads((self.path / SUMMARY).read_bytes())
            version = summary["version"]
            history = [json.loads(line) for line in (self.path / METRICS).read_bytes().splitlines()]
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise InputError(f"The run {self.path} is damaged: {error}.") from None
        if version != RUN_VERSION:
            raise InputError(
                f"{self.path} is a run of version {version}, and this release reads version "
                f"{RUN_VERSION}. Upgrade gnndask."
            )
        return read_model(self.path / MODEL), summary, history


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
