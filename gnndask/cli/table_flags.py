"""The flags for reading tables that `prepare`, `predict` and `evaluate` share."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from gnndask.errors import InputError

TRIED_ELSEWHERE: tuple[str, ...] = (
    "--edges",
    "--nodes",
    "--label",
    "--type-column",
    "--split-column",
)
TRIED_ELSEWHERE += ("--time", "--edge-features", "--edge-type-column", "--reverse-relations")
TRIED_ELSEWHERE += ("--bipartite", "--edge-label")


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


def named_tables(given: Sequence[str] | None, option: str) -> str | dict[str, str] | None:
    """The one table that a flag gives, or its tables by the names in `NAME=FILE`."""
    named: dict[str, str] = {}
    for each in given or ():
        name, _, path = each.partition("=")
        # A path may hold the sign too, as Hive's folders do.
        if not path or "/" in name or next(glob.iglob(each), None) or Path(each).exists():  # noqa: PTH207
            if len(given or ()) == 1:
                return each
            example = "user=FILE" if option == "--nodes" else "user:buys:item=FILE"
            raise InputError(
                f"{option} is given several times, so each table needs a name, as in {option} "
                f"{example}. For one table in several files, give their folder or a quoted glob."
            )
        if name in named:
            raise InputError(f"{option} names {name!r} twice. Give a folder or a quoted glob.")
        named[name] = os.path.expanduser(path)  # noqa: PTH111
    return named or None


def joined(given: Sequence[str] | None) -> str | None:
    """The columns of a flag that may be repeated, as one list with commas."""
    return ",".join(given) if given else None


def by_table(given: Sequence[str] | None, tables: Sequence[object]) -> str | None:
    """As `joined` where tables have names. Otherwise the last one holds, as with any flag."""
    named = any(isinstance(each, dict) for each in tables)
    return joined(given if named else (given or ())[-1:])


Edges = Annotated[
    list[str] | None,
    table_option("The edge table or a quoted glob; or user:buys:item=FILE each.", metavar="FILE"),
]
Nodes = Annotated[
    list[str] | None,
    table_option("The node table or a quoted glob; or user=FILE for each type.", metavar="FILE"),
]
TypeColumn = Annotated[str | None, table_option("Each node's type, which has its own features.")]
Source = Annotated[list[str] | None, table_option("Where an edge starts.")]
Target = Annotated[list[str] | None, table_option("Where an edge ends.")]
Weight = Annotated[list[str] | None, table_option("An edge's weight.")]
EdgeTypeColumn = Annotated[list[str] | None, table_option("Each edge's relation.")]
DropUnknown = Annotated[
    bool, table_option("Drop edges to ids with no node.", "--drop-unknown-edges", metavar=None)
]
