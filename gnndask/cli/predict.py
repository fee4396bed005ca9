"""`gnndask predict`."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from gnndask.cli.flags import with_flags
from gnndask.cli.info import printable
from gnndask.cli.progress import showing_messages
from gnndask.cli.table_flags import (
    DropUnknown,
    Edges,
    Nodes,
    Source,
    Target,
    TypeColumn,
    Weight,
    table_option,
)
from gnndask.errors import InputError
from gnndask.options import flag, option
from gnndask.training.settings import Placement


@dataclass(frozen=True)
class PredictionPlacement(Placement):
    """A placement whose precision defaults to that of training."""

    precision: Literal["float32", "tf32", "bfloat16"] = option(
        None, "Place", "By default, as in training."
    )


@with_flags(PredictionPlacement)
def predict(
    run: Annotated[Path, typer.Argument(help="A run folder.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .csv or .parquet file to write.")],
    data: Annotated[
        str | None, typer.Argument(help="Another graph; by default, the one that was trained on.")
    ] = None,
    embeddings: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the last hidden layer.")
    ] = None,
    parts: Annotated[
        bool,
        typer.Option("--parts", help="Have the workers write folders of Parquet parts, not files."),
    ] = False,
    undirected: Annotated[
        bool,
        typer.Option(
            "--undirected", help="Add the reverse of every edge, even if training did not."
        ),
    ] = False,
    edges: Edges = None,
    nodes: Nodes = None,
    id: Annotated[
        str | None, table_option("The nodes' ids. By default, columns are named as in training.")
    ] = None,
    type_column: TypeColumn = None,
    source: Source = None,
    target: Target = None,
    weight: Weight = None,
    drop_unknown_edges: DropUnknown = False,
    **placement: Any,
) -> None:
    """Write each node's predicted class, labels or values."""
    tables = [table for table in (edges, nodes) if table is not None]
    if len(tables) == 1 or (tables and data is not None):
        raise InputError("For another graph, give either DATA, or both --edges and --nodes.")
    columns: dict[str, Any] = {"id": id, "source": source, "target": target, "weight": weight}
    columns["type_column"] = type_column
    columns = {name: column for name, column in columns.items() if column is not None}
    columns |= {"drop_unknown_edges": True} if drop_unknown_edges else {}
    if (given := [*columns, *["undirected"] * undirected]) and data is None and not tables:
        raise InputError(f"{flag(given[0])} is for another graph: DATA, or --edges and --nodes.")
    Placement(**placement)

    from gnndask.graph.build import build_graph
    from gnndask.preparing.tables import from_tables
    from gnndask.readers.load import load, read_raw
    from gnndask.readers.tables.roles import TableOptions
    from gnndask.training.predict import check_part_folders
    from gnndask.training.run import load_run

    if parts:
        check_part_folders(out, embeddings)
    else:
        _check_outputs(out, embeddings, tables)
    trained = load_run(run)
    recipe, graph = trained.feature_recipe, None
    if tables:
        graph = from_tables(edges, nodes, **columns, undirected=undirected, recipe=recipe)
    elif data is not None and columns:
        raw = read_raw(data, TableOptions(**columns), recipe)
        graph = build_graph(raw, undirected=undirected, recipe=recipe)
    elif data is not None:
        graph = load(data, undirected=undirected, recipe=recipe)
    with showing_messages():
        if parts:
            rows = trained.predict_parts(out, graph, embeddings=embeddings, **placement).rows
        else:
            predictions = trained.predict(graph, embeddings=embeddings is not None, **placement)
            predictions.write(out)
            rows = len(predictions["id"])
        print(f"Wrote {rows:,} predictions to {printable(str(out))}")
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
