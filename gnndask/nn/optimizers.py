"""Optimisers, as in PyTorch. Weight decay is added to the gradient: g = gradient + decay · p."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple


class Group(NamedTuple):
    """A parameter with settings of its own."""

    name: str
    lr: float
    weight_decay: float


class AdamScalars(NamedTuple):
    """g = gradient_scale · gradient + weight_decay · p;  m = β₁m + (1 − β₁)g;  v likewise, of g²

    p = shrink · p − step_size · m / (√v / correction + ε)
    """

    gradient_scale: float
    weight_decay: float
    step_size: float
    correction: float
    beta1_complement: float  # since 1 − 0.999 in 32 bits is wrong in the fifth digit
    beta2_complement: float
    epsilon: float
    shrink: float


class SgdScalars(NamedTuple):
    """The SGD kernel's scalars. With g as in Adam:  v = momentum · v + g;  p −= lr · v"""

    gradient_scale: float
    weight_decay: float
    lr: float
    momentum: float


@dataclass(frozen=True)
class Optimizer(ABC):
    """An update rule. Its kernel updates its state, at first zeros, and the parameters."""

    kernel: ClassVar[str]  # the backend's method
    slots: ClassVar[int]  # values of state per parameter
    lr: float
    weight_decay: float = 0.0
    groups: tuple[Group, ...] = ()
    clip: float | None = None  # the greatest norm of a member's whole gradient

    @abstractmethod
    def scalars(self, number: int, lr: float, decay: float, scale: float) -> tuple[float, ...]:
        """What the kernel needs for a step, counted from 1. The gradient's scale comes first."""


@dataclass(frozen=True, kw_only=True)
class Adam(Optimizer):
    """m = β₁m + (1 − β₁)g;  v = β₂v + (1 − β₂)g²;  p −= lr · m̂ / (√v̂ + ε)."""

    kernel, slots = "adam", 2
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def scalars(self, number: int, lr: float, decay: float, scale: float) -> AdamScalars:
        corrected = lr / (1 - self.beta1**number), math.sqrt(1 - self.beta2**number)
        return AdamScalars(
            scale, decay, *corrected, 1 - self.beta1, 1 - self.beta2, self.epsilon, 1
        )


class AdamW(Adam):
    """Adam, but the decay is p −= lr · decay · p, and stays out of g."""

    def scalars(self, number: int, lr: float, decay: float, scale: float) -> AdamScalars:
        return super().scalars(number, lr, 0.0, scale)._replace(shrink=1 - lr * decay)


@dataclass(frozen=True, kw_only=True)
class SGD(Optimizer):
    """v = momentum · v + g;  p −= lr · v."""

    kernel, slots = "sgd", 1
    momentum: float = 0.0

    def scalars(self, number: int, lr: float, decay: float, scale: float) -> SgdScalars:
        return SgdScalars(scale, decay, lr, self.momentum)


OPTIMIZERS: dict[str, type[Optimizer]] = {"adam": Adam, "adamw": AdamW, "sgd": SGD}
