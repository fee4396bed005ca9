"""Write a model with these functions. Its gradients follow from them."""

from gnndask.nn import functional
from gnndask.nn.edge_values import EdgeValue
from gnndask.nn.functional import *  # noqa: F403
from gnndask.nn.network import Model
from gnndask.nn.value import Value

__all__ = ["EdgeValue", "Model", "Value"]
__all__ += functional.__all__
