"""A run's figures as TensorBoard's events."""

import struct
import time
from collections import deque
from collections.abc import Sequence
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path
from typing import Any

from gnndask.errors import InputError
from gnndask.graph.graph import SPLITS
from gnndask.runs.files import Guard, unguarded
from gnndask.runs.report.scores import score_keys
from gnndask.runtime.records import Record

TENSORBOARD = "tensorboard"
PREFIX = "events.out.tfevents."


def check_installed() -> None:
    if not find_spec("tensorboardX"):
        raise InputError(
            "--tensorboard needs tensorboardX. In gnndask's folder, pip install '.[tensorboard]'."
        )


class EventFile:
    """A run's event file. It replaces earlier ones, whose epochs a resumed run may repeat."""

    def __init__(self, run: Path, guard: Guard = unguarded) -> None:
        self._guard = guard
        self._path = run / TENSORBOARD / f"{PREFIX}{time.time():.6f}.gnndask"
        self._waiting: deque[dict[str, Any]] = deque()  # the fields of each Event

    def add(self, records: Sequence[Record]) -> None:
        """Queue epochs that have just ended. Their times are counted back from now."""
        ends = list(accumulate(each["train_seconds"] + each["eval_seconds"] for each in records))
        now = time.time()
        for record, end in zip(records, ends, strict=True):
            values = [{"tag": tag, "simple_value": each} for tag, each in _scalars(record).items()]
            when = {"wall_time": now - ends[-1] + end, "step": record["epoch"]}
            self._waiting.append(when | {"summary": {"value": values}})

    def write(self) -> None:
        """Append the queued epochs to the file. Another thread may add more meanwhile."""
        # Its own writers cannot append, or have a thread that a full disk kills and all wait for.
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.record_writer import masked_crc32c

        events = [Event(**self._waiting.popleft()) for _ in range(len(self._waiting))]
        self._guard()
        if not self._path.exists():
            self._path.parent.mkdir(exist_ok=True)
            earlier = list(self._path.parent.glob(f"{PREFIX}*.gnndask"))
            self._guard()
            for path in earlier:
                path.unlink()
            events.insert(0, Event(wall_time=time.time(), file_version="brain.Event:2"))
        with self._path.open("ab") as file:
            self._guard()
            for event in events:
                data = event.SerializeToString()
                for part in (struct.pack("<Q", len(data)), data):
                    file.write(part + struct.pack("<I", masked_crc32c(part)))


def _scalars(record: Record) -> dict[str, float]:
    scalars = {
        "loss/training_pass": record["loss"],
        "seconds/train": record["train_seconds"],
        "seconds/eval": record["eval_seconds"],
    }
    for split in SPLITS:
        scores = record.get(split, {})
        scalars |= {f"{key}/{split}": scores[key] for key in score_keys(scores)}
    for key in ("compute_seconds", "wait_seconds", "halo_bytes", "memory_bytes"):
        if values := [each[key] for each in record["partitions"] if key in each]:
            scalars[f"partitions/most_{key}"] = max(values)
    return scalars
