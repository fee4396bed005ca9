"""The built-in models. They follow PyG's basic models, down to the names of their parameters."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import wraps
from typing import Any, Literal

from gnndask.errors import InputError
from gnndask.nn import functional as nn
from gnndask.nn.network import Model
from gnndask.nn.value import Value
from gnndask.options import Options, option, refuse_unknown

MAX_WIDTH = 1 << 16
MAX_LAYERS = 256
MAX_HEADS = 256


@dataclass(frozen=True)
class Stack(Options, Model):
    """Hidden layers of convolution, norm, ReLU and dropout, and then a last convolution."""

    hidden: Sequence[int] = option(
        (64,), "Model", "The width of each hidden layer, such as 256,256.", least=1, most=MAX_WIDTH
    )
    dropout: float = option(0.5, "Model", "Dropout after each hidden layer.", least=0, below=1)
    input_dropout: float = option(0.0, "Model", "Dropout on the features.", least=0, below=1)
    norm: Literal["none", "batch", "layer"] = option("none", "Model", "Norm in hidden layers.")
    residual: bool = option(False, "Model", "Add a linear map of a hidden layer's input to it.")
    input_layer: bool = option(
        False, "Model", "Start with a linear map, ReLU and dropout, as typed nodes always do."
    )
    output_layer: bool = option(False, "Model", "End with a linear map, not a convolution.")
    init: Literal["glorot", "he", "normal", "uniform", "zeros"] | None = option(
        None, "Model", "How linear maps start; by default, as in PyG."
    )
    _: KW_ONLY  # so that each model's own options keep their places
    node_embedding: int | None = option(
        None,
        "Model",
        "Learn a row this wide per node, beside any features.",
        least=1,
        most=MAX_WIDTH,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.hidden) > MAX_LAYERS:
            raise InputError(f"--hidden has at most {MAX_LAYERS} layers, not {len(self.hidden)}.")

    @abstractmethod
    def convolve(self, x: Value, width: int, name: str, last: bool) -> Value: ...

    def forward(self, x: Value, classes: int) -> Value:
        if self.input_layer or nn.node_types():
            x = nn.by_type(x, lambda rows, kind: self._enter(rows, kind, classes))
            x = self._activate(x, last=False) if self.hidden else x
        else:
            x = self._inputs(x, "")
        for layer, width in enumerate(self.hidden):
            result = self.convolve(x, width, f"convs.{layer}", last=False)
            if self.residual:
                result += self._linear(x, width, f"residuals.{layer}", bias=False)
            x = self._activate(self._norm(result, f"norms.{layer}"), layer == len(self.hidden) - 1)
        if self.output_layer:
            return self._linear(x, classes, "output")
        return self.convolve(x, classes, f"convs.{len(self.hidden)}", last=True)

    def _enter(self, x: Value, node_type: str, classes: int) -> Value:
        width, name = (*self.hidden, classes)[0], f"input.{node_type}" if node_type else "input"
        return self._linear(self._inputs(x, node_type), width, name)

    def _inputs(self, features: Value, node_type: str) -> Value:
        parts = [features]
        if self.node_embedding:
            name = f"node_embedding.{node_type}" if node_type else "node_embedding"
            parts.append(nn.node_embedding(self.node_embedding, name=name))
        return nn.concatenate(*(nn.dropout(part, self.input_dropout) for part in parts))

    def _activate(self, x: Value, last: bool) -> Value:
        return nn.dropout(nn.embedding(nn.relu(x)) if last else nn.relu(x), self.dropout)

    def _norm(self, x: Value, name: str) -> Value:
        if self.norm == "batch":
            return nn.batch_norm(x, name=f"{name}.module")
        return nn.layer_norm(x, name=name) if self.norm == "layer" else x

    def _linear(
        self, x: Value, width: int, name: str, bias: bool = True, init: nn.Initialiser = "uniform"
    ) -> Value:
        return nn.linear(x, width, bias=bias, init=self.init or init, name=name)


class GCN(Stack):
    """Kipf and Welling's convolution: D^-½ (A + I) D^-½ · x · W + b."""

    def convolve(self, x: Value, width: int, name: str, last: bool) -> Value:
        x = self._linear(x, width, f"{name}.lin", bias=False, init="glorot")
        return nn.aggregate(x, "gcn") + nn.parameter(1, width, init="zeros", name=f"{name}.bias")


@dataclass(frozen=True)
class Pooling(Stack):
    """A stack whose convolution has a choice of aggregation."""

    aggregation: Literal["mean", "sum", "max", "min"] | None = option(
        None, "Model", "Of the neighbours; by default, the mean in sage and the sum in gin."
    )


