"""What a decoder does, and the lists through which it sums the gradients of pairs into rows."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from gnndask.backends.protocol import Array
from gnndask.graph.graph import Adjacency
from gnndask.graph.links import pair_keys
from gnndask.plan.layout import slab_shape
from gnndask.runtime.workspace import Workspace

Work = Callable[[], None]  # launches that a backend can record


class Examples(NamedTuple):
    """The links of one step on one worker, in the order of their sources."""

    pairs: np.ndarray  # [links, 1 + negatives, 2]: rows of the table, the link's own first
    losses: Array  # [links, 1], to be filled
    scale: float  # of the gradient of a link's loss
    # Given some links' rows of scores, and which they are: fills their losses, as `pair_loss` does.
    compare: Callable[[Array, slice], None]


class Decoder(Protocol):
    """Scores pairs of the rows of an `AllRows`."""

    def scoring(self, pairs: np.ndarray, out: Array) -> Work:
        """The work that writes each pair's score."""

    def training(self, examples: Examples, gradient: Array) -> Work:
        """The work that writes the losses, the table's gradient, and that of any parameters."""


def lists_of(entries: np.ndarray, rows: int) -> tuple[Adjacency, np.ndarray]:
    """From pairs of a row and what is summed into it: the lists, and each item's entry."""
    order = np.argsort(pair_keys(entries), kind="stable")
    offsets = np.append(0, np.bincount(entries[:, 0], minlength=rows).cumsum())
    return Adjacency(offsets, entries[order, 1].astype(np.int32), None), order


def new_slabs(space: Workspace, rows: int, width: int) -> Array:
    slabs, slab_width = slab_shape(space.plan.request.device, width)
    return space.zeros((slabs, rows, slab_width))
