"""The ops of models and of their gradients, a family to a file. Every value is a matrix."""

# ruff: noqa: F403
from gnndask.nn.ops.aggregation import *
from gnndask.nn.ops.attention import *
from gnndask.nn.ops.batch_norm import *
from gnndask.nn.ops.leaves import *
from gnndask.nn.ops.loss import *
from gnndask.nn.ops.pointwise import *
from gnndask.nn.ops.products import *
from gnndask.nn.ops.relations import *
from gnndask.nn.ops.row_wise import *
from gnndask.nn.ops.selection import *
from gnndask.nn.ops.sums import *
