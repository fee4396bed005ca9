"""What a model has to know of a graph. It imports no NumPy, so that `--help` is instant."""

from dataclasses import dataclass
from typing import Literal

# One class for each node, any number of labels for each, or numbers.
TaskName = Literal["classes", "multi-label", "regression"]
# What an undirected edge weighs, of the weights of its two directions.
BothWays = Literal["max", "sum"]
# What becomes of an empty cell among a table's numbers.
Missing = Literal["median", "refuse"]
MAX_CATEGORIES = 1000  # of a column's values get a feature each, by default


@dataclass(frozen=True)
class NodeType:
    """A type of node, and the feature columns that it uses."""

    name: str
    columns: tuple[int, ...]  # its features, in ascending order; its other columns are zero
