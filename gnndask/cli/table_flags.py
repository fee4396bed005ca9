"""The flags for reading tables that `prepare` and `predict` share."""

from typing import Annotated, Any

import typer


def table_option(text: str, *names: str, metavar: str | None = "COLUMN") -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel="Tables")


Edges = Annotated[str | None, table_option("The edge table, or a quoted glob.", metavar="FILE")]
Nodes = Annotated[str | None, table_option("The node table, or a quoted glob.", metavar="FILE")]
TypeColumn = Annotated[str | None, table_option("Each node's type, which has its own features.")]
Source = Annotated[str | None, table_option("Where an edge starts.")]
Target = Annotated[str | None, table_option("Where an edge ends.")]
Weight = Annotated[str | None, table_option("An edge's weight.")]
DropUnknown = Annotated[
    bool, table_option("Drop edges to ids with no node.", "--drop-unknown-edges", metavar=None)
]
