"""The flags for reading tables that `prepare`, `predict` and `evaluate` share."""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from gnndask.errors import InputError

TRIED_ELSEWHERE = ("--edges", "--nodes", "--label", "--type-column", "--split-column", "--time")


class PointsToPrepare(TyperCommand):
    """A command that says where a flag for tables belongs, if it has no such flag itself."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own = {name for parameter in self.params for name in parameter.opts}
        for name in (arg.partition("=")[0] for arg in args):
            if name in TRIED_ELSEWHERE and name not in own:
                raise InputError(
                    f"{name} is for reading tables. Run gnndask prepare with it, and give the "
                    f"store to gnndask {self.name}."
                )
        return super().parse_args(ctx, args)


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
