"""The losses, and their settings. Each is a case of its task's kernel in `backends/protocol.py`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from gnndask.errors import InputError
from gnndask.nn.tasks import CLASSIFICATION, LINKS, REGRESSION, TASKS
from gnndask.options import Options, choice, flag, option


class LossFunction(NamedTuple):
    """A loss, as a case of its tasks' kernels."""

    tasks: tuple[str, ...]
    setting: str  # its field of `LossOptions`, if it has one
    form: Callable[[Any], tuple[float, float]]  # from that setting, the numbers that select it


LOSSES = {
    # −log p of the truth, which with smoothing is mixed with an even share for each outcome
    "cross-entropy": LossFunction(CLASSIFICATION, "label_smoothing", lambda share: (0.0, share)),
    # Lin et al.'s −(1 − p)^γ · log p, in which nodes that are already right count for less
    "focal": LossFunction(CLASSIFICATION, "focal_gamma", lambda gamma: (gamma, 0.0)),
    # e², with the error e in standard deviations of the training targets; for links, of every pair
    "mse": LossFunction(REGRESSION + LINKS, "", lambda _: (math.inf, 1.0)),
    # e² / 2 up to |e| = δ, and linear from there on, so that outliers pull less
    "huber": LossFunction(REGRESSION, "huber_delta", lambda delta: (delta, 0.5)),
    # a link against its negatives; see `pair_loss` in `backends/protocol.py`
    **dict.fromkeys(("softmax", "bpr", "bce"), LossFunction(LINKS, "", lambda _: (0.0, 0.0))),
}


@dataclass(frozen=True)
class LossOptions(Options):
    """The options that choose a loss and set it up."""

    loss: choice(LOSSES) | None = option(  # type: ignore[valid-type]
        None, "Training", "By default cross-entropy; mse for regression, and softmax for links."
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

    def loss_form(self, task: str) -> tuple[float, float]:
        """The chosen loss's `form`. Refuses a loss of another task, or another loss's setting."""
        chosen = self.loss or TASKS[task].loss
        if task not in LOSSES[chosen].tasks:
            fitting = ", ".join(name for name, each in LOSSES.items() if task in each.tasks)
            raise InputError(
                f"This graph's task is {task}, so --loss is one of {fitting}, not {chosen}."
            )
        for name, (_, setting, _) in LOSSES.items():
            if name != chosen and vars(self).get(setting) != vars(LossOptions).get(setting):
                raise InputError(f"{flag(setting)} is for --loss {name}.")
        return LOSSES[chosen].form(vars(self).get(LOSSES[chosen].setting))
