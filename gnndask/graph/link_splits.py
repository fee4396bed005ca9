"""Holds links out for validation and test, before anything is computed from a graph's edges."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import SPLITS, TEST, TRAIN, VAL
from gnndask.graph.kinds import TaskName
from gnndask.graph.links import HeldOut, Links, are_among, hashed, pair_keys
from gnndask.graph.raw import RawGraph, counted, listed
from gnndask.graph.spill import current_spill
from gnndask.link_options import SHARES, LinkSplit
from gnndask.options import flag, no_such, refuse_unknown

MOST_DRAWS = 8  # rounds of drawing negatives, which a nearly complete graph runs out of


def node_task(task: TaskName | None) -> TaskName | None:
    """The task to read the nodes' labels for, which a graph of links has no use for."""
    return None if task == "links" else task


def refuse_spilling() -> None:
    if current_spill():
        raise InputError(
            "--task links and --edge-label read tables in memory: give no budget, workers or "
            "Dask frame."
        )


def for_task(raw: RawGraph, task: TaskName | None, options: Mapping[str, Any]) -> RawGraph:
    """The graph with these options of `LinkSplit`, if its links are to be predicted."""
    refuse_unknown(options, LinkSplit)
    given = {name: value for name, value in options.items() if value is not None}
    if raw.link_split and task not in (None, "links"):
        raise InputError(
            f"The task of {raw.origin} is links, and --task {task} cannot change that."
        )
    if raw.link_split or (task == "links" and (given or not raw.links)):
        return replace(raw, link_split=LinkSplit(**given))
    for name in given:
        raise InputError(f"{flag(name)} is for --task links.")
    return raw


def hold_out_links(raw: RawGraph, options: LinkSplit, undirected: bool) -> RawGraph:
    """The graph with its `links`, and with no edge between the two ends of a held-out one.

    In a split by time, another relation's edge that is earlier than the link stays.
    """
    if raw.edge_files:
        refuse_spilling()
    if raw.earlier:
        raise InputError(f"{raw.origin} is split by time for its nodes, and not for links.")
    if raw.links:
        raise InputError(f"{raw.origin} has its links held out already. Start from its input.")
    edges = np.column_stack([raw.sources, raw.targets]).astype(np.int32)
    predicted, sources, candidates = link_edges(raw, edges, options)
    rows = np.flatnonzero(predicted & (edges[:, 0] != edges[:, 1]))
    if not len(rows):
        raise InputError(f"{raw.origin} has no edge between two nodes, and so no link to predict.")
    ends = unordered_keys(edges)
    joined, pair_of = np.unique(ends[rows], return_inverse=True)
    directed = 2 * pair_of + (edges[rows, 0] > edges[rows, 1])
    times = raw.edge_splits if raw.edges_split_by_time else None
    early = directed if times is None else directed[times[rows] == TRAIN]
    ways = np.bincount(early, minlength=2 * len(joined)).reshape(-1, 2) > 0
    both_ways = np.array_equal(ways[:, 0], ways[:, 1])
    both_ways = (both_ways or undirected or raw.undirected) and np.array_equal(sources, candidates)
    splits = np.full(len(joined), TRAIN, np.uint8)
    notes: list[str] = []
    if raw.edge_splits is not None:
        kept, notes = _settle(raw, raw.edge_splits[rows], pair_of, splits)
        rows, pair_of, directed = rows[kept], pair_of[kept], directed[kept]
    periods = np.full_like(splits, TRAIN) if times is None else splits.copy()
    notes += draw_splits(raw, joined, splits, options)

    _, firsts = np.unique(pair_of if both_ways else directed, return_index=True)
    train, *others = (rows[firsts[splits[pair_of[firsts]] == at]] for at in range(len(SPLITS)))
    if not len(train):
        raise InputError(f"The split of {raw.origin} leaves no link for training.")
    if both_ways and not raw.negatives:  # or the order of the rows would show
        edges = np.sort(edges, axis=1)

    held_out, drawn = [], joined[:0]
    for split, some in enumerate(others, VAL):
        negatives, own_negatives = _given_negatives(raw, split, some)
        if len(some) and not (len(negatives) or own_negatives.size):
            taken = np.sort(np.concatenate([joined[periods <= split], drawn]))
            negatives = _draw_negatives(
                sources, candidates, taken, len(some), (options.split_seed, split)
            )
            drawn = unordered_keys(negatives)
            if not len(negatives):
                raise InputError(f"Every pair of nodes in {raw.origin} is linked: none is left.")
            notes.append(f"Drew {counted(len(negatives), 'negative')} for {SPLITS[split]}.")
        held_out.append(HeldOut(edges[some], negatives, own_negatives))

    # A table with no times may hold the later links again, as one of their reverses would.
    tables = (raw.feature_recipe or {}).get("edge_roles", {}).values()
    all_timed = all("time" in roles for roles in tables)
    passing = ~are_among(ends, joined[splits != (periods if all_timed else TRAIN)])
    if count := int(np.count_nonzero(~passing & ~predicted)):
        notes.append(f"Left out {counted(count, 'other edge')} between a held-out link's ends.")
    if raw.edge_splits is not None:
        passing &= raw.edge_splits == TRAIN
    links = Links(edges[train], tuple(held_out), sources, candidates, bool(both_ways))
    return replace(
        with_link_relation(raw, options).with_edges(passing),
        links=links,
        link_split=None,
        labels=None,
        splits=None,
        notes=(*raw.notes, *notes),
    )


