"""`gnndask explain`."""

import json
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from gnndask.cli.flags import with_flags
from gnndask.cli.info import printable
from gnndask.cli.progress import showing_messages
from gnndask.nn.tasks import TASKS
from gnndask.training.settings import Placement


@with_flags(Placement)
def explain(
    run: Annotated[Path, typer.Argument(help="A run folder.")],
    node: Annotated[
        str, typer.Option(metavar="ID", help="The node to explain: an id, or TYPE:ID.")
    ],
    data: Annotated[
        str | None, typer.Argument(help="Another graph; by default, the one that was trained on.")
    ] = None,
    output: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="A class, label or target; by default the likeliest, or the first target.",
        ),
    ] = None,
    top: Annotated[int, typer.Option(metavar="N", help="How many of each to list.")] = 10,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    **placement: Any,
) -> None:
    """List the neighbours and features that most move one node's prediction."""
    from gnndask.training.run import load_run

    with nullcontext() if as_json else showing_messages():
        found = load_run(run).explain(node, output, top=top, graph=data, **placement)
    print(json.dumps(found, indent=2) if as_json else "\n".join(map(printable, _lines(found))))


def _lines(found: dict[str, Any]) -> Iterator[str]:
    node, output, value = _name(found, "node"), found["output"], found["value"]
    if TASKS[found["task"]].continuous:
        shown = f"{value:,.2f}" if 1e4 <= abs(value) < 1e15 else f"{value:.6g}"
        yield f"Node {node}: {output} is predicted as {shown}."
        yield "Effects are gradient times input, in its units."
    else:
        yield f"Node {node}: {output}, with a probability of {value:.1%}."
        yield "Effects are gradient times input, on its log-odds."
    yield f"Nodes that can reach it, itself included: {found['nodes_in_reach']:,}"
    related = any("relations" in each for each in found["neighbours"])
    yield from _table(
        ("Node", "Hops", "Effect", "Strongest feature", *["Through"] * related),
        [
            (
                *(_name(each, "id"), str(each["hops"]), f"{each['effect']:+.3g}", each["feature"]),
                *[", ".join(each.get("relations", ()))] * related,
            )
            for each in found["neighbours"]
        ],
    )
    yield from _table(
        ("Feature", "Effect", "From the node itself"),
        [
            (each["name"], f"{each['effect']:+.3g}", f"{each['own']:+.3g}")
            for each in found["features"]
        ],
    )


def _name(node: dict[str, Any], key: str) -> str:
    return f"{node['type']}:{node[key]}" if "type" in node else str(node[key])


def _table(headings: tuple[str, ...], rows: list[tuple[str, ...]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    yield ""
    for row in (headings, *rows):
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
