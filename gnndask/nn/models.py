"""The built-in models. They follow PyG's basic models, down to the names of their parameters."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import wraps
from typing import Any, Literal

from gnndask.errors import InputError
from gnndask.nn import functional as nn
from gnndask.nn.edge_values import EdgeValue
from gnndask.nn.network import Model
from gnndask.nn.tracing import tracing
from gnndask.nn.value import Value
from gnndask.options import Options, option, refuse_unknown

MAX_WIDTH = 1 << 16
MAX_LAYERS = 256
MAX_HEADS = 256
MAX_BASES = 1024
LIGHTGCN_WIDTH = 64


@dataclass(frozen=True)
class BuiltIn(Options, Model):
    """The options that every built-in model has."""

    _: KW_ONLY  # so that each model's own options keep their places
    edge_weights: bool | None = option(
        None,
        "Model",
        "Multiply messages by their edges' weights; by default, gcn, gcnii and lightgcn do.",
    )
    node_embedding: int | None = option(
        None,
        "Model",
        "Learn a row this wide per node, beside any features.",
        least=1,
        most=MAX_WIDTH,
    )


@dataclass(frozen=True)
class Stack(BuiltIn):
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
    input_norm: bool = option(False, "Model", "Standardise the features, by a batch norm.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.hidden) > MAX_LAYERS:
            raise InputError(f"--hidden has at most {MAX_LAYERS} layers, not {len(self.hidden)}.")

    @abstractmethod
    def convolve(self, x: Value, width: int, name: str, last: bool) -> Value: ...

    def forward(self, x: Value, classes: int) -> Value:
        x = self._standardized(x)
        if self.input_layer or nn.node_types():
            x = nn.by_type(
                x, lambda rows, kind: self._enter(rows, kind, (*self.hidden, classes)[0])
            )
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

    def _standardized(self, x: Value) -> Value:
        return nn.batch_norm(x, name="input_norm") if self.input_norm else x

    def _enter(self, x: Value, node_type: str, width: int) -> Value:
        name = f"input.{node_type}" if node_type else "input"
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
        self, x: nn.Rows, width: int, name: str, bias: bool = True, init: nn.Initialiser = "uniform"
    ) -> nn.Rows:
        return nn.linear(x, width, bias=bias, init=self.init or init, name=name)

    def _bias(self, width: int, name: str) -> Value:
        return nn.parameter(1, width, init="zeros", name=f"{name}.bias")


class GCN(Stack):
    """Kipf and Welling's convolution: D^-½ (A + I) D^-½ · x · W + b."""

    def convolve(self, x: Value, width: int, name: str, last: bool) -> Value:
        x = self._linear(x, width, f"{name}.lin", bias=False, init="glorot")
        return nn.aggregate(x, "gcn", weighted=self.edge_weights) + self._bias(width, name)


@dataclass(frozen=True)
class Pooling(Stack):
    """A stack whose convolution has a choice of aggregation."""

    aggregation: Literal["mean", "sum", "max", "min"] | None = option(
        None, "Model", "Of the neighbours; by default, the sum in gin and gine, and else the mean."
    )

    def _sum_or_mean(self, default: Literal["sum", "mean"]) -> Literal["sum", "mean"]:
        if self.aggregation == "max" or self.aggregation == "min":
            raise InputError(f"{type(self).__name__} takes --aggregation sum or mean.")
        return self.aggregation or default


class GraphSAGE(Pooling):
    """Hamilton, Ying and Leskovec's convolution: mean of neighbours · W₁ + b + x · W₂."""

    def convolve(self, x: Value, width: int, name: str, last: bool) -> Value:
        pooled = nn.aggregate(x, self.aggregation or "mean", weighted=self.edge_weights)
        pooled = self._linear(pooled, width, f"{name}.lin_l")
        return pooled + self._linear(x, width, f"{name}.lin_r", bias=False)


class GIN(Pooling):
    """Xu, Hu, Leskovec and Jegelka's convolution: MLP(x + sum of neighbours), of two layers."""

    def convolve(self, x: Value, width: int, name: str, last: bool) -> Value:
        x = self._linear(x + self._pool(x, name), width, f"{name}.nn.lins.0")
        x = nn.relu(self._norm(x, f"{name}.nn.norms.0"))
        return self._linear(x, width, f"{name}.nn.lins.1")

    def _pool(self, x: Value, name: str) -> Value:
        return nn.aggregate(x, self.aggregation or "sum", weighted=self.edge_weights)


