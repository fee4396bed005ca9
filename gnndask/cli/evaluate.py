"""`gnndask evaluate`."""

import json
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from gnndask.cli.flags import with_flags
from gnndask.cli.info import printable
from gnndask.cli.other_graph import (
    Ids,
    OtherGraph,
    PredictionPlacement,
    Threshold,
    with_other_graph,
)
from gnndask.cli.progress import showing_messages, threshold_text
from gnndask.cli.table_flags import table_option
from gnndask.nn.metrics import METRICS
from gnndask.runs.report import units
from gnndask.training.settings import Placement


@with_flags(PredictionPlacement)
@with_other_graph
def evaluate(
    run: Annotated[Path, typer.Argument(help="A run folder.")],
    graph: OtherGraph,
    metric: Annotated[
        str | None, typer.Option(metavar="NAME", help="In place of the run's; as in gnndask train.")
    ] = None,
    ids: Ids = None,
    threshold: Threshold = None,
    split: Annotated[
        int | None,
        typer.Option(metavar="N", help="Which of several stored splits; by default, the run's."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    label: Annotated[str | None, table_option("The labels, if named otherwise.")] = None,
    **placement: Any,
) -> None:
    """Score a saved model on a graph with labels, beside the trivial scores."""
    graph.refuse_unless_given(*["label"] * (label is not None))
    Placement(**placement)

    from gnndask.training.run import load_run

    trained = load_run(run)
    recipe, summary = trained.feature_recipe, trained.summary
    with nullcontext() if as_json else showing_messages():
        asked: dict[str, Any] = {"split": split, "metric": metric, "threshold": threshold}
        asked["ids"] = graph.chosen_ids(ids, recipe) if ids else None
        other = graph.read_labelled(recipe, summary["task"], summary["classes"], label)
        found = trained.evaluate(other, **asked, **placement)
    print(json.dumps(found, indent=2) if as_json else "\n".join(map(printable, _lines(found))))


def _lines(found: dict[str, Any]) -> Iterator[str]:
    splits = list(found["trivial"])
    shown = [each for each in METRICS.values() if any(each.key in found[at] for at in splits)]
    rows = [
        [
            "Split",
            found.get("labelled", "nodes").capitalize(),
            *(f"{metric.title} (trivial)" for metric in shown),
        ]
    ]
    for split in splits:
        own, trivial = found[split], found["trivial"][split]
        cells = [
            f"{units.score(own[key], key)} ({units.score(trivial[key], key)})"
            if key in own and key in trivial
            else "–"
            for key in (metric.key for metric in shown)
        ]
        rows.append([split, f"{own['total']:,}", *cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *others in rows:
        yield "  ".join([first.ljust(widths[0]), *map(str.rjust, others, widths[1:])])
    if "threshold" in found:
        yield threshold_text(found, [split for split in splits if split != "train"])
