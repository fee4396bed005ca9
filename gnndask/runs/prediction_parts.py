"""Predictions as a folder of Parquet parts, of which each worker writes its own."""

import secrets
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.kinds import TaskName
from gnndask.graph.shifts import unshifted
from gnndask.graph.store import staged
from gnndask.graph.texts import Texts
from gnndask.runs.predictions import (
    EMBEDDINGS,
    PREDICTIONS,
    Predictions,
    embedding_columns,
    refuse_overflow,
)
from gnndask.runtime.exchange import Exchange
from gnndask.runtime.single_pass import predict_partition
from gnndask.runtime.worker_state import WorkerState

PART_VALUES = 1 << 23

Written = dict[str, list[Path]] | InputError  # a worker's parts of each output, or why it has none


@dataclass(frozen=True)
class PartWriter:
    """Where a model's outputs go, and what makes columns of them."""

    folders: Mapping[str, Path]  # for "logits", and perhaps for "embeddings"
    class_names: Sequence[str]
    task: TaskName
    target_shifts: tuple[float, ...]
    thresholds: Mapping[str, float]
    members: int
    type_names: Sequence[str] = ()  # where each type has ids of its own

    def write(
        self,
        output: str,
        values: np.ndarray,
        rows: np.ndarray,
        types: np.ndarray,
        ids: np.ndarray | Texts,
    ) -> list[Path]:
        """Write some nodes' output, under names that no other attempt has."""
        if not (folder := self.folders[output]).is_dir():
            raise InputError(
                f"A worker cannot see {folder.parents[1]}. Parts need a folder that all share."
            )
        step, paths = max(1, PART_VALUES // values.shape[1]), []
        for start in range(0, len(rows), step):
            block, names = values[start : start + step], np.asarray(ids[start : start + step])
            columns = {"id": names, "row": rows[start : start + step].astype(np.int64)}
            if self.type_names:
                columns["type"] = np.array(self.type_names, object)[types[start : start + step]]
            paths.append(folder / f"{secrets.token_hex(8)}.parquet")
            if output == "embeddings":
                by_member = block.reshape(len(block), self.members, -1)
                EMBEDDINGS.write(paths[-1], columns | embedding_columns(by_member))
            else:
                refuse_overflow(block, names)
                logits = unshifted(block, self.target_shifts)
                found = Predictions(
                    names, self.class_names, logits, None, self.task, self.thresholds
                )
                PREDICTIONS.write(paths[-1], columns | found)
        return paths


def write_partition(
    worker: WorkerState,
    exchange: Exchange,
    weights: np.ndarray,
    writer: PartWriter,
    rows: np.ndarray,
    types: np.ndarray,
    *ids: np.ndarray,
) -> Written:
    """Predict and write this worker's nodes, whose `ids` are integers or the arrays of `Texts`."""
    outputs = predict_partition(worker, exchange, weights)
    names = ids[0] if len(ids) == 1 else Texts(*ids)
    try:
        return {
            name: writer.write(name, values, rows, types, names) for name, values in outputs.items()
        }
    except InputError as error:  # no other worker would do better, so it is no failure of this one
        return error


@contextmanager
def whole_folder(path: Path, parts: list[Path]) -> Iterator[Path]:
    """Gives a folder to write parts in. Those then listed in `parts` become the folder `path`."""
    try:
        with staged(path.resolve()) as folder, tempfile.TemporaryDirectory(dir=folder) as attempts:
            yield Path(attempts)
            for number, part in enumerate(parts):
                part.rename(folder / f"part-{number:05}.parquet")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None