def with_link_relation(raw: RawGraph, options: LinkSplit) -> RawGraph:
    """The graph whose recipe, if it is one of tables, names the relation of its links."""
    recipe = raw.feature_recipe or {}
    if options.relation is None or "links" not in recipe:
        return raw
    named = {"relation": raw.relations[_relation(raw, options.relation)].name}
    return replace(raw, feature_recipe=recipe | {"links": recipe["links"] | named})


def link_edges(
    raw: RawGraph, edges: np.ndarray, options: LinkSplit
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which edges are links, and all the nodes of the types that they start and end at."""
    predicted = np.ones(len(edges), bool)
    if options.relation is not None or len(raw.relations) > 1:
        predicted &= raw.edge_types == _relation(raw, options.relation)
    types = np.zeros(raw.nodes, np.uint8) if raw.types is None else raw.types
    of_type = (np.isin(types, np.unique(types[end[predicted]])) for end in edges.T)
    sources, candidates = (np.flatnonzero(each).astype(np.int32) for each in of_type)
    return predicted, sources, candidates


def unordered_keys(pairs: np.ndarray) -> np.ndarray:
    """A key that a pair shares with its reverse."""
    return pair_keys(np.column_stack([np.minimum(*pairs.T), np.maximum(*pairs.T)]))


def _relation(raw: RawGraph, name: str | None) -> int:
    """The number of the relation with this whole name, or of the only one with this verb."""
    names = [each.name for each in raw.relations]
    if name is None:
        raise InputError(f"Name the links to predict with --relation: one of {listed(names)}.")
    found = [at for at, each in enumerate(raw.relations) if each.verb == name]
    if name not in names and len(found) != 1:
        raise InputError(no_such("--relation", "relation", name, names))
    return names.index(name) if name in names else found[0]


def _settle(
    raw: RawGraph, given: np.ndarray, pair_of: np.ndarray, splits: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Fill in each pair's split from those `given` for its edges. Gives the edges that agree."""
    # In time, a link is new only once. Otherwise a later split takes it from an earlier one.
    for split in range(len(SPLITS))[:: -1 if raw.edges_split_by_time else 1]:
        splits[pair_of[given == split]] = split
    agree, which = given == splits[pair_of], "first" if raw.edges_split_by_time else "last"
    count = len(np.unique(pair_of[~agree]))
    note = f"Kept {counted(count, 'link')} only in the {which} of several splits that had it."
    return agree, [note] if count else []


def draw_splits(
    raw: RawGraph, joined: np.ndarray, splits: np.ndarray, options: LinkSplit
) -> list[str]:
    """Move shares of the training pairs to the other `splits`. Gives notes on that."""
    shares, notes = {VAL: options.val_share, TEST: options.test_share}, []
    if raw.edge_splits is None:
        shares = {at: SHARES[at - VAL] if share is None else share for at, share in shares.items()}
    free = np.flatnonzero(splits == TRAIN)
    shuffled = free[np.argsort(hashed(options.split_seed, joined[free]))]
    for split, share in shares.items():
        if share and np.any(splits == split):
            name = SPLITS[split]
            raise InputError(f"{raw.origin} has its own {name} links, so drop --{name}-share.")
        if share:
            drawn, shuffled = np.split(shuffled, [round(share * len(free))])
            splits[drawn] = split
            notes.append(
                f"Drew {100 * share:g}% of the {'training ' * (raw.edge_splits is not None)}links "
                f"for {SPLITS[split]}, with seed {options.split_seed}."
            )
    return notes


def _given_negatives(raw: RawGraph, split: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shared negatives that the data brings for a split, and those of these rows' own."""
    shared, own = np.empty((0, 2), np.int32), np.empty((len(rows), 0), np.int32)
    given = raw.negatives.get(split)
    if given is None or not len(rows):
        return shared, own
    if given.ndim == 2:
        return given.astype(np.int32), own
    places = np.searchsorted(np.flatnonzero(raw.edge_splits == split), rows)
    return shared, given[places, :, 0].astype(np.int32)


def _draw_negatives(
    sources: np.ndarray,
    candidates: np.ndarray,
    taken: np.ndarray,
    count: int,
    seed: tuple[int, int],
) -> np.ndarray:
    """Up to so many distinct pairs, drawn evenly from those whose key is not `taken`."""
    for doublings in range(MOST_DRAWS):
        numbers = np.arange((2 * count + 64) << doublings)
        ends = (
            nodes[hashed(*seed, end, numbers) % np.uint64(len(nodes))]
            for end, nodes in enumerate((sources, candidates))
        )
        pairs = np.column_stack(list(ends))
        keys, firsts = np.unique(unordered_keys(pairs), return_index=True)
        free = firsts[~are_among(keys, taken) & (pairs[firsts, 0] != pairs[firsts, 1])]
        if len(free) >= count or len(numbers) > 16 * len(sources) * len(candidates):
            break
    return pairs[np.sort(free)[:count]]
