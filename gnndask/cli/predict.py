"""`gnndask predict`."""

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
from gnndask.cli.progress import showing_messages
from gnndask.errors import InputError
from gnndask.training.settings import Placement


@with_flags(PredictionPlacement)
@with_other_graph
def predict(
    run: Annotated[Path, typer.Argument(help="A run folder.")],
    graph: OtherGraph,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The .csv or .parquet file to write.")
    ] = None,
    pairs: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="For links: the sources and targets to score."),
    ] = None,
    ids: Ids = None,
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
    """Write each node's predicted class, labels or values, or the scores of pairs."""
    if sum(map(bool, (ids, node, parts))) > 1:
        raise InputError("Give at most one of --ids, --node and --parts, which is for all nodes.")
    Placement(**placement)

    from gnndask.training.predict import check_part_folders
    from gnndask.training.run import load_run

    if out is None and (pairs or parts or not embeddings):
        raise InputError("Name the file to write with --out.")
    if pairs and parts:
        raise InputError("--parts is for predictions on nodes, and --pairs for links.")
    if out and parts:
        check_part_folders(out, embeddings)
    else:
        _check_outputs(out, embeddings, graph.tables + [str(ids)] * bool(ids), pairs)
    trained = load_run(run)
    recipe, options = trained.feature_recipe, placement | {"threshold": threshold}
    with showing_messages():
        chosen = graph.chosen_ids(ids, recipe) if ids else node
        if out and not pairs and trained.scores_pairs:
            raise InputError("This run's model scores pairs of nodes. Name them with --pairs.")
        other = graph.read(recipe)
        if out and parts:
            rows = trained.predict_parts(out, other, embeddings=embeddings, **options).rows
        else:
            options |= {"ids": chosen, "pairs": pairs}
            predictions = trained.predict(other, embeddings=bool(embeddings), **options)
            rows = len(next(iter(predictions.values())))
            if out:
                predictions.write(out)
        if out:
            print(f"Wrote {rows:,} prediction{'s' * (rows != 1)} to {printable(str(out))}")
        if embeddings is not None:
            if not parts:
                predictions.write_embeddings(embeddings)
            whose = "their" if out and not pairs else "the nodes'"
            print(f"Wrote {whose} embeddings to {printable(str(embeddings))}")


def _check_outputs(
    out: Path | None, embeddings: Path | None, inputs: list[str], pairs: str | None
) -> None:
    from gnndask.runs.link_tables import PAIR_SCORES
    from gnndask.runs.predictions import EMBEDDINGS, PREDICTIONS

    outputs = (PAIR_SCORES if pairs else PREDICTIONS, out), (EMBEDDINGS, embeddings)
    inputs = [*inputs, pairs] if pairs else inputs
    targets = [table.check(path, inputs) for table, path in outputs if path]
    if len(set(targets)) < len(targets):
        raise InputError(f"--out and --embeddings both name {out}.")
