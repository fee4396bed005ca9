"""`gnndask prepare`: write a store once, so that later runs start at once."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from time import monotonic
from typing import Annotated, Any

import typer

from gnndask.cli.flags import with_flags
from gnndask.cli.info import format_summary, printable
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
    joined,
    named_tables,
    table_option,
)
from gnndask.errors import InputError
from gnndask.graph.kinds import MAX_CATEGORIES, BothWays, Missing, TaskName
from gnndask.link_options import LinkSplit
from gnndask.options import pick
from gnndask.preparing.resources import Resources


@with_flags(LinkSplit, Resources)
def prepare(
    out: Annotated[str, typer.Option(metavar="STORE", help="The folder to create.")],
    data: Annotated[
        str | None, typer.Argument(help="demo, a public data set, or a file or folder.")
    ] = None,
    undirected: Annotated[
        bool, typer.Option("--undirected", help="Add the reverse of every edge.")
    ] = False,
    undirected_weights: Annotated[
        BothWays, typer.Option(help="What an edge then weighs, of its two directions.")
    ] = "max",
    reverse_relations: Annotated[
        bool,
        typer.Option("--reverse-relations", help="Give each relation another, the other way."),
    ] = False,
    task: Annotated[
        TaskName | None,
        typer.Option(help="What to predict. By default, the labels' values show it."),
    ] = None,
    edges: Edges = None,
    nodes: Nodes = None,
    id: Annotated[
        list[str] | None,
        table_option("The nodes' ids. A column is NAME, TYPE.NAME or a number from 0."),
    ] = None,
    label: Annotated[str | None, table_option("What to predict: one column, or A,B,C.")] = None,
    unlabelled: Annotated[
        str | None, table_option("Label cells that mean no label.", metavar="A,B,C")
    ] = None,
    type_column: TypeColumn = None,
    split_column: Annotated[
        str | None, table_option("train, val, test or empty; for links, of the edges.")
    ] = None,
    time: Annotated[
        list[str] | None, table_option("Split by this column, in the tables that have it.")
    ] = None,
    val_from: Annotated[
        str | None, table_option("Training sees nothing from this date or number on.", metavar="T")
    ] = None,
    test_from: Annotated[
        str | None, table_option("Validation sees nothing from this one on.", metavar="T")
    ] = None,
    features: Annotated[
        list[str] | None, table_option("By default, all other numbers and dates.", metavar="A,B,C")
    ] = None,
    categorical: Annotated[
        list[str] | None, table_option("Columns to turn into a feature per value.", metavar="A,B,C")
    ] = None,
    max_categories: Annotated[
        int, table_option("A column's rarer values share one feature.", metavar="N")
    ] = MAX_CATEGORIES,
    quantile: Annotated[
        list[str] | None, table_option("Skewed columns to turn into ranks.", metavar="A,B,C")
    ] = None,
    missing: Annotated[
        Missing, table_option("Fill empty numbers from the training rows.", metavar=None)
    ] = "median",
    standardize: Annotated[
        bool, table_option("Scale numbers to mean 0, deviation 1.", "--standardize", metavar=None)
    ] = False,
    source: Source = None,
    target: Target = None,
    weight: Weight = None,
    bipartite: Annotated[
        bool, table_option("Links join two types with their own ids.", "--bipartite", metavar=None)
    ] = False,
    edge_type_column: EdgeTypeColumn = None,
    edge_features: Annotated[
        list[str] | None, table_option("The edges' numbers, dates and categories.", metavar="A,B,C")
    ] = None,
    edge_label: Annotated[
        str | None, table_option("A class or a value to predict for each edge.")
    ] = None,
    drop_unknown_edges: DropUnknown = False,
    **resources: Any,
) -> None:
    """Write a graph as a store, from DATA or from --edges and --nodes."""
    of_pairs = task == "links" or bipartite or edge_label is not None
    has_nodes = nodes is not None or (edges is not None and of_pairs)
    if [data is None] * 2 != [edges is not None, has_nodes]:
        raise InputError("Give either DATA, or both --edges and --nodes.")

    from gnndask.graph.summary import summarize
    from gnndask.preparing.prepare import prepare_graph
    from gnndask.readers.load import read_raw
    from gnndask.readers.tables.read import read_tables
    from gnndask.readers.tables.roles import TableOptions, split_listing

    tables = named_tables(edges, "--edges"), named_tables(nodes, "--nodes")
    options = TableOptions(
        id=by_table(id, tables),
        label=label,
        unlabelled=None if unlabelled is None else split_listing(unlabelled),
        type_column=type_column,
        split_column=split_column,
        time=joined(time),
        val_from=val_from,
        test_from=test_from,
        features=None if features is None else split_listing(by_table(features, tables) or ""),
        categorical=split_listing(by_table(categorical, tables) or ""),
        max_categories=max_categories,
        quantile=split_listing(joined(quantile) or ""),
        missing=missing,
        standardize=standardize,
        source=by_table(source, tables),
        target=by_table(target, tables),
        weight=by_table(weight, tables),
        edge_type_column=joined(edge_type_column),
        edge_features=split_listing(joined(edge_features) or ""),
        edge_label=edge_label,
        reverse_relations=reverse_relations,
        bipartite=bipartite,
        drop_unknown_edges=drop_unknown_edges,
    )
    read = partial(read_tables, *tables) if data is None else partial(read_raw, data)
    with _showing_steps():
        graph = prepare_graph(
            partial(read, options, None, task, pick(resources, LinkSplit)),
            Resources.among(resources),
            out=out,
            undirected=undirected,
            undirected_weights=undirected_weights,
        )
    print(format_summary(summarize(graph)))
    print(f"Wrote {printable(out)}")


@contextmanager
def _showing_steps() -> Iterator[None]:
    """A line for each step as it starts, and on a terminal a clock while it runs."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    started = monotonic()

    class Steps(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            step = printable(record.getMessage())
            print(f"[{monotonic() - started:6.1f} s] {step}", file=sys.stderr, flush=True)

    console = Console(stderr=True)
    clock = Progress(SpinnerColumn(), TimeElapsedColumn(), console=console, transient=True)
    clock.add_task("", total=None)
    logger, steps = logging.getLogger("gnndask"), Steps()
    level = logger.level
    logger.addHandler(steps)
    logger.setLevel(logging.INFO)
    try:
        with clock if console.is_terminal else nullcontext():
            yield
    finally:
        logger.removeHandler(steps)
        logger.setLevel(level)
