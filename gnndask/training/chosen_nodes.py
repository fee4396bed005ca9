"""The nodes that a user names, and the part of the graph that a model needs for them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import Graph
from gnndask.graph.neighbourhood import hops_to, subgraph
from gnndask.graph.node_ids import id_types
from gnndask.graph.reach import LARGEST_SUBSET
from gnndask.nn import ops
from gnndask.nn.network import Network
from gnndask.nn.value import Value, in_order
from gnndask.runs.model_file import TrainedModel
from gnndask.training.learned_rows import on_graph


class Neighbourhood(NamedTuple):
    """A graph on which a model gives some nodes the outputs that it does on the whole."""

    graph: Graph
    model: TrainedModel  # with any learned rows for its nodes
    chosen: np.ndarray  # their numbers in it
    reached: np.ndarray  # the numbers of all that reach them, in ascending order
    hops: np.ndarray  # from each of those

    @classmethod
    def of(cls, graph: Graph, model: TrainedModel, nodes: np.ndarray) -> "Neighbourhood":
        depth = _depth(model.network)
        reached, hops = hops_to(graph, nodes, depth)
        # Workers read a whole graph from its store, which beats being sent nearly all of it.
        if len(reached) > LARGEST_SUBSET * graph.nodes:
            return cls(graph, on_graph(model, graph), nodes, reached, hops)
        part, model = subgraph(graph, reached, hops == depth), on_graph(model, graph, reached)
        return cls(part, model, np.searchsorted(reached, nodes), np.arange(len(reached)), hops)


def find_nodes(graph: Graph, ids: Sequence[Any]) -> np.ndarray:
    """The node numbers of the user's ids. They are matched as text, so 7 and "7" are the same.

    Where each type has ids of its own, `user:7` or `("user", 7)` says which is meant.
    """
    texts = [":".join(map(str, each)) if isinstance(each, tuple) else str(each) for each in ids]
    known = np.arange(graph.nodes) if graph.ids is None else np.asarray(graph.ids)
    nodes = np.empty(graph.nodes, np.int64)
    nodes[np.asarray(graph.input_rows)] = np.arange(graph.nodes)
    types = id_types(graph, nodes)

    def name(row: int) -> str:
        return str(known[row]) if types is None else f"{types[row]}:{known[row]}"

    whole = [re.sub(r"(?<=\d)\.0+$", "", text) for text in texts]  # as pandas writes 7 among gaps
    bare = [] if types is None else [text.partition(":")[2] for text in texts + whole]
    rows_by_id, rows_by_name = defaultdict(list), {}
    for row in _rows_with(known, texts + whole + bare):
        rows_by_id[str(known[row])].append(row)
        rows_by_name[name(row)] = [row]
    found = [
        rows_by_name.get(text) or rows_by_id[text] or rows_by_name.get(other) or rows_by_id[other]
        for text, other in zip(texts, whole, strict=True)
    ]
    for text, rows in zip(texts, found, strict=True):
        if not rows:
            examples = ", ".join(repr(name(row)) for row in range(min(3, graph.nodes)))
            raise InputError(f"The graph has no node {text!r}. Its first ids are {examples}.")
        if len(rows) > 1:
            choices = " or ".join(repr(name(row)) for row in rows)
            raise InputError(f"Several types of node have the id {text!r}. Write {choices}.")
    return nodes[[row for (row,) in found]]


def _rows_with(known: np.ndarray, texts: Sequence[str]) -> np.ndarray:
    """The rows whose id is among the texts."""
    if known.dtype.kind in "iu":
        wanted = [
            int(text) for text in texts if text.removeprefix("-").isdecimal() and len(text) < 21
        ]
        limits = np.iinfo(known.dtype)
        inside = np.array(
            [each for each in wanted if limits.min <= each <= limits.max], known.dtype
        )
        return np.flatnonzero(np.isin(known, inside))
    # NumPy would compare each text with every id.
    return np.flatnonzero(np.fromiter(map(set(texts).__contains__, known), bool, len(known)))


def _depth(network: Network) -> int:
    """The most edges that a message crosses on its way to the logits, or whose count matters."""
    depths: dict[Value, int] = {}
    one_more = False  # a subgraph's boundary keeps only the degrees of plain GCN
    for value in in_order([network.logits]):
        crossed = value.op.through_edges
        behind = (depths[source] + (at < crossed) for at, source in enumerate(value.inputs))
        depths[value] = max(behind, default=0)
        if isinstance(op := value.op, ops.Aggregate) and op.kind not in ("sum", "mean"):
            one_more |= op.view != ops.Aggregate("gcn").view
    return depths[network.logits] + one_more
