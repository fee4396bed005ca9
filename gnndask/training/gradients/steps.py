"""`gd.steps`: training a pass at a time, for a loss of the caller's own.

The weights, the optimiser's state and the gradient so far all live in this process. Workers hold
nothing that cannot be made again, so losing one loses nothing.
"""

import logging
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from gnndask.backends.cpu.backend import CpuBackend
from gnndask.errors import InputError, TrainingError
from gnndask.graph.graph import SPLITS, Graph
from gnndask.graph.reach import FAR
from gnndask.graph.shifts import unshifted
from gnndask.graph.store import check_unchanged
from gnndask.nn.losses import LossOptions
from gnndask.nn.models import MAX_WIDTH
from gnndask.nn.network import Model, Network
from gnndask.nn.tasks import Regression
from gnndask.options import declared_options, no_such, refuse_unknown
from gnndask.plan.parameters import ParameterLayout
from gnndask.runtime import single_pass
from gnndask.runtime.job import Job, State
from gnndask.runtime.records import Record
from gnndask.runtime.runner import Runner
from gnndask.runtime.updater import Descent
from gnndask.training import parameters
from gnndask.training.jobs import make_job, open_graph
from gnndask.training.recording.outcome import best_model, summarise
from gnndask.training.run import Run
from gnndask.training.runners import load_job, open_runner
from gnndask.training.scoring.assessor import Assessor
from gnndask.training.setting_up import describe_run
from gnndask.training.settings import Placement, Settings
from gnndask.training.warm_start.source import centred_like, without_run
from gnndask.training.warm_start.start import read_start

# Settings of `train` that the caller's loop replaces, and how.
_LEFT_TO_THE_CALLER = {
    "accumulate": "Call forward and backward several times before a step.",
    **dict.fromkeys(("class_weights", "balance_classes"), "Weigh the classes in your own loss."),
    **{each.name: "The loss is your own." for each in declared_options(LossOptions)},
    "threshold": "Give it to to_run().predict.",
    **dict.fromkeys(("eval_every", "patience"), "Evaluate with forward(training=False)."),
    **dict.fromkeys(
        ("out", "resume", "checkpoint_every", "tensorboard"),
        "Save with to_run().save(path), and go on with init_from.",
    ),
}

log = logging.getLogger(__name__)


@contextmanager
def steps(
    model: Model,
    graph: Graph | str | Path,
    *,
    outputs: int | None = None,
    client: object | None = None,
    **options: Any,
) -> Iterator["Steps"]:
    """Train with a loss of your own: `with gd.steps(model, graph) as s:`.

    Args:
        graph: a graph, or anything that `gd.load` takes.
        outputs: so many plain numbers per node, in place of one per class or target. The graph
            then needs no labels.
        client: a `distributed.Client` to run the passes on. By default, this process does.
        options: those of `gd.train` that concern neither its loss, its loop nor its files.
    """
    refuse_unknown(options, Settings, Placement)
    for name in options.keys() & _LEFT_TO_THE_CALLER:
        raise InputError(f"gd.steps has no setting {name!r}. {_LEFT_TO_THE_CALLER[name]}")
    options, saved = without_run(options)
    settings, placement = Settings.among(options), Placement.among(options)
    data, graph = graph, open_graph(graph, settings.undirected)
    if graph.earlier:
        raise InputError(
            "gd.steps runs every pass on one graph, so it cannot keep a split by time. Give it "
            "graph.for_training, and score with to_run().predict(graph)."
        )
    saved = saved or read_start(settings.init_from)
    graph = centred_like(saved, graph, data, settings, placement)
    for note in graph.notes:
        log.info("%s", note)
    modelled = graph if outputs is None else _with_plain_outputs(graph, outputs)
    job, _ = make_job(model, modelled, settings, saved)
    request = replace(
        job.request,
        # The loss may be of any node.
        graph=replace(job.request.graph, subset_sizes=(), scored_sizes=()),
        evaluate=outputs is None,
        outputs=job.request.outputs or ("logits",),
        alternate=False,
        handed_gradient=True,
    )
    described = describe_run(model, data, settings, placement)
    events: list[str] = []
    with open_runner(placement, client, lambda kind, _: events.append(kind)) as runner:
        hops = np.full(graph.nodes, FAR, np.uint8)
        job = load_job(runner, replace(job, request=request), graph, hops, placement)
        session = Steps(runner, job, graph, modelled, described, events)
        try:
            yield session
        finally:
            session._runner = None


