"""What a model of links answers, in the user's own ids."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from gnndask.errors import InputError
from gnndask.runs.output_tables import OutputTable
from gnndask.runs.predictions import EMBEDDINGS, embedding_columns

RECOMMENDATIONS = OutputTable("recommendations", "source,rank,target,score", ())
PAIR_SCORES = OutputTable("scores of pairs", "source,target,score(,prediction(,p_)*)?", ("p_",))


class Recommendations(dict[str, np.ndarray]):
    """The columns `source`, `rank`, `target` and `score`, as `pd.DataFrame` takes them."""

    def write(self, path: str | Path) -> None:
        """Write them as .csv or .parquet. Only earlier recommendations are ever replaced."""
        RECOMMENDATIONS.write(Path(path), self)


class PairScores(dict[str, np.ndarray]):
    """The columns `source`, `target` and `score`, as `pd.DataFrame` takes them.

    For labels on edges, `prediction` and each class's probability follow, as for nodes.

    Attributes:
        nodes: the columns `id`, and `type` if nodes have one, in the order of the input.
        embeddings: float32 [nodes, dimensions], or None unless they were asked for.
    """

    def __init__(
        self,
        columns: Mapping[str, np.ndarray],
        nodes: Mapping[str, np.ndarray],
        embeddings: np.ndarray | None,
    ) -> None:
        super().__init__(columns)
        self.nodes, self.embeddings = dict(nodes), embeddings

    def write(self, path: str | Path) -> None:
        """Write them as .csv or .parquet. Only earlier scores of pairs are ever replaced."""
        PAIR_SCORES.write(Path(path), self)

    def write_embeddings(self, path: str | Path) -> None:
        """Write `id`, any `type`, and `embedding_0`, …, likewise."""
        if self.embeddings is None:
            raise InputError("There are no embeddings here. Call predict(embeddings=True).")
        EMBEDDINGS.write(Path(path), self.nodes | embedding_columns(self.embeddings[:, None]))
