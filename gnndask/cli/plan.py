"""`gnndask plan`."""

import json
from collections.abc import Iterator
from itertools import groupby
from typing import Annotated, Any

import typer

from gnndask.cli.flags import TRAIN_OPTIONS, split_model, with_flags
from gnndask.errors import InputError
from gnndask.forecast.assumptions import GraphSize, Hardware
from gnndask.graph.raw import counted
from gnndask.options import flag, pick
from gnndask.sizes import size_text
from gnndask.training.settings import Placement, Settings

PHASES = {
    "constants": "Once, before the first epoch",
    "shared": "Each epoch, for both evaluation and the next training pass",
    "evaluate": "Evaluation",
    "train": "Training",
}
MOST_BUFFERS, MOST_PARTITIONS = 12, 16  # shown; --json has them all


@with_flags(*TRAIN_OPTIONS, Hardware, GraphSize)
def plan(
    data: Annotated[str | None, typer.Argument(help="As for train; or give --nodes etc.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    **options: Any,
) -> None:
    """Show what train would run with these options, and predict its memory and time."""
    hardware, size = Hardware.among(options), pick(options, GraphSize)
    if data is not None and size:
        raise InputError(f"{flag(next(iter(size)))} describes a graph in place of DATA. Give one.")
    if "latency" in options and not hardware.bandwidth:
        raise InputError("--latency is for the link that --bandwidth describes.")
    model, options = split_model(options)
    settings, placement = Settings.among(options), Placement.among(options)

    from gnndask.forecast.graph_model import GraphModel
    from gnndask.forecast.report import forecast, forecast_by_size
    from gnndask.training.jobs import make_job, open_graph

    if data is None:
        modelled = GraphModel.of(GraphSize(**size), settings.undirected)
        report = forecast_by_size(modelled.job(model, settings), modelled, placement, hardware)
    else:
        graph = open_graph(data, settings.undirected)
        job, hops = make_job(model, graph, settings)
        report = forecast(job, graph, hops, placement, hardware)
    if placement.budget_bytes is not None and not as_json:
        print(f"The memory budget is {placement.budget_bytes:,} bytes for each worker.\n")
    print(json.dumps(report, indent=2) if as_json else "\n".join(_lines(report)))


def _time(seconds: float) -> str:
    return f"{seconds:,.1f} s" if seconds >= 1 else f"{1000 * seconds:.1f} ms"


def _lines(report: dict[str, Any]) -> Iterator[str]:
    yield f"As written, with gradients: {len(report['ops_before'])} ops"
    yield from (f"    {line}" for line in report["ops_before"])
    for phase, group in groupby(report["ops_after"], lambda stage: stage["phase"]):
        stages = [stage["steps"] for stage in group]
        yield f"\n{PHASES[phase]}: {sum(map(len, stages))} kernels in {len(stages)} stages"
        for number, steps in enumerate(stages, 1):
            yield from (f"{'' if at else number:>3} {step}" for at, step in enumerate(steps))

    buffers = sorted(report["buffers"], key=lambda buffer: -buffer["bytes"])
    arena = max((buffer["offset"] + buffer["bytes"] for buffer in buffers), default=0)
    apart = sum(buffer["bytes"] for buffer in buffers)
    shared = f"{len(buffers)} share {size_text(arena)}"
    yield f"\nBuffers: {shared}; apart they would take {size_text(apart)}"
    for buffer in buffers[:MOST_BUFFERS]:
        size, offset = size_text(buffer["bytes"]), size_text(buffer["offset"])
        yield f"    {buffer['name']:<5}{size:>11} at {offset}"

    if choices := report["budget"]:
        yield f"\nTo fit in memory: aggregation by slabs, batches of {choices['batch_rows']:,} rows"
        for kind, done in (("recomputed", "recomputed"), ("shelved", "offloaded")):
            for buffer in choices[kind][:MOST_BUFFERS]:
                size = size_text(buffer["bytes"])
                yield f"    {buffer.get('name', ''):<9}{size:>11} {done}: {buffer['op']}"
            if more := choices[kind][MOST_BUFFERS:]:
                yield f"    and {len(more):,} more {done}"
        where = "on disk" if report["device"] == "cpu" else "on the host"
        yield f"    The offload space takes {size_text(choices['shelf_bytes'])} {where}"

    yield f"\n{'Partition':>9}{'Worker':>8}{'Nodes':>14}{'Edges':>16}{'Halo':>12}"
    for entry in report["partitions"][:MOST_PARTITIONS]:
        counts = "{partition:>9}{worker:>8}{nodes:>14,}{edges:>16,}".format_map(entry)
        yield f"{counts}{size_text(entry['halo_bytes']):>12}"
    if more := report["partitions"][MOST_PARTITIONS:]:
        yield f"and {len(more):,} more"

    parts = ", ".join(
        f"{name} {size_text(size)}" for name, size in report["memory"].items() if size
    )
    evaluation = f", and {_time(report['eval_seconds'])} to evaluate" * bool(report["eval_seconds"])
    yield f"\nHalos        {size_text(report['halo_bytes'])} in each training pass"
    yield f"Peak memory  {size_text(report['peak_memory_bytes'])} per worker ({parts})"
    yield f"Epoch        about {_time(report['epoch_seconds'])} on {report['device']}{evaluation}"
    if report["workers"] > 1:
        yield f"Waiting      {_time(report['wait_seconds'])} of the epoch, for halos and sums"
    if tried := report["scaling"]:
        times = ", ".join(f"{each['workers']}: {_time(each['epoch_seconds'])}" for each in tried)
        enough, last = report["most_useful_workers"], tried[-1]["workers"]
        gain = "still gains at" if enough == last else "gains nothing beyond"
        yield f"Scaling      {gain} {counted(enough, 'worker')}, memory aside ({times})"
    yield from (f"{'' if at else 'Basis':<13}{line}" for at, line in enumerate(report["basis"]))
    if report["refusal"]:
        yield f"\n{report['refusal']}"
