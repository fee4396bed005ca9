"""Which curves go in which chart. `templates/figure.js` draws them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle

from gnndask.runs.report.digest import Digest
from gnndask.runs.report.partition_scores import MOST_CURVES
from gnndask.runs.report.scores import SCORES
from gnndask.runs.report.units import byte_unit, time_unit

# Okabe and Ito's, which people of every colour vision tell apart; then Paul Tol's.
PALETTE = "#0072b2 #e69f00 #009e73 #cc79a7 #d55e00 #56b4e9 #332288 #999933 #882255 #444444".split()  # noqa: SIM905
BLUE, ORANGE, GREEN, *_ = PALETTE
GREY, INK = "#9aa5b1", "#1f2933"
SPLIT_COLOURS = {"train": BLUE, "val": ORANGE, "test": GREEN}
RED, VIOLET, BROWN = "#d1242f", "#8250df", "#7d4e00"  # as the events' dots are in `page.css`
MARKS = {  # by the kind of event: the label, colour and style of its upright line
    "worker-lost": ("worker lost", RED, "solid"),
    "worker-failed": ("worker failed", RED, "solid"),
    "waiting": ("waiting", RED, "solid"),
    "worker-joined": ("worker joined", VIOLET, "solid"),
    "resumed": ("resumed", VIOLET, "solid"),
    "rebalanced": ("rebalanced", BROWN, "dotted"),
}


@dataclass(frozen=True)
class Line:
    label: str
    colour: str
    x: list[int]
    y: list[float]
    dashed: bool = False


@dataclass(frozen=True)
class Chart:
    group: str  # the id of the page's section
    title: str
    lines: list[Line]
    unit: str = ""
    top: float | None = None  # of an axis that starts at zero; by default, the axis fits the lines
    best: int | None = None
    marks: list[tuple[int, str, str, str]] = field(default_factory=list)  # an epoch, then of MARKS


def charts_of(digests: Sequence[Digest]) -> list[Chart]:
    charts = _of_one(digests[0]) if len(digests) == 1 else _side_by_side(digests)
    events = digests[0].events if len(digests) == 1 else []
    marks = [(each["epoch"], *MARKS[each["kind"]]) for each in events if each["kind"] in MARKS]
    return [replace(chart, marks=marks) for chart in charts if chart.lines]


def _of_one(run: Digest) -> Iterator[Chart]:
    best = (
        run.best.epoch if run.best and "val" in run.best.scores and not run.best.members else None
    )
    with_k = [curve.partition(".")[2] for curve in run.curves if "@" in curve]
    for score in dict.fromkeys(["loss", run.metric, *with_k, *SCORES]):
        lines = _line(run, "loss", "training pass", GREY) if score == "loss" else []
        if score == run.metric:
            lines += _line(run, "members.lowest", "lowest member", GREY, dashed=True)
            lines += _line(run, "members.highest", "highest member", GREY, dashed=True)
        for split, colour in SPLIT_COLOURS.items():
            lines += _line(run, f"{split}.{score}", split, colour)
        yield replace(_of_score("", score, lines), best=best)
    yield from _by_partition(run)

    def lines_of(labels: dict[str, str]) -> list[Line]:
        named = zip(labels.items(), PALETTE, strict=False)
        return [line for names, colour in named for line in _line(run, *names, colour)]

    times = lines_of({"train_seconds": "training", "eval_seconds": "evaluation"})
    yield _of_time("Epoch time", times)
    if run.curves.get("compute.most") != run.curves.get("compute.mean"):
        labels = {"compute.mean": "compute", "wait.mean": "wait", "compute.most": "slowest"}
        yield _of_time("Time per partition", lines_of(labels))
    if any(value for _, value in run.curves.get("halo.sum", ())):
        labels = {"halo.sum": "all partitions", "halo.most": "largest"}
        yield _of_bytes("Halo traffic", lines_of(labels))
    labels = {"memory.most": "largest worker", "memory.least": "smallest"}
    if run.curves.get("memory.most") == run.curves.get("memory.least"):
        labels = {"memory.most": "worker"}
    yield _of_bytes("Memory", lines_of(labels))


def _by_partition(run: Digest) -> Iterator[Chart]:
    """The loss and the score of the partitions that are worst now."""
    scores = run.by_partition
    if not scores or scores.count == 1:
        return
    for score, curves in scores.curves.items():
        lines = [
            Line(f"No. {at}:", colour, [x for x, _ in curves[at]], [y for _, y in curves[at]])
            for at, colour in zip(sorted(curves), PALETTE, strict=False)
        ]
        lines += _line(run, f"{scores.split}.{score}", "whole graph:", INK, dashed=True)
        chart = _of_score("validation " if scores.split == "val" else "training ", score, lines)
        few = len(curves) < scores.count and len(curves) == MOST_CURVES
        which = f"of the {len(curves)} worst partitions" if few else "of each partition"
        yield replace(chart, group="regions", title=f"{chart.title} {which}")


def _side_by_side(runs: Sequence[Digest]) -> Iterator[Chart]:
    def lines_of(curve: str) -> list[Line]:
        return [
            line
            for at, (run, colour) in enumerate(zip(runs, cycle(PALETTE)))
            for line in _line(run, curve, run.name, colour, dashed=at >= len(PALETTE))
        ]

    for score in dict.fromkeys(run.metric for run in runs):
        yield _of_score("validation ", score, lines_of(f"val.{score}"))
        yield _of_score("test ", score, lines_of(f"test.{score}"))
    yield _of_score("training ", "loss", lines_of("loss"))
    if all(run.metric != "loss" for run in runs):
        yield _of_score("validation ", "loss", lines_of("val.loss"))
    yield _of_time("Training time per epoch", lines_of("train_seconds"))
    yield _of_bytes("Memory of the largest worker", lines_of("memory.most"))


def _line(run: Digest, curve: str, label: str, colour: str, dashed: bool = False) -> list[Line]:
    """A list of one, or of none if the run has no such curve."""
    if not (points := run.curves.get(curve)):
        return []
    return [Line(label, colour, [x for x, _ in points], [y for _, y in points], dashed)]


def _of_score(prefix: str, score: str, lines: list[Line]) -> Chart:
    title = prefix + SCORES.get(score, score)
    unit = "%" if score == "accuracy" else ""
    if unit:
        lines = [replace(line, y=[100 * y for y in line.y]) for line in lines]
    return Chart("learning", title[0].upper() + title[1:], lines, unit)


def _of_time(title: str, lines: list[Line]) -> Chart:
    # The first epoch loads or compiles the kernels, and would flatten all the others.
    top = max((y for line in lines for y in line.y[1:] or line.y), default=0)
    return _of_cost(title, lines, top, *time_unit(top))


def _of_bytes(title: str, lines: list[Line]) -> Chart:
    top = max((y for line in lines for y in line.y), default=0)
    return _of_cost(title, lines, top, *byte_unit(top))


def _of_cost(title: str, lines: list[Line], top: float, unit: str, size: float) -> Chart:
    # Not rounded: the legend rounds, and rounding twice could differ from a card.
    lines = [replace(line, y=[y / size for y in line.y]) for line in lines]
    return Chart("cost", title, lines, unit, 1.1 * top / size or 1)
