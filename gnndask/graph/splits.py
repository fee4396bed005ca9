"""Checks the user's splits against the labels, or draws a split where there is none."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import NO_LABEL, NO_SPLIT, TEST, TRAIN, VAL
from gnndask.graph.raw import Labels, RawGraph, counted, note_on_case

HELD_OUT = 0.2  # of each class, for validation and again for test
SEED = 0
_DRAWN = "There is no split: drew"


def resolve_labels(raw: RawGraph, optional: bool) -> tuple[Labels, np.ndarray]:
    """The labels, with notes on what was assumed, and splits in which every node has one.

    Labels that are `optional`, as for prediction, are left out where they would be refused.
    """
    unsplit = np.full((raw.nodes, 1), NO_SPLIT, np.uint8)
    if raw.links and raw.links.labelled and isinstance(raw.labels, Labels):
        return raw.labels, unsplit
    note = "There are no labels: this graph serves for prediction, not for training."
    try:
        if isinstance(raw.labels, InputError):
            raise raw.labels
        if raw.labels is not None and raw.labels.names:
            splits, notes = _resolve_splits(raw, raw.labels)
            return replace(raw.labels, notes=(*raw.labels.notes, *notes)), splits
    except InputError as error:
        if not optional:
            raise
        note = f"Left out the labels, which prediction does not need. {error}"
    none = Labels(np.full(raw.nodes, NO_LABEL, np.int32), (), notes=(note,))
    if raw.links:
        none = replace(none, task="links", notes=())
    return none, unsplit


def _resolve_splits(raw: RawGraph, labels: Labels) -> tuple[np.ndarray, list[str]]:
    unlabelled = labels.codes == NO_LABEL
    notes = []
    if count := int(unlabelled.sum()):
        notes.append(f"Found {counted(count, 'node')} with no label, kept to pass messages.")
    notes += note_on_case(labels.names, "classes" if labels.task == "classes" else "targets")
    if raw.splits is None:
        splits, drawn = drawn_split(labels)
        return splits, notes + drawn

    if len(rows := np.flatnonzero(unlabelled & (raw.splits == TRAIN).any(axis=1))):
        hint = " Write 0s, or [] in a list, where none of the labels applies."
        raise InputError(
            f"{raw.origin}: {raw.node_name(rows[0])} is marked for training but has no label "
            f"({counted(len(rows), 'such node')}).{hint * (labels.task == 'multi-label')}"
        )
    if count := int((raw.splits[unlabelled] != NO_SPLIT).any(axis=1).sum()):
        notes.append(f"Left {counted(count, 'unlabelled node')} out of validation and test.")
    return np.where(unlabelled[:, None], np.uint8(NO_SPLIT), raw.splits), notes


def drawn_split(labels: Labels) -> tuple[np.ndarray, list[str]]:
    """A split as a `Graph` holds it, and the note that says how it was drawn."""
    whole = "each class" if labels.task == "classes" else "the labelled nodes"
    note = (
        f"{_DRAWN} {1 - 2 * HELD_OUT:.0%} of {whole} for training, "
        f"{HELD_OUT:.0%} for validation and {HELD_OUT:.0%} for test, with seed {SEED}."
    )
    return stratified_split(labels.codes)[:, None], [note]


def notes_on_drawing(notes: Iterable[str]) -> tuple[str, ...]:
    """Those of a graph's notes that say that its split was drawn, and not given."""
    return tuple(note for note in notes if note.startswith(_DRAWN))


def stratified_split(labels: np.ndarray) -> np.ndarray:
    """Draw train, validation and test nodes by class. Each keeps at least one for training."""
    # A bit generator's raw stream is the part of NumPy's randomness that no release changes.
    shuffled = np.lexsort((np.random.PCG64(SEED).random_raw(len(labels)), labels))
    _, starts, sizes = np.unique(labels[shuffled], return_index=True, return_counts=True)
    rank = np.arange(len(labels)) - np.repeat(starts, sizes)
    held_out = np.repeat(np.rint(HELD_OUT * sizes), sizes)
    split = np.empty(len(labels), np.uint8)
    split[shuffled] = np.select([rank < held_out, rank < 2 * held_out], [VAL, TEST], TRAIN)
    split[labels == NO_LABEL] = NO_SPLIT
    return split