def _with_plain_outputs(graph: Graph, outputs: int) -> Graph:
    """A regression whose constant targets leave the outputs in their own units."""
    if not (isinstance(outputs, Integral) and 1 <= int(outputs) <= MAX_WIDTH):
        raise InputError(f"outputs is a whole number from 1 to {MAX_WIDTH:,}, not {outputs!r}.")
    splits = np.zeros((graph.nodes, graph.splits.shape[1]), np.uint8)
    return replace(
        graph,
        task=Regression.name,
        class_names=tuple(map(str, range(outputs))),
        targets=np.broadcast_to(np.float32(0), (graph.nodes, outputs)),
        target_shifts=(),
        splits=splits,
    )


class ByName(Mapping[str, np.ndarray]):
    """Arrays by their parameter's name. Assign to one, or change it in place."""

    def __init__(self, network: Network, layout: ParameterLayout, flat: np.ndarray) -> None:
        self._network, self._layout, self._flat = network, layout, flat
        self._names = list(layout.named(flat))

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._names:
            raise KeyError(no_such("This", "parameter here", str(name), self._names))
        return self._layout.view(self._flat, name)

    def __setitem__(self, name: str, array: Any) -> None:
        self.update({name: array})

    def update(self, arrays: Mapping[str, Any]) -> None:
        """Sets all of them, or none."""
        arrays = parameters.checked(self._network, arrays)
        for name in arrays.keys() - self._names:
            raise InputError(f"{name} is not trained, so it has no gradient.")
        for name, array in arrays.items():
            self[name][...] = array

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<Arrays of the shapes { ({name: self[name].shape for name in self}) }>"


