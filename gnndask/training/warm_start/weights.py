"""A saved model's weights in the shapes of another network, so that it computes what they did."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from scipy.sparse import block_diag, csr_array, diags_array, eye_array, kron

from gnndask.nn import ops
from gnndask.nn.network import TARGET_MEAN, TARGET_SCALE, Network
from gnndask.nn.tasks import Task
from gnndask.nn.value import in_order
from gnndask.plan.parameters import ParameterLayout
from gnndask.runs.model_file import TrainedModel
from gnndask.training.warm_start.axes import Axes, Axis, Classes, Span
from gnndask.training.warm_start.features import FeatureMatch

UNLIKELY = -4.0  # a new class's logit beside the mean of the others', and a new label's own


class Transfer:
    """Carries each parameter over, and notes where the result cannot be exact."""

    def __init__(
        self,
        model: TrainedModel,
        network: Network,
        features: FeatureMatch,
        classes: Mapping[int, int],
        task: Task,
        seed: int,
    ) -> None:
        """`classes` gives the saved class that each of the network's is, if any."""
        self._model, self._network, self._task, self._seed = model, network, task, seed
        self._features, self._classes = features, classes
        self._old, self._new = Axes(model.network), Axes(network)
        self._normed: dict[str, csr_array] = {}
        self.lost: set[int] = set()  # saved features that some layer no longer gets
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
        then, now = old.columns.get(saved), new.columns.get(op.name)
        sizes = array.shape[0], op.rows
        rows = self._map(old.rows.get(saved), new.rows.get(op.name), *sizes, are_inputs=True)
        columns = self._map(then, now, array.shape[1], op.width, are_inputs=False)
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
            means = by_head[:, :, list(self._classes)].mean(axis=2)
            carried = np.where(added, np.repeat(means, by_head.shape[2], axis=1), carried)
        if op.name in new.biases and not self._task.continuous:
            carried[:, added] += UNLIKELY
        return carried

    def _map(
        self, then: Axis | None, now: Axis | None, before: int, size: int, are_inputs: bool
    ) -> csr_array | None:
        """The [size, before] matrix that takes a saved axis to this one, or None if none does."""
        counts = self._model.network.classes, self._network.classes
        if isinstance(then, Classes) and isinstance(now, Classes):
            if then.heads != now.heads or not self._classes:
                return None
            places = list(self._classes), list(self._classes.values())
            picks = csr_array((np.ones(len(self._classes)), places), counts[::-1])
            return csr_array(kron(eye_array(now.heads), picks))
        if then and now and not (isinstance(then, Classes) or isinstance(now, Classes)):
            if len(then) != len(now):
                return None
            blocks = [self._map_span(*pair, are_inputs) for pair in zip(then, now, strict=True)]
            return None if any(each is None for each in blocks) else csr_array(block_diag(blocks))
        if before != size:
            # As in GIN, a last hidden layer may be as wide as the classes are many.
            if then or now or (before, size) != counts or not self._classes:
                return None
            self.resized |= size < before or size in self._standardized_widths
        return csr_array(eye_array(size, before))

    def _map_span(self, then: Span | int, now: Span | int, are_inputs: bool) -> csr_array | None:
        if isinstance(then, int) or isinstance(now, int):
            return csr_array(eye_array(now)) if then == now and isinstance(now, int) else None
        match, scaled = self._features, are_inputs and then.scales and now.scales
        if not match.pairs:
            return None
        matrix = self._normed.get(now.norm or "", None) if scaled else None
        matrix = match.matrix(scaled) if matrix is None else matrix
        if are_inputs:
            linear = then.adds_up and now.adds_up
            self.unscaled |= not scaled and not match.is_identity
            self.unscaled |= bool(match.extras) and not linear
        block = matrix[list(now.features)][:, list(then.features)]
        unread = np.array(then.features)[abs(block).sum(axis=0) == 0]
        self.lost |= set(unread.tolist()) - match.always_zero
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
    def _standardized_widths(self) -> set[int]:
        values = in_order([self._network.logits])
        return {value.width for value in values if isinstance(value.op, ops.Standardize)}


def _columns_of(features: object) -> list[int]:
    assert isinstance(features, ops.Features)
    return list(features.columns or range(features.width))


def _is_identity(matrix: csr_array) -> bool:
    rows, columns = matrix.shape
    return rows == columns == matrix.count_nonzero() and bool(np.all(matrix.diagonal() == 1))
