"""A run's folder: its metrics, events, summary, model and checkpoint."""

import fcntl
import itertools
import json
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from gnndask.errors import InputError, TrainingError
from gnndask.runs.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from gnndask.runs.checkpoint_shards import SHARDS
from gnndask.runs.files import PARTIAL, refusing_damage, whole_file
from gnndask.runs.model_file import TrainedModel, read_model, write_model
from gnndask.runtime.records import Record

RUN_VERSION = 1
METRICS, SUMMARY, MODEL = "metrics.jsonl", "summary.json", "model.safetensors"
EVENTS, CHECKPOINT, LOCK = "events.jsonl", "checkpoint.safetensors", ".lock"
SEARCH = "search.json"  # of `tune`, whose winner is trained beside it

Event = dict[str, Any]

log = logging.getLogger(__name__)


class FolderLost(TrainingError):
    """The run's path no longer leads to the folder that it locked."""


class RunFolder:
    """Reads and writes a run's files. To write, call `claim` first and `close` last."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock: int | None = None

    def check_free(self, resume: bool = False) -> None:
        """Raise unless a run can be written here. A missing or empty folder is free.

        For `resume`, so is one with a checkpoint or a search, or with what a try left before its
        first checkpoint.
        """
        path = self.path
        try:
            resumable = self.has_checkpoint() or self.has_search()
            taken = os.path.lexists(path) and not (path.is_dir() and self._is_blank(resume))
            nearest = next(at for at in (path, *path.absolute().parents) if at.exists())
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot create the run {path}: {_reason(error)}.") from None
        if taken and not (resume and resumable):
            has = " with no checkpoint to resume from" if resume else ""
            other = ", or add --resume to go on with it" if resumable else ""
            raise InputError(
                f"{path} already exists{has}, and a run is never overwritten. "
                f"Choose another --out{other}."
            )
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise InputError(
                f"Cannot create the run {path}: {nearest} is not a folder that you may write to."
            )

    def has_checkpoint(self) -> bool:
        return (self.path / CHECKPOINT).is_file()

    def has_search(self) -> bool:
        return (self.path / SEARCH).is_file()

    def claim(self, resume: bool = False) -> None:
        """Makes the folder if need be, and takes a lock that ends with this process."""
        if self._lock is not None:
            return
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(self.path / LOCK, os.O_RDWR | os.O_CREAT, 0o666)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot create the run {self.path}: {_reason(error)}.") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"Another run is writing to {self.path}. Stop it, or choose another --out."
            ) from None
        except OSError as error:  # some cluster file systems are mounted without locks
            log.warning(
                "Cannot lock %s: %s. Do not start a second run in it.", self.path, _reason(error)
            )
        self.check_free(resume)  # another run may have come and gone since the first check

    def close(self) -> None:
        if self._lock is not None:
            with suppress(OSError):
                fcntl.flock(self._lock, fcntl.LOCK_UN)  # a forked child may share the descriptor
            os.close(self._lock)
            self._lock = None

    def guard(self) -> None:
        """Raise unless the path still leads to the folder that was claimed."""
        lock = self._lock
        try:
            held = lock is not None and os.path.samestat(os.fstat(lock), (self.path / LOCK).stat())
        except (FileNotFoundError, NotADirectoryError):
            held = False
        except OSError as error:
            raise TrainingError(f"Cannot reach {self.path}: {_reason(error)}.") from None
        if not held:
            raise FolderLost(
                f"{self.path} was moved or removed while this run was writing to it, so the run "
                "has stopped. If it was moved, give its new name as --out, with --resume."
            )

    def truncate(self, epochs: int) -> None:
        """Truncate the metrics to `epochs` lines, and remove half-written events and files."""
        for name, lines in ((METRICS, epochs), (EVENTS, None)):
            with self._appending(name) as file:
                size = sum(map(len, itertools.islice(self._lines(name), lines)))
                self.guard()
                os.truncate(file.fileno(), size)
        with self._writing(self.path):
            names = (CHECKPOINT, MODEL, SUMMARY)
            partials = [path for name in names for path in self.path.glob(f"{PARTIAL}*-{name}")]
            self.guard()
            for partial in partials:
                partial.unlink()

    def append(self, records: Iterable[Record]) -> None:
        self._append(METRICS, records)

    def note(self, event: Event) -> None:
        self._append(EVENTS, [event])

    def save(self, checkpoint: Checkpoint, model: TrainedModel, summary: dict[str, Any]) -> None:
        """Write the checkpoint, model and summary, in an order that a kill leaves resumable."""
        with self._appending(METRICS) as file:
            os.fsync(file.fileno())
        try:
            write_checkpoint(checkpoint, self.path / CHECKPOINT, self.guard)
            self.save_result(model, summary)
        except InputError as error:  # the path was good when the run began
            raise TrainingError(*error.args) from None

    def save_result(self, model: TrainedModel, summary: dict[str, Any]) -> None:
        write_model(model, self.path / MODEL, self.guard)
        with whole_file(self.path / SUMMARY, self.guard) as scratch:
            scratch.write_text(json.dumps(summary, indent=1) + "\n")

    def read_history(self, summary: dict[str, Any]) -> list[Record]:
        """Every epoch's record. A live or killed run may have more than its summary counts."""
        history = list(self.read_metrics())
        self._check_length(len(history), summary.get("epochs"))
        return history

    def read_model(self) -> TrainedModel:
        return read_model(self.path / MODEL)

    def read_summary(self) -> dict[str, Any]:
        if not self.path.exists():
            raise InputError(f"{self.path} is not a run folder: it does not exist.")
        if not (self.path / SUMMARY).is_file():
            if self.has_search():
                raise InputError(
                    f"{self.path} is a search that has no winner yet. Its trials are in "
                    "report.html, and gnndask tune --resume goes on with it."
                )
            started = (self.path / METRICS).is_file()
            problem = "has saved nothing yet" if started else "is not a run folder"
            raise InputError(f"{self.path} {problem}: it has no {SUMMARY}.")
        with self.reading():
            summary = json.loads((self.path / SUMMARY).read_bytes())
            version = summary["version"]
        if version != RUN_VERSION:
            raise InputError(
                f"{self.path} is a run of version {version}, and this release reads version "
                f"{RUN_VERSION}. Upgrade gnndask."
            )
        return summary

    def read_metrics(self, epochs: int | None = None) -> Iterator[Record]:
        """All whole lines, or exactly the first `epochs`. A power cut may garble later ones."""
        count = 0
        with self.reading():
            for count, line in enumerate(itertools.islice(self._lines(METRICS), epochs), 1):
                record = json.loads(line)
                if record["epoch"] != count:
                    raise ValueError(f"line {count} of {METRICS} is not that of epoch {count}")
                yield record
        self._check_length(count, epochs)

    def read_events(self) -> list[Event]:
        """The run's events. Nothing depends on them, so damaged lines are skipped."""
        events = []
        with self.reading():
            for line in self._lines(EVENTS):
                with suppress(ValueError):
                    events.append(json.loads(line))
        return [event for event in events if isinstance(event, dict)]

    def read_checkpoint(self, weights: bool = True) -> Checkpoint:
        return read_checkpoint(self.path / CHECKPOINT, weights)

    def _is_blank(self, resume: bool) -> bool:
        def is_leftover(path: Path) -> bool:
            if path.name == METRICS:
                return not path.stat().st_size
            return path.name in (EVENTS, SHARDS) or path.name.startswith(PARTIAL)

        return all(at.name == LOCK or (resume and is_leftover(at)) for at in self.path.iterdir())

    def _check_length(self, lines: int, epochs: object) -> None:
        if isinstance(epochs, int) and lines < epochs:
            raise InputError(
                f"The run {self.path} is damaged: {METRICS} has {lines:,} of its {epochs:,} epochs."
            )

    def _lines(self, name: str) -> Iterator[bytes]:
        """A file's lines, without a last one that is half written."""
        with suppress(FileNotFoundError), (self.path / name).open("rb") as file:
            yield from itertools.takewhile(lambda line: line.endswith(b"\n"), file)

    def _append(self, name: str, entries: Iterable[dict[str, Any]]) -> None:
        """Append all the entries as JSON lines or none, so that a full disk leaves no half line."""
        lines = "".join(json.dumps(each) + "\n" for each in entries).encode()
        with self._appending(name) as file:
            size = file.seek(0, os.SEEK_END)
            try:
                while lines:
                    lines = lines[file.write(lines) :]
            except OSError:
                os.truncate(file.fileno(), size)
                raise

    @contextmanager
    def _appending(self, name: str) -> Iterator[IO[bytes]]:
        """A file of the claimed folder, unbuffered. Once it is open, the path may lead anywhere."""
        self.guard()
        with self._writing(self.path / name), (self.path / name).open("ab", buffering=0) as file:
            self.guard()
            yield file

    @contextmanager
    def _writing(self, path: Path) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.guard()
            raise TrainingError(f"Cannot write {path}: {_reason(error)}.") from None

    def reading(self) -> AbstractContextManager[None]:
        return refusing_damage(f"The run {self.path} is damaged")


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
