"""Optimisers, as in PyTorch. Weight decay is added to the gradient: g = gradient + decay · p."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple


class Group(NamedTuple):
    """A parameter with settings of its own."""

    name: str
    lr: float
    weight_decay: float


@dataclass(frozen=True)
class Optimizer:
    slots: ClassVar[int]  # values of state per parameter
    lr: float
    weight_decay: float = 0.0
    groups: tuple[Group, ...] = ()
    clip: float | None = None  # the greatest norm of a member's whole gradient


@dataclass(frozen=True, kw_only=True)
class Adam(Optimizer):
    """m = β₁m + (1 − β₁)g;  v = β₂v + (1 − β₂)g²;  p −= lr · m̂ / (√v̂ + ε)."""

    slots = 2
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    decoupled: bool = False  # AdamW: the decay is p −= lr · decay · p, and stays out of g


@dataclass(frozen=True, kw_only=True)
class SGD(Optimizer):
    """v = momentum · v + g;  p −= lr · v."""

    slots = 1
    momentum: float = 0.0