class GraphSAGE(Pooling):
    """Hamilton, Ying and Leskovec's convolution: mean of neighbours · W₁ + b + x · W₂."""

    def convolve(self, x: Value, width: int, name: str, last: bool) -> Value:
        pooled = self._linear(nn.aggregate(x, self.aggregation or "mean"), width, f"{name}.lin_l")
        return pooled + self._linear(x, width, f"{name}.lin_r", bias=False)


class GIN(Pooling):
    """Xu, Hu, Leskovec and Jegelka's convolution: MLP(x + sum of neighbours), of two layers."""

    def convolve(self, x: Value, width: int, name: str, last: bool) -> Value:
        x = self._linear(x + nn.aggregate(x, self.aggregation or "sum"), width, f"{name}.nn.lins.0")
        x = nn.relu(self._norm(x, f"{name}.nn.norms.0"))
        return self._linear(x, width, f"{name}.nn.lins.1")


@dataclass(frozen=True)
class GAT(Stack):
    """Veličković et al.'s convolution: attend(x · W) + b.

    The heads share a hidden width, and are averaged in the last layer.
    """

    heads: int = option(1, "Model", "Attention heads of gat.", least=1, most=MAX_HEADS)
    attention_dropout: float = option(0.0, "Model", "Dropout on gat's edges.", least=0, below=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        for width in self.hidden:
            if width % self.heads:
                raise InputError(f"--hidden {width} cannot be shared among --heads {self.heads}.")

    def convolve(self, x: Value, width: int, name: str, last: bool) -> Value:
        joint = width * self.heads if last else width
        x = self._linear(x, joint, f"{name}.lin", bias=False, init="glorot")
        x = nn.attend(x, self.heads, dropout=self.attention_dropout, average=last, name=name)
        return x + nn.parameter(1, width, init="zeros", name=f"{name}.bias")


@dataclass(frozen=True)
class GCNII(Stack):
    """Chen et al.'s deep GCN, between an input layer that gives x₀ and an output layer.

    Layer l, from 1, is ((1 − α) · Â · x + α · x₀) · ((1 − β) · I + β · W), with β = log(θ / l + 1).
    """

    alpha: float = option(0.1, "Model", "gcnii's share of the first layer.", least=0, most=1)
    theta: float = option(0.5, "Model", "How far gcnii's maps are from the identity.", least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(set(self.hidden)) != 1:
            raise InputError("--model gcnii needs --hidden layers that all have one width.")
        if self.residual or self.input_layer or self.output_layer:
            raise InputError(
                "--model gcnii has residuals, an input layer and an output layer of its own."
            )

    def convolve(self, x: Value, width: int, name: str, last: bool) -> Value:
        return self._linear(x, width, name, bias=False, init="glorot")

    def forward(self, x: Value, classes: int) -> Value:
        x = first = nn.relu(nn.by_type(x, lambda rows, kind: self._enter(rows, kind, classes)))
        for layer, width in enumerate(self.hidden):
            beta = math.log(self.theta / (layer + 1) + 1)
            x = nn.aggregate(nn.dropout(x, self.dropout), "gcn")
            x = (1 - self.alpha) * x + self.alpha * first
            x = (1 - beta) * x + beta * self.convolve(x, width, f"convs.{layer}", last=False)
            x = nn.relu(self._norm(x, f"norms.{layer}"))
        return self._linear(nn.dropout(nn.embedding(x), self.dropout), classes, "output")


MODELS: dict[str, type[Stack]] = {
    "gcn": GCN,
    "sage": GraphSAGE,
    "gat": GAT,
    "gin": GIN,
    "gcnii": GCNII,
}


def models_with(name: str) -> dict[str, type[Stack]]:
    """The built-in models that have an option of this name."""
    return {key: model for key, model in MODELS.items() if name in model.__dataclass_fields__}


def _refusing_unknown(model: type[Stack]) -> Callable[..., None]:
    """The model's `__init__`, with a clear error for a keyword that it lacks."""
    initialise = model.__init__

    @wraps(initialise)
    def checked(self: Stack, *arguments: Any, **options: Any) -> None:
        for name in options:
            if (owners := models_with(name).values()) and model not in owners:
                others = " or ".join(f"gd.{other.__name__}" for other in owners)
                raise InputError(f"{name} is for {others}, not gd.{model.__name__}.")
        refuse_unknown(options, model, where=f" in gd.{model.__name__}")
        initialise(self, *arguments, **options)

    return checked


for _model in MODELS.values():
    _model.__init__ = _refusing_unknown(_model)  # type: ignore[method-assign]
