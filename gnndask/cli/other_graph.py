"""The graph that `predict` and `evaluate` run a saved model on, and where they do it."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from gnndask.cli.table_flags import (
    DropUnknown,
    Edges,
    EdgeTypeColumn,
    Nodes,
    Source,
    Target,
    TypeColumn,
    Weight,
    by_table,
    named_tables,
    table_option,
)
from gnndask.errors import InputError
from gnndask.options import flag, option
from gnndask.training.settings import Placement

if TYPE_CHECKING:
    from gnndask.graph.graph import Graph
    from gnndask.graph.kinds import TaskName

Ids = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Only these nodes: an id to a line, or a table's ids."),
]
Threshold = Annotated[
    str | None,
    typer.Option(metavar="TEXT", help="In place of the model's own; as in gnndask train."),
]


@dataclass(frozen=True)
class PredictionPlacement(Placement):
    """A placement whose precision defaults to that of training."""

    precision: Literal["float32", "tf32", "bfloat16"] = option(
        None, "Place", "By default, as in training."
    )


@dataclass(frozen=True)
class OtherGraph:
    """The flags that name a graph other than the one that was trained on."""

    data: Annotated[
        str | None, typer.Argument(help="Another graph; by default, the one that was trained on.")
    ] = None
    undirected: Annotated[
        bool,
        typer.Option(
            "--undirected", help="Add the reverse of every edge, even if training did not."
        ),
    ] = False
    edges: Edges = None
    nodes: Nodes = None
    id: Annotated[
        list[str] | None,
        table_option("The nodes' ids. By default, columns are named as in training."),
    ] = None
    type_column: TypeColumn = None
    source: Source = None
    target: Target = None
    weight: Weight = None
    edge_type_column: EdgeTypeColumn = None
    drop_unknown_edges: DropUnknown = False

    def __post_init__(self) -> None:
        if (self.nodes and not self.edges) or (self.tables and self.data is not None):
            raise InputError("For another graph, give either DATA, or both --edges and --nodes.")
        self.refuse_unless_given(*self._columns, *["undirected"] * self.undirected)

    @property
    def tables(self) -> list[str]:
        """The path of every table that is given."""
        given = filter(None, self._named_tables)
        return [
            path for each in given for path in ([each] if isinstance(each, str) else each.values())
        ]

    def refuse_unless_given(self, *names: str) -> None:
        if names and self.data is None and not self.tables:
            raise InputError(
                f"{flag(names[0])} is for another graph: DATA, or --edges and --nodes."
            )

    def read(self, recipe: dict[str, Any]) -> "Graph | str | None":
        """The graph, or its name if no flag changes how it is read."""
        return self._read(recipe) if self.tables or self._columns or self.undirected else self.data

    def read_labelled(
        self, recipe: dict[str, Any], task: "TaskName", names: Sequence[str], label: str | None
    ) -> "Graph | str | None":
        """As `read`, with the labels and the split by time of a model that predicts `names`."""
        from gnndask.graph.store import is_store
        from gnndask.training.graphs_to_predict import label_options, split_as_trained

        labels = {"label": label} if label else label_options(recipe, names, self.data)
        read = partial(self._read, recipe, task, **labels)
        if self.tables or (self.data is not None and not is_store(self.data)):
            return split_as_trained(read, recipe, task, names)
        return read() if label or self._columns or self.undirected else self.data

    def chosen_ids(self, file: Path, recipe: dict[str, Any]) -> list[str]:
        """The ids in the file of `--ids`."""
        from gnndask.readers.tables.id_list import read_id_list

        column = by_table(self.id, self._named_tables) or recipe.get("roles", {}).get("id")
        return read_id_list(file, column, "node_roles" in recipe)

    def _read(
        self, recipe: dict[str, Any], task: "TaskName | None" = None, **options: Any
    ) -> "Graph":
        from gnndask.graph.build import build_graph
        from gnndask.preparing.tables import from_tables
        from gnndask.readers.load import load, read_raw
        from gnndask.readers.tables.roles import TableOptions

        how: dict[str, Any] = {"undirected": self.undirected, "recipe": recipe}
        columns = self._columns | options
        if self.data is None:
            edges, nodes = self._named_tables
            if nodes is None and "links" not in recipe:
                raise InputError(
                    "For another graph, give either DATA, or both --edges and --nodes."
                )
            return from_tables(edges, nodes, **columns, **how, task=task)
        if columns:
            return build_graph(read_raw(self.data, TableOptions(**columns), recipe, task), **how)
        return load(self.data, **how, task=task)

    @property
    def _named_tables(self) -> tuple[str | dict[str, str] | None, ...]:
        return named_tables(self.edges, "--edges"), named_tables(self.nodes, "--nodes")

    @property
    def _columns(self) -> dict[str, Any]:
        repeated = ("id", "source", "target", "weight", "edge_type_column")
        given = {name: by_table(vars(self)[name], self._named_tables) for name in repeated}
        given |= {name: vars(self)[name] for name in ("type_column", "drop_unknown_edges")}
        return {name: value for name, value in given.items() if value not in (None, False)}


def with_other_graph(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags of `OtherGraph`, in place of its parameter `graph`."""
    flags = inspect.signature(OtherGraph).parameters

    @wraps(command)
    def run(**arguments: Any) -> None:
        graph = OtherGraph(**{name: arguments.pop(name) for name in flags})
        command(graph=graph, **arguments)

    *own, rest = (p for p in inspect.signature(command).parameters.values() if p.name != "graph")
    run.__signature__ = inspect.Signature([*own, *flags.values(), rest])  # type: ignore[attr-defined]
    return run
