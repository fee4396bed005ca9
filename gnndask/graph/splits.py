"""Checks the user's splits against the labels, or draws a split where there is none."""

from __future__ import annotations

from collections import Counter

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import NO_LABEL, NO_SPLIT, TEST, TRAIN, VAL
from gnndask.graph.raw import RawGraph, counted

HELD_OUT = 0.2  # of each class, for validation and again for test
SEED = 0


def settle_splits(raw: RawGraph) -> tuple[np.ndarray, list[str]]:
    """Splits in which every node has a label, and notes on what was assumed."""
    if raw.labels is None or not raw.class_names:
        note = "There are no labels: this graph serves for prediction, not for training."
        return np.full((raw.nodes, 1), NO_SPLIT, np.uint8), [note]
    unlabelled = raw.labels == NO_LABEL
    notes = []
    if count := int(unlabelled.sum()):
        notes.append(f"Found {counted(count, 'node')} with no label, kept to pass messages.")
    spellings = Counter(name.casefold() for name in raw.class_names)
    if alike := [name for name in raw.class_names if spellings[name.casefold()] > 1]:
        notes.append(f"Kept as separate classes, though only letter case differs: {alike[:12]}.")
    if raw.splits is None:
        notes.append(
            f"There is no split: drew {1 - 2 * HELD_OUT:.0%} of each class for training, "
            f"{HELD_OUT:.0%} for validation and {HELD_OUT:.0%} for test, with seed {SEED}."
        )
        return stratified_split(raw.labels)[:, None], notes

    if len(rows := np.flatnonzero(unlabelled & (raw.splits == TRAIN).any(axis=1))):
        raise InputError(
            f"{raw.origin}: {raw.node_name(rows[0])} is marked for training but has no label "
            f"({counted(len(rows), 'such node')})."
        )
    if count := int((raw.splits[unlabelled] != NO_SPLIT).any(axis=1).sum()):
        notes.append(f"Left {counted(count, 'unlabelled node')} out of validation and test.")
    return np.where(unlabelled[:, None], np.uint8(NO_SPLIT), raw.splits), notes


def stratified_split(labels: np.ndarray) -> np.ndarray:
    """Every class keeps at least one node for training."""
    # A bit generator's raw stream is the part of NumPy's randomness that no release changes.
    shuffled = np.lexsort((np.random.PCG64(SEED).random_raw(len(labels)), labels))
    _, starts, sizes = np.unique(labels[shuffled], return_index=True, return_counts=True)
    place = np.arange(len(labels)) - np.repeat(starts, sizes)
    held_out = np.repeat(np.rint(HELD_OUT * sizes), sizes)
    split = np.empty(len(labels), np.uint8)
    split[shuffled] = np.select([place < held_out, place < 2 * held_out], [VAL, TEST], TRAIN)
    split[labels == NO_LABEL] = NO_SPLIT
    return split
