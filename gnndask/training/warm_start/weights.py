"""A saved model's weights in the shapes of another network, so that it computes what they did."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import block_diag, csr_array, diags_array, eye_array, kron

from gnndask.nn import ops
from gnndask.nn.network import TARGET_MEAN, TARGET_SCALE, Network
from gnndask.nn.tasks import Task
from gnndask.nn.value import in_order
from gnndask.plan.parameters import ParameterLayout
from gnndask.runs.model_file import TrainedModel
from gnndask.training.warm_start.axes import (
    Axes,
    Axis,
    Classes,
    EdgeFeatures,
    Relations,
    Span,
    Stacked,
)
from gnndask.training.warm_start.features import FeatureMatch

UNLIKELY = -4.0  # a new class's logit beside the mean of the others', and a new label's own


class Names(NamedTuple):
    """The saved classes or relations, these, and the saved one that each of these is, if any."""

    then: Sequence[str]
    now: Sequence[str]
    pairs: Mapping[int, int]

    @classmethod
    def match(cls, then: Sequence[str], now: Sequence[str]) -> "Names":
        """By name or, where no name is shared and they are equally many, by position."""
        places = {name: at for at, name in enumerate(then)}
        pairs = {at: places[name] for at, name in enumerate(now) if name in places}
        in_place = range(len(now) if len(then) == len(now) else 0)
        return cls(then, now, pairs or dict(enumerate(in_place)))

    def matrix(self) -> csr_array | None:
        places, shape = (
            (list(self.pairs), list(self.pairs.values())),
            (len(self.now), len(self.then)),
        )
        return csr_array((np.ones(len(self.pairs)), places), shape) if self.pairs else None


class Matches(NamedTuple):
    """How all that has a name in a graph follows from that of the saved model's."""

    features: FeatureMatch
    edge_features: FeatureMatch
    classes: Names
    relations: Names


