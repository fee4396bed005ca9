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
        if os.path.lexists(self.path) and not (self.path.is_dir() and not any(self.path.iterdir())):
            raise InputError(
                f"{self.path} already exists, and a run is never overwritten. Choose another --out."
            )

    def create(self) -> None:
        self.check_free()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            (self.path / METRICS).touch(exist_ok=False)  # of two runs that race, one fails here
        except OSError as error:
            raise InputError(f"Cannot create the run {self.path}: {error.strerror}.") from None

    def append(self, records: Iterable[Record]) -> None:
        try:
            with (self.path / METRICS).open("a") as file:
                file.writelines(json.dumps(record) + "\n" for record in records)
        except OSError as error:
            raise TrainingError(f"Cannot write {self.path / METRICS}: {error.strerror}.") from None

    def finish(self, model: TrainedModel, summary: dict[str, Any]) -> None:
        write_model(model, self.path / MODEL)
        with whole_file(self.path / SUMMARY) as scratch:  # last: it marks the run as ended
            scratch.write_text(json.dumps(summary, indent=1) + "\n")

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
