"""The losses, and their settings. Each is a case of its task's kernel in `backends/protocol.py`."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import ClassVar

from gnndask.errors import InputError
from gnndask.nn.tasks import CLASSIFICATION, REGRESSION, TASKS
from gnndask.options import Options, choice, flag, option


@dataclass(frozen=True)
class Loss(ABC):
    """A loss function and its settings, whose fields are named as in `LossOptions`."""

    name: ClassVar[str]
    tasks: ClassVar[tuple[str, ...]]

    @abstractmethod
    def scalars(self) -> tuple[float, float]:
        """The two numbers that select this loss in its task's kernel, as `form`."""


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """−log p of the truth, which with smoothing is mixed with an even share for each outcome."""

    name, tasks = "cross-entropy", CLASSIFICATION
    label_smoothing: float = 0.0

    def scalars(self) -> tuple[float, float]:
        return 0.0, self.label_smoothing


@dataclass(frozen=True)
class Focal(Loss):
    """Lin et al.'s −(1 − p)^γ · log p, in which nodes that are already right count for less."""

    name, tasks = "focal", CLASSIFICATION
    focal_gamma: float = 2.0

    def scalars(self) -> tuple[float, float]:
        return self.focal_gamma, 0.0


@dataclass(frozen=True)
class SquaredError(Loss):
    """e², with the error e in standard deviations of the training targets."""

    name, tasks = "mse", REGRESSION

    def scalars(self) -> tuple[float, float]:
        return math.inf, 1.0


@dataclass(frozen=True)
class Huber(Loss):
    """e² / 2 up to |e| = δ, and linear from there on, so that outliers pull less."""

    name, tasks = "huber", REGRESSION
    huber_delta: float = 1.0

    def scalars(self) -> tuple[float, float]:
        return self.huber_delta, 0.5


LOSSES: dict[str, type[Loss]] = {
    loss.name: loss for loss in (CrossEntropy, Focal, SquaredError, Huber)
}


@dataclass(frozen=True)
class LossOptions(Options):
    """The options that choose a loss and set it up."""

    loss: choice(LOSSES) | None = option(  # type: ignore[valid-type]
        None, "Training", "By default cross-entropy, and mse for regression."
    )
    label_smoothing: float = option(
        0.0,
        "Training",
        "The share of cross-entropy's truth that is spread evenly.",
        least=0,
        most=1,
    )
    focal_gamma: float = option(2.0, "Training", "The focal loss's exponent.", least=0, most=100)
    huber_delta: float = option(
        1.0, "Training", "Where huber turns linear, in the targets' standard deviations.", above=0
    )

    def loss_for(self, task: str) -> Loss:
        """Build the chosen loss. Refuses one of another task, or another loss's setting."""
        kind = LOSSES[self.loss or TASKS[task].loss]
        if task not in kind.tasks:
            fitting = ", ".join(name for name, each in LOSSES.items() if task in each.tasks)
            raise InputError(
                f"This graph's task is {task}, so --loss is one of {fitting}, not {kind.name}."
            )
        for other in LOSSES.values():
            for each in fields(other) if other is not kind else ():
                if getattr(self, each.name) != each.default:
                    raise InputError(f"{flag(each.name)} is for --loss {other.name}.")
        return kind(**self.fields_of(kind))
