"""`gnndask recommend`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gnndask.cli.flags import with_flags
from gnndask.cli.info import printable
from gnndask.cli.other_graph import OtherGraph, PredictionPlacement, with_other_graph
from gnndask.cli.progress import showing_messages
from gnndask.link_options import Recommending
from gnndask.training.settings import Placement


@with_flags(Recommending, PredictionPlacement)
@with_other_graph
def recommend(
    run: Annotated[Path, typer.Argument(help="A run folder, of the task links.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .csv or .parquet file to write.")],
    graph: OtherGraph,
    sources: Annotated[
        str | None, typer.Option(metavar="FILE", help="A table of their ids; by default, all.")
    ] = None,
    **options: Any,
) -> None:
    """Write each source's best targets, apart from those that it is linked to."""
    Recommending.among(options), Placement.among(options)  # mistakes are named before slow imports

    from gnndask.runs.link_tables import RECOMMENDATIONS
    from gnndask.training.run import load_run

    RECOMMENDATIONS.check(out, [*graph.tables, *[str(sources)] * bool(sources)])
    trained = load_run(run)
    with showing_messages():
        found = trained.recommend(graph.read(trained.feature_recipe), sources=sources, **options)
        found.write(out)
    print(f"Wrote {len(found['rank']):,} recommendations to {printable(str(out))}")
    if options.get("known") != "all" and graph.data is None and not graph.tables:
        print("They may be links that were held out; --known all leaves those out too.")
