"""The built-in models. They follow PyG's basic models, down to the names of their parameters."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from gnndask.errors import InputError
from gnndask.nn import functional as nn
from gnndask.nn.network import Model
from gnndask.nn.value import Value
from gnndask.options import Options, option

MAX_WIDTH = 1 << 16
MAX_LAYERS = 256


@dataclass(frozen=True)
class Stack(Options, Model):
    """Hidden layers of convolution, norm, ReLU and dropout, and then a last convolution."""

    hidden: Sequence[int] = option(
        (64,), "Model", "The width of each hidden layer, such as 256,256.", least=1, most=MAX_WIDTH
    )
    dropout: float = option(0.5, "Model", "Dropout after each hidden layer.", least=0, below=1)
    input_dropout: float = option(0.0, "Model", "Dropout on the features.", least=0, below=1)
    norm: Literal["none", "batch", "layer"] = option("none", "Model", "Norm in hidden layers.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.hidden) > MAX_LAYERS:
            raise InputError(f"--hidden has at most {MAX_LAYERS} layers, not {len(self.hidden)}.")

    @abstractmethod
    def convolve(self, x: Value, width: int, name: str) -> Value: ...

    def forward(self, x: Value, classes: int) -> Value:
        x = nn.dropout(x, self.input_dropout)
        for layer, width in enumerate(self.hidden):
            x = self.convolve(x, width, f"convs.{layer}")
            if self.norm == "batch":
                x = nn.batch_norm(x, name=f"norms.{layer}.module")
            elif self.norm == "layer":
                x = nn.layer_norm(x, name=f"norms.{layer}")
            x = nn.dropout(nn.relu(x), self.dropout)
        return self.convolve(x, classes, f"convs.{len(self.hidden)}")


class GCN(Stack):
    """Kipf and Welling's convolution: D^-½ (A + I) D^-½ · x · W + b."""

    def convolve(self, x: Value, width: int, name: str) -> Value:
        x = nn.linear(x, width, bias=False, init="glorot", name=f"{name}.lin")
        return nn.aggregate(x, "gcn") + nn.parameter(1, width, init="zeros", name=f"{name}.bias")


class GraphSAGE(Stack):
    """Hamilton, Ying and Leskovec's convolution: mean of neighbours · W₁ + b + x · W₂."""

    def convolve(self, x: Value, width: int, name: str) -> Value:
        neighbours = nn.linear(nn.aggregate(x, "mean"), width, name=f"{name}.lin_l")
        return neighbours + nn.linear(x, width, bias=False, name=f"{name}.lin_r")


MODELS: dict[str, type[Stack]] = {"gcn": GCN, "sage": GraphSAGE}
