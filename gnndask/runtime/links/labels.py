"""The loss and the scores of labels on edges. An edge belongs to its source's partition."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np

from gnndask.backends.protocol import Array
from gnndask.graph.graph import TRAIN
from gnndask.graph.labelled_edges import LabelledEdges
from gnndask.graph.links import hashed, starting_in
from gnndask.nn.tasks import TASKS
from gnndask.plan.program import Result
from gnndask.runtime.exchange import Exchange
from gnndask.runtime.executor import Executor
from gnndask.runtime.job import Job
from gnndask.runtime.links.all_rows import AllRows, on_device
from gnndask.runtime.links.evaluator import PairEvaluator
from gnndask.runtime.links.mlp_decoder import BatchLoss, Group, MlpDecoder
from gnndask.runtime.ranking import ranked_scores
from gnndask.runtime.readings import EpochSums


class LabelLoss:
    """Adds the training edges' losses to the readings, and hands their gradient to the plan."""

    def __init__(self, job: Job, executor: Executor) -> None:
        space, links = executor.space, executor.space.local_graph.shard.links
        assert links and links.labelled
        self._job, self._readings = job, executor.readings.on_device
        self.rows = rows = AllRows(executor, job.network.classes, 0)
        self.own = links.labelled.rows(
            starting_in(links.labelled.pairs, rows.own.start, rows.own.stop)
        )
        self.decoder = MlpDecoder(rows, job.network.decoder_parameters)
        self._gradient = space.zeros(rows.table.shape)
        handed = space.handed_gradient(executor.plan.results[Result("loss")])
        self._hand_over = rows.summing(self._gradient, handed)
        shape = rows.backend.chunks, *self._readings.training.shape[2:]
        self._chunk_sums = space.zeros(shape, np.float64)
        steps, training = job.schedule.steps_per_epoch, self.own.splits[:, 0] == TRAIN
        step_of = hashed(*self.own.pairs.T) % np.uint64(steps)
        self._steps = [self._bind(self.own.rows(training & (step_of == at))) for at in range(steps)]

    def run(self, step: int, number: int, exchange: Exchange) -> None:
        """As `LinkLoss.run`."""
        self.rows.gather(Result("forward"), exchange)
        self._steps[step % len(self._steps)]()
        self._hand_over(exchange)

    def groups(self, edges: LabelledEdges, scale: float, sums: Array) -> list[Group]:
        """Each partition's edges, whose losses and counts are then added to its `sums`."""
        backend, chunk_sums = self.rows.backend, self._chunk_sums

        def add_up(partition: int) -> None:
            backend.sum_partials(chunk_sums, sums[partition, 0], True)
            backend.zero(chunk_sums)

        spans = pairwise(np.searchsorted(edges.pairs[:, 0], self.rows.cuts).tolist())
        loss = self._loss(edges, scale)
        return [Group(slice(*span), loss, partial(add_up, at)) for at, span in enumerate(spans)]

    def _bind(self, edges: LabelledEdges) -> Callable[[], object]:
        scale = self._job.schedule.steps_per_epoch / self._job.request.graph.training_nodes
        groups = self.groups(edges, scale, self._readings.training)
        work = self.decoder.learning(edges.pairs, edges.features, groups, self._gradient)
        return self.rows.backend.record(work)

    def _loss(self, edges: LabelledEdges, scale: float) -> BatchLoss:
        space, request, chunk_sums = self.rows.space, self._job.request, self._chunk_sums
        kernel = getattr(space.backend, TASKS[request.graph.task].kernel)
        splits = on_device(space, edges.splits[:, 0], np.uint8)
        truth = on_device(space, edges.labels)
        if edges.targets is not None:
            truth = on_device(space, edges.targets, space.backend.dtype)
        weights = space.numbers(request.loss_weights or (1.0,) * self._job.network.outputs)

        def loss(outputs: Array, gradient: Array | None, some: slice, chunk: int) -> None:
            known = truth[some], splits[some]
            kernel(outputs, *known, scale, gradient, chunk_sums[chunk], weights, request.loss_form)

        return loss


class LabelEvaluator(PairEvaluator):
    """The `Evaluator` of a run on labelled edges."""

    def __init__(self, job: Job, executor: Executor, loss: LabelLoss) -> None:
        super().__init__(job, executor)
        self._rows, self._own, self._ranked = loss.rows, loss.own, job.ranked_classes
        self._outputs = executor.space.zeros((len(loss.own.pairs), job.network.outputs))
        groups = loss.groups(loss.own, 0.0, executor.readings.on_device.evaluation)
        work = loss.decoder.scoring(loss.own.pairs, self._outputs, loss.own.features, groups)
        self._score_pairs = executor.backend.record(work)

    def _ranking(self, sums: EpochSums, exchange: Exchange) -> np.ndarray:
        known = self._own.labels, self._own.splits[:, 0], self._ranked
        outputs = self._backend.read(self._outputs)
        return np.array([ranked_scores(self._metric, exchange, outputs, *known)])
