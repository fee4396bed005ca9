"""Where each numeric feature's values lie, and which lie far from where they did in training."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from gnndask.graph.graph import Graph
from gnndask.graph.neighbourhood import take
from gnndask.graph.recipe import Recipe, Record, numbers_of, recipe_shifts
from gnndask.graph.rows import LazyRows
from gnndask.graph.shard import release_pages
from gnndask.validation import Finite

MOST_FEATURES = 1024
SAMPLED_VALUES, MOST_ROWS, FEWEST_ROWS = 1 << 20, 8192, 1024
RUNS, REMOTE_RUNS = 1024, 32  # of consecutive rows in a sample; a remote one costs a request
SHARES = (0.002, 0.1, 0.5, 0.9, 0.998)
FEWEST_VALUES, FEWEST_TO_NARROW = 20, 100
FAR_SHARE, FEWEST_FAR = 0.02, 5
NARROWER = 10  # times
MOST_NAMED = 3


class FeatureRange(NamedTuple):
    """A feature's quantiles at `SHARES`, among so many sampled nodes."""

    feature: int
    nodes: int
    least: Finite
    low: Finite
    median: Finite
    high: Finite
    most: Finite


def feature_ranges(graph: Graph) -> tuple[FeatureRange, ...]:
    """The ranges of the features that are numbers. Dates move on, and categories have no range."""
    numbers = (at for at, (record, _) in numbers_of(graph.feature_recipe) if "cycles" not in record)
    sampled = sample(graph, list(islice(numbers, MOST_FEATURES)))
    return tuple(
        FeatureRange(at, len(values), *_quantiles(values))
        for at, values in sampled.items()
        if len(values) >= FEWEST_VALUES
    )


def sample(graph: Graph, features: Sequence[int]) -> dict[int, np.ndarray]:
    """These features' sorted values at nodes from all over the graph, of the types with them."""
    count = min(max(SAMPLED_VALUES // max(1, len(features)), FEWEST_ROWS), MOST_ROWS)
    runs = REMOTE_RUNS if isinstance(graph.features, LazyRows) else RUNS
    starts = np.arange(runs) * graph.nodes // runs
    rows = np.unique(starts[:, None] + np.arange(-(-count // runs)))
    rows, parts = rows[rows < graph.nodes], []
    for part in np.array_split(rows, REMOTE_RUNS):
        block = take(graph.features, part)[:, list(features)]
        parts.append(block.toarray() if issparse(block) else block)
        release_pages(graph.features)  # the pages around each row would break a memory budget
    columns = np.concatenate(parts).T
    if graph.types is None:
        return dict(zip(features, np.sort(np.ascontiguousarray(columns)), strict=True))
    types, owned = take(graph.types, rows), [set(kind.columns) for kind in graph.node_types]
    return {
        at: np.sort(values[np.array([at in own for own in owned])[types]])
        for at, values in zip(features, columns, strict=True)
    }


def note_on_drift(
    ranges: Sequence[FeatureRange],
    sampled: Mapping[int, np.ndarray],
    recipe: Recipe,
    names: Sequence[str],
) -> str | None:
    """Sentences on the features that have drifted far, in the units of the user's columns."""
    drifted = [
        each for each in ranges if each.feature in sampled and _is_far(each, sampled[each.feature])
    ]
    if not drifted:
        return None
    said = [*_sentences(drifted[:MOST_NAMED], sampled, recipe, names)]
    if others := len(drifted[MOST_NAMED:]):
        said.append(f"So have {others:,} more.")
    return " ".join(said)


def _is_far(trained: FeatureRange, values: np.ndarray) -> bool:
    """Whether values have moved, spread or shrunk by more than another sample's would."""
    if len(values) < FEWEST_FAR:
        return False
    least, _, median, _, most = _quantiles(values)
    margin = (trained.most - trained.least) or max(1, abs(trained.most))
    far = np.count_nonzero((values < trained.least - margin) | (values > trained.most + margin))
    if far >= max(FEWEST_FAR, len(values) * min(0.9, FAR_SHARE + 10 / trained.nodes)):
        return True
    if len(values) < FEWEST_VALUES or trained.least == trained.most:
        return False
    narrowed = NARROWER * (most - least) < trained.high - trained.low
    moved = not trained.least <= median <= trained.most
    return moved or (narrowed and len(values) >= FEWEST_TO_NARROW)


def _quantiles(rising: np.ndarray) -> list[float]:
    return rising[[round(share * (len(rising) - 1)) for share in SHARES]].tolist()


def _sentences(
    drifted: Sequence[FeatureRange],
    sampled: Mapping[int, np.ndarray],
    recipe: Recipe,
    names: Sequence[str],
) -> Iterator[str]:
    records, shifts = dict(numbers_of(recipe)), recipe_shifts(recipe)
    for trained in drifted:
        at = trained.feature
        now, then = (
            _span(np.add(quantiles, shifts.get(at, 0)), *records.get(at, ({}, 0)))
            for quantiles in (_quantiles(sampled[at]), trained[2:])
        )
        yield f"The feature {names[at]!r} has drifted far: it is {now}, and in training was {then}."


def _span(quantiles: np.ndarray, record: Record, item: int) -> str:
    if "mean" in record:
        quantiles = quantiles * record["deviation"][item] + record["mean"][item]
        quantiles[abs(quantiles) < 1e-6 * record["deviation"][item]] = 0  # rounding of a zero
    least, _, median, _, most = quantiles
    if "quantiles" in record:
        return f"at the ranks {least:.2f} to {most:.2f} (median {median:.2f})"
    return f"{least:.4g} to {most:.4g} (median {median:.4g})"
