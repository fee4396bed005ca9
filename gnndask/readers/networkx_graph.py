"""NetworkX graphs, and the GraphML and GEXF files that it reads, as two tables."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np

from gnndask.errors import InputError
from gnndask.readers.tables.typed_table import Columns

FORMATS = {"graphml": "GraphML", "gexf": "GEXF"}


def read_network(path: Path, form: str) -> tuple[Columns, Columns]:
    """The edge and node tables of a file, whose `form` is one of FORMATS."""
    import networkx

    try:
        graph = networkx.read_gexf(path) if form == "gexf" else networkx.read_graphml(path)
    except (
        networkx.NetworkXError,
        ParseError,
        *(ValueError, LookupError, TypeError, AttributeError),  # an element that lacks a part
        *(EOFError, zlib.error),
    ) as error:
        raise InputError(f"Cannot read the {FORMATS[form]} file {path}: {error}") from None
    if form == "gexf" and all(graph.nodes[n].get("label") in (n, None) for n in graph):
        for attributes in graph.nodes.values():  # the format's display name, by default the id
            attributes.pop("label", None)
    return network_tables(graph, str(path))


def network_tables(graph: Any, origin: str) -> tuple[Columns, Columns]:
    """The edge and node tables of a NetworkX graph, with a column for each attribute."""
    if not hasattr(graph, "is_multigraph"):
        raise InputError(f"Expected a NetworkX graph, not {type(graph).__name__}.")
    whole = all(isinstance(node, Integral) and abs(int(node)) < 2**63 for node in graph)

    def ids(nodes: Any) -> np.ndarray:
        return np.fromiter(nodes, np.int64) if whole else np.fromiter(map(str, nodes), object)

    def defaults(kind: str) -> Mapping[str, Any]:  # as GraphML and GEXF declare them
        return graph.graph.get(f"{kind}_default") or {}

    listed = list(graph.edges(data=True))
    ends = {"source": ids(edge[0] for edge in listed), "target": ids(edge[1] for edge in listed)}
    rows = [{**defaults("edge"), **edge[2]} for edge in listed]
    if any("weight" in row for row in rows):
        rows = [{"weight": 1} | row for row in rows]
    edges = Columns(_with_attributes(ends, rows), origin, undirected=not graph.is_directed())
    rows = [{**defaults("node"), **attributes} for attributes in graph.nodes.values()]
    return edges, Columns(_with_attributes({"id": ids(graph)}, rows), origin)


def _with_attributes(
    own: dict[str, np.ndarray], rows: Sequence[Mapping[Any, Any]]
) -> dict[str, np.ndarray]:
    """`own` and a column of text for each attribute. One named like those is marked as such."""
    columns = dict(own)
    for key in dict.fromkeys(key for row in rows for key in row):
        name = f"{key} (attribute)" if str(key).lower() in own else str(key)
        columns[name] = np.fromiter((_text(row.get(key)) for row in rows), object, len(rows))
    return columns


def _text(value: Any) -> str:
    if hasattr(value, "tolist"):  # an array, a tensor or one of NumPy's numbers
        value = value.tolist()
    if isinstance(value, list | tuple):
        return str([item.item() if isinstance(item, np.generic) else item for item in value])
    return "" if value is None else str(value)