class GINE(GIN):
    """Hu et al.'s GIN for edge features e: MLP(x + Σ relu(x[u] + e · W + b)).

    Where edges have no features, e is the relation, one-hot.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self._sum_or_mean("sum")

    def _pool(self, x: Value, name: str) -> Value:
        features = nn.edge_features(relations=not nn.edge_features().width)
        edges = self._linear(features, x.width, f"{name}.lin")
        return nn.aggregate(x, self._sum_or_mean("sum"), weighted=self.edge_weights, edges=edges)


@dataclass(frozen=True)
class RGCN(Pooling):
    """Schlichtkrull et al.'s convolution: Σ mean of a relation's neighbours · W_r + x · W + b."""

    bases: int | None = option(
        None, "Model", "Make rgcn's matrices from so many shared ones.", least=1, most=MAX_BASES
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._sum_or_mean("mean")

    def convolve(self, x: Value, width: int, name: str, last: bool) -> Value:
        kind, weighted, init = (
            self._sum_or_mean("mean"),
            bool(self.edge_weights),
            self.init or "glorot",
        )
        pooled = nn.aggregate_by_relation(
            x, width, kind, bases=self.bases, weighted=weighted, init=init, name=name
        )
        root = nn.matmul(x, nn.parameter(x.width, width, init=init, name=f"{name}.root"))
        return pooled + root + self._bias(width, name)


@dataclass(frozen=True)
class Attending(Stack):
    """A stack whose heads share a hidden width, and are averaged in the last layer."""

    heads: int = option(1, "Model", "Attention heads of gat and hgn.", least=1, most=MAX_HEADS)
    attention_dropout: float = option(
        0.0, "Model", "Dropout on attention's edges.", least=0, below=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for width in self.hidden:
            if width % self.heads:
                raise InputError(f"--hidden {width} cannot be shared among --heads {self.heads}.")

    def _attend(
        self, x: Value, width: int, name: str, last: bool, edges: EdgeValue | None, slope: float
    ) -> Value:
        joint = width * self.heads if last else width
        return nn.attend(
            self._linear(x, joint, f"{name}.lin", bias=False, init="glorot"),
            self.heads,
            dropout=self.attention_dropout,
            slope=slope,
            average=last,
            weighted=bool(self.edge_weights),
            edges=edges
            and self._linear(edges, joint, f"{name}.lin_edge", bias=False, init="glorot"),
            name=name,
        )


@dataclass(frozen=True)
class GAT(Attending):
    """Veličković et al.'s convolution: attend(x · W) + b."""

    edge_attention: bool | None = option(
        None,
        "Model",
        "Let gat score edges by their features too; by default, if those were asked for.",
    )

    def convolve(self, x: Value, width: int, name: str, last: bool) -> Value:
        edges = nn.edge_features()
        reads = edges.width > 0 if self.edge_attention is None else self.edge_attention
        return self._attend(x, width, name, last, edges if reads else None, 0.2) + self._bias(
            width, name
        )