class Steps:
    """The forward, backward and optimiser steps of `gd.steps`. Rows are in the input's order."""

    def __init__(
        self,
        runner: Runner,
        job: Job,
        graph: Graph,
        modelled: Graph,
        settings: dict[str, Any],
        events: list[str],
    ) -> None:
        self._runner: Runner | None = runner
        self._job, self._graph, self._modelled = job, graph, modelled
        self._settings, self._events = settings, events
        self._input_rows = np.asarray(graph.input_rows)
        self._layout = layout = ParameterLayout(job.network.parameters)
        self._descent = Descent(job.optimizer, layout, CpuBackend(), np.zeros)
        self._initial = State.initial(job)
        self._weights = ByName(job.network, layout, self._initial.weights.copy())
        self._gradients = ByName(job.network, layout, np.zeros(layout.trained_size, np.float32))
        self._moments = self._initial.moments
        members = len(job.network.members)
        self._shape = (graph.nodes, *[members] * (members > 1), job.network.classes)
        self._passes = 0
        self._forward_weights: np.ndarray | None = None
        self._statistics_are_due = False
        self._history: list[Record] = []
        self._stepped_at = time.perf_counter()

    @property
    def weights(self) -> ByName:
        """All parameters, and running statistics. A linear map's is [inputs, outputs]."""
        return self._weights

    @property
    def gradients(self) -> ByName:
        """The trained parameters' gradients, summed since the last step."""
        return self._gradients

    @property
    def targets(self) -> np.ndarray:
        """Each node's class, counted from 0 and −1 for none; or its [nodes, outputs] targets."""
        graph = self._graph
        return self._in_input_order([graph.labels if graph.targets is None else graph.targets])

    def mask(self, split: str) -> np.ndarray:
        """Which nodes are in "train", "val" or "test"."""
        if split not in SPLITS:
            raise InputError(no_such("mask", "split", str(split), SPLITS))
        stored = self._graph.splits[:][:, self._job.split]
        return self._in_input_order([stored == SPLITS.index(split)])

    def forward(self, training: bool = True) -> np.ndarray:
        """The logits, as [nodes, outputs], or an ensemble's as [nodes, members, outputs].

        Each training pass has new dropout. Evaluation has none, and uses running statistics.
        """
        runner, weights, number = self._open_runner(), self._weights._flat.copy(), self._passes
        cut = partial(runner.sharding.cut, weights)
        if training:
            parts = runner.call(single_pass.forward_partition, lambda *own: (cut(*own), number))
            self._passes, self._forward_weights = number + 1, weights
            self._statistics_are_due = True
        else:
            outputs = runner.call(single_pass.predict_partition, lambda *own: (cut(*own),))
            parts = [each["logits"] for each in outputs]
        logits = self._in_input_order(parts).reshape(self._shape)
        return unshifted(logits, self._modelled.target_shifts)

    def backward(self, gradient: Any) -> None:
        """Add to `gradients`, from your loss's gradient by the last training pass's logits."""
        runner, weights, number = self._open_runner(), self._forward_weights, self._passes - 1
        if weights is None:
            raise InputError("backward needs a training pass since the last step: call forward().")
        handed = self._checked(gradient).reshape(self._graph.nodes, -1, self._shape[-1])
        cut, rows = partial(runner.sharding.cut, weights), self._input_rows
        results = runner.call(
            single_pass.backward_partition,
            lambda start, stop: (cut(start, stop), number, handed[rows[start:stop]]),
        )
        added, moved = (
            runner.sharding.join([each[at] for each in results], runner.partitioning.bounds)
            for at in (0, 1)
        )
        self._gradients._flat = self._gradients._flat + added
        if self._statistics_are_due:
            np.copyto(self._weights._flat, moved, where=moved != weights)
            self._statistics_are_due = False

    def step(self, loss: float | None = None) -> None:
        """Take the optimiser's step, and clear `gradients`. `loss` is only for the history."""
        number, gradient = len(self._history) + 1, self._gradients._flat
        weights, moments = self._weights._flat.copy(), self._moments.copy()
        factor = self._job.schedule.lr_factor(number)
        loss = None if loss is None else float(loss)
        self._descent.set_scalars(number, factor, 1.0)
        self._descent.descend(weights, gradient, moments)
        if not np.isfinite(weights).all():
            raise TrainingError(
                f"Step {number} would make the weights NaN or infinite, and was not taken."
            )
        self._weights._flat, self._moments = weights, moments
        self._gradients._flat, self._forward_weights = np.zeros_like(gradient), None
        started, self._stepped_at = self._stepped_at, time.perf_counter()
        self._history.append(
            {
                "epoch": number,
                "loss": loss if loss is not None and math.isfinite(loss) else None,
                "lr": self._job.optimizer.lr * factor,
                "train_seconds": self._stepped_at - started,
                "eval_seconds": 0.0,
                "partitions": [],
            }
        )

    def to_run(self) -> Run:
        """A run with the present weights and their scores, which later steps leave as it is."""
        runner, job, weights = self._open_runner(), self._job, self._weights._flat.copy()
        parameters.checked(job.network, self._weights)
        epoch = len(self._history)
        state = self._initial._replace(
            epoch=epoch,
            weights=weights,
            best_weights=weights,
            best_epochs=np.full_like(self._initial.best_epochs, epoch),
            ending="epochs",
        )
        if job.request.evaluate:
            state = single_pass.score_best(runner, state)
        settings = self._settings | {"model": None, "epochs": epoch}  # no command repeats this run
        recoveries = self._events.count("recovered")
        summary = summarise(job, self._modelled, state, [], settings, runner.workers, recoveries)
        model = best_model(job, self._modelled, state, self._settings["model"])
        model, summary = Assessor(job, self._modelled).completed(model, summary)
        return Run(model, summary, list(self._history), None, self._graph)

    def _open_runner(self) -> Runner:
        if self._runner is None:
            raise InputError("This needs the workers, so it belongs inside the `with` block.")
        check_unchanged(self._graph)
        return self._runner

    def _checked(self, gradient: Any) -> np.ndarray:
        array = np.asarray(gradient)
        if array.shape != self._shape:
            raise InputError(
                f"The gradient has the logits' shape, {self._shape}, and not {array.shape}. "
                "Give zeros for the nodes that are not in your loss."
            )
        if array.dtype.kind not in "fiu":
            raise InputError(f"The gradient is of real numbers, not of {array.dtype}.")
        with np.errstate(over="ignore"):
            array = array.astype(np.float32, copy=False)
        if not (finite := np.isfinite(array)).all():
            raise InputError(
                f"The gradient is NaN or infinite in row {np.argwhere(~finite)[0, 0]}."
            )
        return array

    def _in_input_order(self, parts: list[np.ndarray]) -> np.ndarray:
        rows = np.concatenate([part[:] for part in parts])
        ordered = np.empty_like(rows)
        ordered[self._input_rows] = rows
        return ordered
