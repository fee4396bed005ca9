"""The settings of a run on links, and the layers that follow its model."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

from gnndask.errors import InputError
from gnndask.nn import ops
from gnndask.nn.models import MAX_WIDTH
from gnndask.nn.network import Network, target_units
from gnndask.nn.tracing import Tracing
from gnndask.options import Options, flag, option

POOL, TEMPERATURE = 1024, 0.1  # the defaults of softmax with the dot decoder
EPSILON = 1e-9  # far below the variance of a row, and still a bound on a zero row's gradient


class LinkObjective(NamedTuple):
    """What a run on links minimises."""

    loss: str
    negatives: int
    pooled: bool  # whether many sources share their negatives, so that one product scores them
    uniform: bool = False  # whether negatives have a source of their own, and are no links


@dataclass(frozen=True)
class LinkOptions(Options):
    """The options that only a graph of links takes."""

    dimensions: int = option(
        64, "Links", "The width of the model's rows, which score a pair.", least=2, most=MAX_WIDTH
    )
    decoder: Literal["dot", "mlp"] | None = option(
        None, "Links", "How two rows give a score; by default dot, and mlp for labels on edges."
    )
    decoder_hidden: Sequence[int] = option(
        (64,), "Links", "The widths of the mlp decoder's hidden layers.", least=1, most=MAX_WIDTH
    )
    temperature: float | None = option(
        None,
        "Links",
        f"Score by the rows' correlation over this; 0 keeps them as they are. By default "
        f"{TEMPERATURE} for softmax with the dot decoder, and otherwise 0.",
        least=0,
    )
    negatives: int | None = option(
        None,
        "Links",
        f"For each link; by default {POOL} for softmax with the dot decoder, and otherwise 1.",
        least=1,
        most=1 << 16,
    )
    uniform_negatives: bool = option(
        False, "Links", "Draw both ends of a negative, and leave out those that are links."
    )
    steps_per_epoch: int = option(
        1, "Links", "Steps in an epoch, each on a share of the links.", least=1, most=10**4
    )

    def objective(self, loss: str) -> LinkObjective:
        if loss == "mse":
            if self.negatives or self.uniform_negatives:
                raise InputError("--loss mse takes all pairs, so it has no negatives to choose.")
            if self.decoder == "mlp" and self.decoder_hidden:
                raise InputError("--loss mse needs --decoder dot, or mlp with --decoder-hidden ''.")
            return LinkObjective(loss, 0, False)
        pooled = loss == "softmax" and self.decoder != "mlp" and not self.uniform_negatives
        negatives = self.negatives or (POOL if pooled else 1)
        return LinkObjective(loss, negatives, pooled, self.uniform_negatives)

    def with_decoder(self, network: Network, loss: str, frozen: Sequence[str]) -> Network:
        """The network whose rows the decoder takes, with the decoder's parameters."""
        rows, temperature, pooled = network.logits, self.temperature, self.objective(loss).pooled
        if temperature is None:
            temperature = TEMPERATURE * pooled
        if temperature:
            rows = ops.Standardize(EPSILON)(rows) * (rows.width * temperature) ** -0.5
        hidden = self._hidden(self.decoder == "mlp")
        if self.decoder != "mlp":
            return Network(rows)
        parameters = decoder_parameters((rows.width, *hidden, 1))
        # A loss that only compares scores gives the last bias a gradient of pure rounding.
        kept = parameters if loss == "bce" else parameters[:-1]
        return Network(rows, tuple(map(Tracing(frozen=frozen).parameter, kept)))

    def with_label_decoder(
        self, network: Network, features: int, outputs: int, rescaled: bool, frozen: Sequence[str]
    ) -> Network:
        """The network with an MLP, or for `dot` one layer, from an edge to its outputs."""
        for name in ("temperature", "negatives", "uniform_negatives"):
            if getattr(self, name) != getattr(LinkOptions, name):
                raise InputError(f"{flag(name)} is for links, and not for labels on edges.")
        widths = (3 * network.classes + features, *self._hidden(self.decoder != "dot"), outputs)
        layers = map(Tracing(frozen=frozen).parameter, decoder_parameters(widths))
        units = (each() for each in target_units(outputs) if rescaled)
        return Network(network.logits, (*layers, *units))

    def _hidden(self, wanted: bool) -> Sequence[int]:
        if not wanted and self.decoder_hidden != LinkOptions.decoder_hidden:
            raise InputError("--decoder-hidden is for --decoder mlp.")
        return self.decoder_hidden if wanted else ()


def decoder_parameters(widths: Sequence[int]) -> list[ops.Parameter]:
    """Each layer's weight and then its bias, for an MLP from the first width to the last."""
    return [
        ops.Parameter(f"decoder.{layer}.{name}", rows, width, 0.0, inputs**-0.5)
        for layer, (inputs, width) in enumerate(pairwise(widths))
        for name, rows in (("weight", inputs), ("bias", 1))
    ]