class Transfer:
    """Carries each parameter over, and notes where the result cannot be exact."""

    def __init__(
        self, model: TrainedModel, network: Network, matches: Matches, task: Task, seed: int
    ) -> None:
        self._model, self._network, self._task, self._seed = model, network, task, seed
        self._matches, self._features = matches, matches.features
        self._old, self._new = Axes(model.network), Axes(network)
        self._normed: dict[str, csr_array] = {}
        self.reads_relations = False
        self.unscaled = False  # whether some layer could not take the features' change of scale
        self.resized = False  # whether a hidden layer has changed in a way that moves the others
        self.weights: dict[str, np.ndarray] = {}

        norms = {name: self._carry_norm(name) for name in self._new.norms}
        for op in network.parameters:
            saved = self._saved_name(op)
            if saved and op.name not in (TARGET_MEAN, TARGET_SCALE):
                array = self._carried(op, saved)
                self.weights |= {} if array is None else {op.name: array}
        for carried in norms.values():
            self.weights |= carried

    @cached_property
    def _fresh(self) -> dict[str, np.ndarray]:
        layout = ParameterLayout(self._network.parameters)
        return layout.named(layout.initial(self._seed))

    def _saved_name(self, op: ops.Parameter) -> str | None:
        return next((name for name in (op.name, op.own_name) if name in self._model.weights), None)

    def _carried(self, op: ops.Parameter, saved: str) -> np.ndarray | None:
        array, old, new = self._model.weights[saved], self._old, self._new
        height, width = map(int, array.shape)
        then, now = old.columns.get(saved, width), new.columns.get(op.name, op.width)
        inputs = old.rows.get(saved, height), new.rows.get(op.name, op.rows)
        rows = self._whole_map(*inputs, (op.rows, height), are_inputs=True)
        columns = self._whole_map(then, now, (op.width, width), are_inputs=False)
        if rows is None or columns is None:
            return None
        if _is_identity(rows) and _is_identity(columns):
            return array
        carried = (columns @ (rows @ array.astype(np.float64)).T).T
        added = columns.sum(axis=1) == 0
        if not (isinstance(then, Classes) and isinstance(now, Classes)):
            carried[:, added] = self._fresh[op.name][:, added]
            return carried
        if self._task.exclusive:  # so that a new class never wins, whatever the others' level
            by_head = carried.reshape(op.rows, now.heads, -1)
            means = by_head[:, :, list(self._matches.classes.pairs)].mean(axis=2)
            carried = np.where(added, np.repeat(means, by_head.shape[2], axis=1), carried)
        if op.name in new.biases and not self._task.continuous:
            carried[:, added] += UNLIKELY
        self.resized |= bool(added.any()) and len(added) in self._normalised_widths
        return carried

    def _whole_map(
        self, then: Axis, now: Axis, shape: tuple[int, int], are_inputs: bool
    ) -> csr_array | None:
        """As `_map`, but an axis with another meaning and the same size goes by position."""
        if type(then) is not type(now):
            return csr_array(eye_array(shape[0])) if shape[0] == shape[1] else None
        matrix = self._map(then, now, are_inputs)
        return matrix if matrix is not None and matrix.shape == shape else None

    def _map(self, then: Axis, now: Axis, are_inputs: bool) -> csr_array | None:
        """The [now, then] matrix that takes a saved axis to this one, or None if none does."""
        matches = self._matches
        match then, now:
            case int(), int():
                return self._map_hidden(then, now)
            case Span(), Span():
                return self._map_span(then, now, are_inputs)
            case Classes(), Classes() if then == now:
                return _stacked(csr_array(eye_array(now.heads)), matches.classes.matrix())
            case Relations(), Relations():
                self.reads_relations = True
                return matches.relations.matrix()
            case EdgeFeatures(), EdgeFeatures() if (edges := matches.edge_features).pairs:
                edges.lost |= _unread(edges.matrix(), range(len(edges.then))) - edges.always_zero
                return edges.matrix()
            case Stacked(), Stacked():
                pairs = (then.outer, now.outer), (then.inner, now.inner)
                return _stacked(*(self._map(*pair, are_inputs) for pair in pairs))
            case tuple(), tuple() if len(then) == len(now):
                parts = [self._map(*pair, are_inputs) for pair in zip(then, now, strict=True)]
                return None if any(each is None for each in parts) else csr_array(block_diag(parts))
        return None

    def _map_hidden(self, then: int, now: int) -> csr_array | None:
        """As in GIN, a last hidden layer may be as wide as the classes are many."""
        if then != now:
            classes = self._matches.classes
            if (then, now) != (len(classes.then), len(classes.now)) or not classes.pairs:
                return None
            self.resized |= now < then or now in self._normalised_widths
        return csr_array(eye_array(now, then))

    def _map_span(self, then: Span, now: Span, are_inputs: bool) -> csr_array | None:
        match, scales = self._features, then.scales and now.scales
        if not match.pairs:
            return None
        matrix = match.matrix(scaled=scales and are_inputs)
        if are_inputs:
            matrix = self._normed.get(now.norm or "", matrix) if scales else matrix
            self.unscaled |= not scales and not match.is_identity
            self.unscaled |= bool(match.extras) and not (then.adds_up and now.adds_up)
        elif scales and now.offset and not now.norm:  # what is added to a feature takes its scale
            factors = [match.factors.get(at, 1) for at in range(len(match.now))]
            matrix = csr_array(diags_array(1 / np.array(factors)) @ matrix)
        block = matrix[list(now.features)][:, list(then.features)]
        match.lost |= _unread(block, then.features) - (set() if then.offset else match.always_zero)
        return block

    def _carry_norm(self, name: str) -> dict[str, np.ndarray]:
        """A batch norm of the features takes up their change of scale, for the layers after it."""
        norm, match = self._new.norms[name], self._features
        own: Sequence[ops.Parameter] = [x.op for x in norm.inputs[1:]]  # type: ignore[misc]
        saved = [self._saved_name(op) for op in own]
        if match.is_identity or not match.pairs or saved[0] not in self._old.norms:
            return {}
        then, epsilon = self._old.norms[saved[0]], vars(norm.op)["epsilon"]
        before, after = (_columns_of(each.inputs[0].op) for each in (then, norm))
        # In the order weight, bias, mean and variance, and for all features of either graph.
        old = np.tile([[1.0], [0.0], [0.0], [1.0]], len(match.then))
        new = np.tile([[1.0], [0.0], [0.0], [1.0]], len(match.now))
        old[:, before] = [self._model.weights[str(each)][0] for each in saved]
        ours, theirs = list(match.pairs), list(match.pairs.values())
        factors = np.array([match.factors.get(at, 1) for at in ours])
        old_slopes = old[0] / np.sqrt(old[3] + epsilon)
        new[1:, ours] = old[1:, theirs] / [factors**0, factors, factors**2]
        new[0, ours] = old_slopes[theirs] * factors * np.sqrt(new[3, ours] + epsilon)
        slopes = new[0] / np.sqrt(new[3] + epsilon)
        inverse = np.divide(1, slopes, out=np.zeros_like(slopes), where=slopes != 0)
        matrix = csr_array(diags_array(inverse) @ match.matrix() @ diags_array(old_slopes))
        offsets = old[1] - old_slopes * old[2] - (new[1] - slopes * new[2]) @ matrix
        new[1, ours] += offsets[theirs]
        # A saved feature that no node has now still gave the next layer its constant offset.
        self.unscaled |= bool(np.any(abs(np.delete(offsets, theirs)) > 1e-6))
        self._normed[name] = matrix
        return {op.name: values[None, after] for op, values in zip(own, new, strict=True)}

    @cached_property
    def _normalised_widths(self) -> set[int]:
        """Those at which each column depends on all the others."""
        values = in_order([self._network.logits])
        return {value.width for value in values if isinstance(value.op, ops.RowWise)}


def _stacked(outer: csr_array | None, inner: csr_array | None) -> csr_array | None:
    return None if outer is None or inner is None else csr_array(kron(outer, inner))


def _unread(matrix: csr_array, saved: Sequence[int]) -> set[int]:
    return set(np.array(saved)[abs(matrix).sum(axis=0) == 0].tolist())


def _columns_of(features: object) -> list[int]:
    assert isinstance(features, ops.Features)
    return list(features.columns or range(features.width))


def _is_identity(matrix: csr_array) -> bool:
    rows, columns = matrix.shape
    return rows == columns == matrix.count_nonzero() and bool(np.all(matrix.diagonal() == 1))
