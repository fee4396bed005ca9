"""A model's predictions for a graph, in the user's own ids, class names and row order."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.kinds import TaskName
from gnndask.graph.raw import counted
from gnndask.graph.rows import row_blocks
from gnndask.nn.tasks import TASKS, Task
from gnndask.runs.output_tables import OutputTable, matrix_columns

_HEADER = "id(,type)?(,prediction(,p_){}|(,prediction_)+)(,uncertainty(,std_)+)?"
_PREFIXES = ("p_", "prediction_", "std_")
PREDICTIONS = OutputTable("predictions", _HEADER.format("*"), _PREFIXES)
# Many a tool writes just `id,prediction`, so only a model whose own output that is replaces it.
PROBABILITIES = OutputTable("predictions", _HEADER.format("+"), _PREFIXES)
EMBEDDINGS = OutputTable("embeddings", r"id(,type)?(,embedding_)+", ("embedding_",))


class Predictions(dict[str, np.ndarray]):
    """The columns that docs/predict.md lists, as `pd.DataFrame` and `pa.table` take them.

    An *output* is the probability of a class or a label, or the value of a target.

    Attributes:
        task: "classes", "multi-label" or "regression".
        classes: the class, label or target of each output.
        members: how many models the ensemble has; 1 for a single model.
        mean: [nodes, outputs], over the members; also named `probabilities`, where it is those.
        std: float32 [nodes, outputs], the members' standard deviation; None for a single model.
        embeddings: float32 [nodes, members · width], or None unless they were asked for.
    """

    def __init__(
        self,
        ids: np.ndarray,
        class_names: Sequence[str],
        logits: np.ndarray,
        embeddings: np.ndarray | None,
        task: TaskName = "classes",
        thresholds: Mapping[str, float] | None = None,
        types: np.ndarray | None = None,
    ) -> None:
        """`logits` and `embeddings` hold the members side by side. `types` are names."""
        self.task, self._task, self.classes = task, TASKS[task], _class_values(class_names)
        self.members = logits.shape[1] // len(class_names)
        self.embeddings = embeddings
        self._ids = ids
        self._logits = logits.reshape(len(logits), self.members, len(class_names))
        self.mean, self.std = _mean_and_spread(self._logits, self._task)

        self._naming = {"id": ids} | ({} if types is None else {"type": types})
        super().__init__(self._naming)
        if not self._task.continuous:
            decided = decisions(self.mean, self._task, class_names, thresholds)
            exclusive = self._task.exclusive
            self["prediction"] = (
                self.classes[decided] if exclusive else _listings(decided, class_names)
            )
            self.update(matrix_columns("p_", class_names, self.mean))
        elif len(class_names) == 1:
            self["prediction"] = self.mean[:, 0]
        else:
            self.update(matrix_columns("prediction_", class_names, self.mean))
        if self.std is not None:
            self["uncertainty"] = np.hypot.reduce(self.std, axis=1)
            self.update(matrix_columns("std_", class_names, self.std))

    @property
    def probabilities(self) -> np.ndarray:
        """float64 [nodes, classes or labels]."""
        if self._task.continuous:
            raise AttributeError("Regression gives no probabilities; its values are in `mean`.")
        return self.mean

    @property
    def member_outputs(self) -> np.ndarray:
        """[nodes, members, outputs]: each member's own. Probabilities are computed on each use."""
        return self._logits if self._task.continuous else _outputs(self._logits, self._task)

    @property
    def member_embeddings(self) -> np.ndarray:
        """float32 [nodes, members, width]."""
        if self.embeddings is None:
            raise InputError("There are no embeddings here. Call predict(embeddings=True).")
        return self.embeddings.reshape(len(self._ids), self.members, -1)

    def write(self, path: str | Path) -> None:
        """Write the columns as .csv or .parquet. Only earlier predictions are ever replaced."""
        table = PREDICTIONS if self._task.continuous else PROBABILITIES
        table.write(Path(path), self)

    def write_embeddings(self, path: str | Path) -> None:
        """Write `id`, `embedding_0`, …, or an ensemble's `embedding_MEMBER_0`, …, likewise."""
        EMBEDDINGS.write(Path(path), self._naming | embedding_columns(self.member_embeddings))

    def __repr__(self) -> str:
        return f"<Predictions for {len(self._ids):,} nodes, with the columns {list(self)}>"


def decisions(
    probabilities: np.ndarray,
    task: Task,
    names: Sequence[str],
    thresholds: Mapping[str, float] | None,
) -> np.ndarray:
    """Each node's class, or whether it has each label. `thresholds` are as in a model's file."""
    if not thresholds:
        return probabilities.argmax(axis=1) if task.exclusive else probabilities > 0.5
    if not task.exclusive:
        return probabilities >= [thresholds[name] for name in names]
    ((name, threshold),) = thresholds.items()
    positive = names.index(name)
    return np.where(probabilities[:, positive] >= threshold, positive, 1 - positive)


def embedding_columns(embeddings: np.ndarray) -> dict[str, np.ndarray]:
    """The named columns of embeddings of the shape [nodes, members, width]."""
    columns: dict[str, np.ndarray] = {}
    for member, matrix in enumerate(embeddings.swapaxes(0, 1)):
        prefix = "embedding_" if embeddings.shape[1] == 1 else f"embedding_{member}_"
        columns |= matrix_columns(prefix, map(str, range(matrix.shape[1])), matrix)
    return columns


def refuse_overflow(logits: np.ndarray, ids: np.ndarray) -> None:
    if len(rows := np.flatnonzero(~np.isfinite(logits).all(axis=1))):
        raise InputError(
            f"The model's output is NaN or infinite for node {str(ids[rows[0]])!r} "
            f"({counted(len(rows), 'such node')}). Are the features far larger than in training?"
        )


def _class_values(names: Sequence[str]) -> np.ndarray:
    """The class names, as integers where that loses nothing: 7 is one, and 007 is not."""
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in names):
        return np.array([int(name) for name in names], np.int64)
    return np.array(names, object)


def _outputs(logits: np.ndarray, task: Task) -> np.ndarray:
    """Probabilities or values, in float64: float32 would round confident nodes to a tie at 1."""
    return task.outputs(logits.astype(np.float64))


def _mean_and_spread(logits: np.ndarray, task: Task) -> tuple[np.ndarray, np.ndarray | None]:
    """The members' mean and standard deviation, by blocks of rows to bound the memory."""
    nodes, members, outputs = logits.shape
    mean = np.empty((nodes, outputs), logits.dtype if task.continuous else np.float64)
    std = np.empty((nodes, outputs), np.float32) if members > 1 else None
    for rows in row_blocks(logits.shape):
        block = _outputs(logits[rows], task)
        mean[rows] = block.mean(axis=1)
        if std is not None:
            std[rows] = block.std(axis=1)
    return mean, std


def _listings(marks: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Each row's labels as `x;y`. Rows with the same labels share one string."""
    packed = np.packbits(marks, axis=1)
    keys = packed.view(f"V{packed.shape[1]}")[:, 0]
    _, firsts, codes = np.unique(keys, return_index=True, return_inverse=True)
    labels = np.array(names, object)
    return np.array([";".join(labels[marks[row]]) for row in firsts], object)[codes]
