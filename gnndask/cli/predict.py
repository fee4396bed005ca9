"""`gnndask predict`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from gnndask.cli.flags import with_flags
from gnndask.cli.info import printable
from gnndask.cli.other_graph import OtherGraph, PredictionPlacement, Threshold, with_other_graph
from gnndask.cli.progress import showing_messages
from gnndask.cli.table_flags import joined
from gnndask.errors import InputError
from gnndask.training.settings import Placement


@with_flags(PredictionPlacement)
@with_other_graph
def predict(
    run: Annotated[Path, typer.Argument(help="A run folder.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .csv or .parquet file to write.")],
    graph: OtherGraph,
    ids: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Only these nodes: an id to a line, or a table's ids."),
    ] = None,
    node: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Only this node. It may be repeated.")
    ] = None,
    threshold: Threshold = None,
    embeddings: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the last hidden layer.")
    ] = None,
    parts: Annotated[
        bool,
        typer.Option("--parts", help="Have the workers write folders of Parquet parts, not files."),
    ] = False,
    **placement: Any,
) -> None:
    """Write each node's predicted class, labels or values."""
    if sum(map(bool, (ids, node, parts))) > 1:
        raise InputError("Give at most one of --ids, --node and --parts, which is for all nodes.")
    Placement(**placement)

    from gnndask.readers.tables.id_list import read_id_list
    from gnndask.training.predict import check_part_folders
    from gnndask.training.run import load_run

    if parts:
        check_part_folders(out, embeddings)
    else:
        _check_outputs(out, embeddings, graph.tables + [str(ids)] * bool(ids))
    trained = load_run(run)
    recipe, options = trained.feature_recipe, placement | {"threshold": threshold}
    id_column = joined(graph.id) or recipe.get("roles", {}).get("id")
    with showing_messages():
        chosen = read_id_list(ids, id_column) if ids else node
        other = graph.read(recipe)
        if parts:
            rows = trained.predict_parts(out, other, embeddings=embeddings, **options).rows
        else:
            predictions = trained.predict(other, embeddings=bool(embeddings), ids=chosen, **options)
            predictions.write(out)
            rows = len(predictions["id"])
        print(f"Wrote {rows:,} prediction{'s' * (rows != 1)} to {printable(str(out))}")
        if embeddings is not None:
            if not parts:
                predictions.write_embeddings(embeddings)
            print(f"Wrote their embeddings to {printable(str(embeddings))}")


def _check_outputs(out: Path, embeddings: Path | None, inputs: list[str]) -> None:
    from gnndask.runs.predictions import EMBEDDINGS, PREDICTIONS

    targets = [PREDICTIONS.check(out), *([EMBEDDINGS.check(embeddings)] if embeddings else [])]
    if len(set(targets)) < len(targets):
        raise InputError(f"--out and --embeddings both name {out}.")
    for table in inputs:  # an earlier output may be an input now
        if Path(os.path.realpath(table)) in targets:
            raise InputError(f"{table} is an input, and is never overwritten. Choose another name.")
