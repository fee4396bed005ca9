"""Optimisers, as in PyTorch. Weight decay is added to the gradient: g = gradient + decay · p."""

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class Adam:
    """m = β₁m + (1 − β₁)g;  v = β₂v + (1 − β₂)g²;  p −= lr · m̂ / (√v̂ + ε)."""

    slots: ClassVar[int] = 2  # values of state per parameter
    lr: float
    weight_decay: float = 0.0
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8


@dataclass(frozen=True)
class SGD:
    """v = momentum · v + g;  p −= lr · v."""

    slots: ClassVar[int] = 1
    lr: float
    weight_decay: float = 0.0
    momentum: float = 0.0


Optimizer = Adam | SGD
