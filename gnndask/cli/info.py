"""`gnndask info`: what a graph holds, and what was done to it on the way in."""

import json
from typing import Annotated, Any

import typer

from gnndask.cli.flags import Data
from gnndask.nn.tasks import TASKS

MOST_CLASSES, MOST_SPLITS = 12, 3  # shown; --json has them all
_LINKS = "train {train:,}, val {val:,}, test {test:,}; from {sources:,} nodes to {candidates:,}"


def info(
    data: Data,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    undirected: Annotated[
        bool, typer.Option("--undirected", help="Add the reverse of every edge first.")
    ] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Read all of a store to check that it is unchanged.")
    ] = False,
) -> None:
    """Show a graph's size, degrees, classes and splits, and what was merged or dropped."""
    from gnndask.graph.store import verify_store
    from gnndask.graph.summary import summarize
    from gnndask.readers.load import load

    if verify:
        verify_store(data)
    summary = summarize(load(data, undirected=undirected))
    print(json.dumps(summary, indent=2) if as_json else format_summary(summary))


def format_summary(summary: dict[str, Any]) -> str:
    kind = "symmetric" if summary["symmetric"] else "directed"
    kind += ", weighted" if summary["weighted"] else ""
    rows = [
        ("Nodes", f"{summary['nodes']:,} ({summary['isolated_nodes']:,} isolated)"),
        ("Edges", f"{summary['edges']:,} ({kind}); self loops: {summary['self_loops']:,}"),
    ]
    sides = {"In-degree": "in_degree", "Out-degree": "out_degree"}
    for title, side in ({"Degree": "in_degree"} if summary["symmetric"] else sides).items():
        spread = "min {min:,}, median {median:,g}, mean {mean:,.1f}, max {max:,}"
        rows.append((title, spread.format_map(summary[side])))
    storage = "sparse" if summary["sparse_features"] else "dense"
    rows.append(("Features", f"{summary['features']:,} ({storage})"))
    rows += [
        ("" if index else "Types", f"{name}: {_counts(sizes)}")
        for index, (name, sizes) in enumerate(summary["node_types"].items())
    ]
    relations = _first_few([f"{r['name']}: edges {r['edges']:,}" for r in summary["relations"]])
    rows += [("" if index else "Relations", line) for index, line in enumerate(relations)]
    if names := summary["edge_feature_names"]:
        shown = ", ".join(names[:MOST_CLASSES]) + ", ..." * (len(names) > MOST_CLASSES)
        rows.append(("On edges", f"{len(names):,} feature{'s' * (len(names) > 1)}: {shown}"))
    outputs, unlabelled = summary["classes"] or len(summary["targets"]), summary["unlabelled_nodes"]
    task, on_edges = TASKS[summary["task"]], summary.get("labelled_edges")
    named = "" if task.exclusive else f" ({task.name})"
    if links := summary.get("links"):
        rows.append((task.title, _LINKS.format_map(links)))
        rows.append(
            ("Negatives", "val {val_negatives:,}, test {test_negatives:,}".format_map(links))
        )
    elif on_edges:
        rows.append((task.title, f"{outputs:,}{named}; labelled edges: {on_edges:,}"))
    else:
        rows.append((task.title, f"{outputs:,}{named}; unlabelled nodes: {unlabelled:,}"))
    lines = _class_lines(summary["class_sizes"], on_edges or summary["nodes"] - unlabelled)
    rows += [("", line) for line in lines + _target_lines(summary["targets"])]

    splits = summary["splits"] if outputs else []
    for index, sizes in enumerate(splits[:MOST_SPLITS]):
        rows.append(("Split" if len(splits) == 1 else f"Split {index}", _counts(sizes)))
    if len(splits) > MOST_SPLITS:
        rows.append(("", f"and {len(splits) - MOST_SPLITS} more; choose one with --split"))
    seen = "{} sees what is before {before}: {nodes:,} nodes, {edges:,} edges"
    for index, (name, sizes) in enumerate((summary["time"] or {}).items()):
        rows.append(("" if index else "Time", seen.format(name, **sizes)))
    rows += [("" if index else "Notes", note) for index, note in enumerate(summary["notes"])]
    return "\n".join(f"{title:<12}{printable(text)}" for title, text in rows)


def printable(text: str) -> str:
    """Users' text with control characters spelled out, so that it cannot steer the terminal."""
    return "".join(sign if sign.isprintable() else ascii(sign)[1:-1] for sign in text)


def _counts(sizes: dict[str, int]) -> str:
    return ", ".join(f"{name} {size:,}" for name, size in sizes.items())


def _first_few(lines: list[str]) -> list[str]:
    rest = len(lines) - MOST_CLASSES
    return lines[:MOST_CLASSES] + [f"and {rest:,} more"] * (rest > 0)


def _target_lines(targets: dict[str, dict[str, float] | None]) -> list[str]:
    lines = [f"{name}: {_target_spread(found)}" for name, found in targets.items() if found]
    return _first_few(lines)


def _target_spread(found: dict[str, float]) -> str:
    """A target's statistics, with enough digits to tell its least from its greatest."""
    ratio = abs(found["mean"]) / found["std"] if found["std"] else 0
    digits = 3 + len(str(int(ratio)))
    ends = (f"{key} {found[key]:.{digits}g}" for key in ("min", "mean", "max"))
    return f"{', '.join(ends)}, deviation {found['std']:.4g}"


def _class_lines(sizes: dict[str, int], labelled: int) -> list[str]:
    total = max(1, labelled)
    largest = sorted(sizes.items(), key=lambda item: -item[1])
    width = len(f"{total:,}")
    lines = [
        f"{size:>{width},} {size / total:6.1%}  {name}" for name, size in largest[:MOST_CLASSES]
    ]
    if rest := largest[MOST_CLASSES:]:
        lines.append(f"and {len(rest):,} more, the smallest of size {rest[-1][1]:,}")
    return lines
