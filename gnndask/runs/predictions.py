"""A model's predictions for a graph, in the user's own ids, class names and row order."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gnndask.errors import InputError
from gnndask.runs.output_tables import OutputTable

PREDICTIONS = OutputTable("predictions", ("id", "prediction"), "p_")
EMBEDDINGS = OutputTable("embeddings", ("id",), "embedding_")


class Predictions(dict[str, np.ndarray]):
    """The columns `id`, `prediction` and `p_CLASS`, as `pd.DataFrame` and `pa.table` take them.

    Attributes:
        classes: the class of each column of `probabilities`.
        probabilities: float64 [nodes, classes].
        embeddings: float32 [nodes, width], or None unless they were asked for.
    """

    def __init__(
        self,
        ids: np.ndarray,
        class_names: Sequence[str],
        logits: np.ndarray,
        embeddings: np.ndarray | None,
    ) -> None:
        self.classes = _class_values(class_names)
        self.probabilities = _softmax(logits)
        self.embeddings = embeddings
        self._ids = ids
        super().__init__(id=ids, prediction=self.classes[logits.argmax(axis=1)])
        self.update(PREDICTIONS.matrix_columns(class_names, self.probabilities))

    def write(self, path: str | Path) -> None:
        """Write the columns as .csv or .parquet. Only earlier predictions are ever replaced."""
        PREDICTIONS.write(Path(path), self)

    def write_embeddings(self, path: str | Path) -> None:
        """Write `id`, `embedding_0`, `embedding_1`, … in the same manner."""
        if self.embeddings is None:
            raise InputError("There are no embeddings here. Call predict(embeddings=True).")
        numbers = map(str, range(self.embeddings.shape[1]))
        columns = EMBEDDINGS.matrix_columns(numbers, self.embeddings)
        EMBEDDINGS.write(Path(path), {"id": self._ids} | columns)

    def __repr__(self) -> str:
        return f"<Predictions for {len(self._ids):,} nodes, with the columns {list(self)}>"


def _class_values(names: Sequence[str]) -> np.ndarray:
    """Integers where that loses nothing: 7 is one, and 007 is not."""
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in names):
        return np.array([int(name) for name in names], np.int64)
    return np.array(names, object)


def _softmax(logits: np.ndarray) -> np.ndarray:
    """In float64, since float32 rounds confident nodes to 1 and so loses their ranking."""
    probabilities = logits.astype(np.float64)
    probabilities -= logits.max(axis=1, keepdims=True)
    np.exp(probabilities, out=probabilities)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    return probabilities