@dataclass(frozen=True)
class SimpleHGN(Attending):
    """Lv et al.'s GAT for relations: attention that sees a learned row for each relation.

    Each type enters through a linear map, as wide as one head. Layers after the first add their
    input, and hidden ones end in ELU. Edge features are scored beside the relation.
    """

    slope: float = option(0.05, "Model", "Of the leaky ReLU in hgn's scores.", least=0, most=1)
    unit_logits: bool = option(
        False, "Model", "Scale each node's logits to a length of 1, as hgn's paper does."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.hidden or self.residual or self.input_layer:
            raise InputError(
                "--model hgn needs --hidden layers, and has its own residuals and input layer."
            )

    def convolve(self, x: Value, width: int, name: str, last: bool) -> Value:
        edges = nn.edge_features(relations=True)
        if not edges.width:
            raise InputError("--model hgn needs relations or edge features. Try --model gat.")
        row = self.hidden[0] // self.heads
        edges = self._linear(edges, row, f"{name}.edge_emb", bias=False, init="he")
        return self._attend(x, width, name, last, edges, self.slope)

    def forward(self, x: Value, classes: int) -> Value:
        x, first = self._standardized(x), self.hidden[0] // self.heads
        x = nn.by_type(x, lambda rows, kind: self._enter(rows, kind, first))
        for layer, width in enumerate(self.hidden):
            x = nn.dropout(x, self.dropout)
            result = self.convolve(x, width, f"convs.{layer}", last=False)
            x = nn.elu(
                self._norm(
                    result + self._skip(x, width, layer) if layer else result, f"norms.{layer}"
                )
            )
        x, layer = nn.dropout(nn.embedding(x), self.dropout), len(self.hidden)
        if self.output_layer:
            logits = self._linear(x, classes, "output")
        else:
            logits = self.convolve(x, classes, f"convs.{layer}", last=True)
            logits += self._linear(x, classes, f"residuals.{layer}", init="glorot")
        return nn.normalize(logits) if self.unit_logits else logits

    def _skip(self, x: Value, width: int, layer: int) -> Value:
        return x if x.width == width else self._linear(x, width, f"residuals.{layer}", bias=False)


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
        x = self._standardized(x)
        x = first = nn.relu(
            nn.by_type(x, lambda rows, kind: self._enter(rows, kind, self.hidden[0]))
        )
        for layer, width in enumerate(self.hidden):
            beta = math.log(self.theta / (layer + 1) + 1)
            x = nn.aggregate(nn.dropout(x, self.dropout), "gcn", weighted=self.edge_weights)
            x = (1 - self.alpha) * x + self.alpha * first
            x = (1 - beta) * x + beta * self.convolve(x, width, f"convs.{layer}", last=False)
            x = nn.relu(self._norm(x, f"norms.{layer}"))
        return self._linear(nn.dropout(nn.embedding(x), self.dropout), classes, "output")


@dataclass(frozen=True)
class LightGCN(BuiltIn):
    """He et al.'s mean of E, Â · E, Â² · E, …, for learned rows E and Â = D^-½ A D^-½.

    It reads no features. Links are scored from that mean, and for nodes a linear map follows.
    """

    hops: int = option(3, "Model", "The layers of lightgcn.", least=0, most=MAX_LAYERS)

    def forward(self, x: Value, classes: int) -> Value:
        links = tracing().links
        width = self.node_embedding or (classes if links else LIGHTGCN_WIDTH)
        x = rows = nn.node_embedding(width, name="node_embedding")
        for _ in range(self.hops):  # Horner's rule, which keeps no layer for later
            x = nn.aggregate(x, "symmetric", weighted=self.edge_weights) + rows
        x = nn.embedding(x / (self.hops + 1))
        return x if links else nn.linear(x, classes, name="output")


MODELS: dict[str, type[BuiltIn]] = {
    "gcn": GCN,
    "sage": GraphSAGE,
    "gat": GAT,
    "gin": GIN,
    "gcnii": GCNII,
    "rgcn": RGCN,
    "hgn": SimpleHGN,
    "gine": GINE,
    "lightgcn": LightGCN,
}


def models_with(name: str) -> dict[str, type[BuiltIn]]:
    """The built-in models that have an option of this name."""
    return {key: model for key, model in MODELS.items() if name in model.__dataclass_fields__}


def _refusing_unknown(model: type[BuiltIn]) -> Callable[..., None]:
    """The model's `__init__`, with a clear error for a keyword that it lacks."""
    initialise = model.__init__

    @wraps(initialise)
    def checked(self: BuiltIn, *arguments: Any, **options: Any) -> None:
        for name in options:
            if (owners := models_with(name).values()) and model not in owners:
                others = " or ".join(f"gd.{other.__name__}" for other in owners)
                raise InputError(f"{name} is for {others}, not gd.{model.__name__}.")
        refuse_unknown(options, model, where=f" in gd.{model.__name__}")
        initialise(self, *arguments, **options)

    return checked


for _model in MODELS.values():
    _model.__init__ = _refusing_unknown(_model)  # type: ignore[method-assign]
