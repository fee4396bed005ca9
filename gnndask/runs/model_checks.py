"""Checks that a saved model is one that training could have written.

Kernels do no bounds checks, so every shape that reaches them has to be right. Each function
raises a ValueError that says what is wrong.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace

import numpy as np

from gnndask.graph.limits import LIMITS
from gnndask.graph.node_ids import NodeIds
from gnndask.graph.recipe import Recipe, link_feature_columns
from gnndask.graph.texts import Texts
from gnndask.nn import ops
from gnndask.nn.links import decoder_parameters
from gnndask.nn.network import Network, target_units
from gnndask.nn.value import ALL_NODES, Nodes, Value, in_order
from gnndask.validation import checked, require


def check_network(network: Network, features: int, types: int, classes: int) -> None:
    rows = {ALL_NODES, *(Nodes(type=number) for number in range(types))}
    for value in in_order([network.logits]):
        name = type(value.op).__name__
        checked(settings := asdict(value.op), type(value.op), f"{name} op")
        json.dumps(settings, allow_nan=False)  # refuses NaN and infinity, which are floats too
        require(_is_sound(value, features), f"its {name} op has wrong settings or inputs")
        require(value.rows in rows or not value.per_node, f"its {name} op has an unknown node type")
        readable = value.inputs[: 3 if isinstance(value.op, ops.Attend) else None]
        misread = any(isinstance(each.op, ops.AttentionStatistics) for each in readable)
        require(not misread, f"its {name} op reads attention's statistics")
        inner = isinstance(value.op, ops.Ensemble) and value is not network.logits
        require(not inner, "its ensemble is not its last layer")
    members = {None, *range(len(network.members))}
    owned = all(op.member in members for op in network.parameters)
    require(owned, "a parameter belongs to none of its members")
    shapes = {(logits.rows, logits.width) for logits in network.members}
    require(shapes == {(ALL_NODES, classes)}, "its last layer does not give its classes")


def check_decoder(network: Network, task: str, classes: int, recipe: Recipe) -> None:
    """A decoder is an MLP from a pair to its outputs. For links, its last bias may be missing."""
    found = [replace(op, trained=True) for op in network.decoder_parameters]
    if task == "links" or found:
        require(len(network.members) == 1, "it is an ensemble for pairs")
    if not found:
        return
    inputs, outputs, units = network.classes, 1, []
    if task != "links":
        require("links" in recipe and task != "multi-label", "its decoder is no MLP")
        inputs, outputs = 3 * inputs + len(link_feature_columns(recipe)), classes
        units = [replace(op, trained=True) for op in target_units(classes) if task == "regression"]
    layers = len(found) - len(units)
    widths = [op.width for op in found[::2]][: (layers - 1) // 2]
    wanted = decoder_parameters((inputs, *widths, outputs))[:layers] + units
    require(found == wanted and layers > 0 and min(widths, default=1) > 0, "its decoder is no MLP")


def check_weights(network: Network, weights: Mapping[str, np.ndarray]) -> None:
    wanted = sorted((op.name, (op.rows, op.width)) for op in network.parameters)
    found = sorted((name, array.shape) for name, array in weights.items())
    require(bool(found) and found == wanted, "its weights are not those of its layers")


def check_nodes(network: Network, nodes: NodeIds) -> None:
    """Check that there is an id and a type for each learned row."""
    ids, types, problem = nodes.ids, nodes.types, "its nodes are not those of its learned rows"
    require(types.dtype == np.uint8 and types.ndim == 1, problem)
    if isinstance(ids, Texts):
        offsets = ids.offsets
        require((offsets.dtype, ids.utf8.dtype, ids.utf8.ndim) == (np.int64, np.uint8, 1), problem)
        require(offsets.shape == (len(types) + 1,) and offsets[-1] == len(ids.utf8), problem)
        require(offsets[0] == 0 and bool((np.diff(offsets) >= 0).all()), problem)
    elif ids is not None:
        require(ids.dtype.kind in "iu" and ids.shape == types.shape, problem)
    require(all(op.rows == len(nodes.rows_of(op.node_type)) for op in network.tables), problem)


def _is_sound(value: Value, features: int) -> bool:
    """Whether the functions of `gd.nn` could have built it, for so many features."""
    op = value.op
    sizes = [size for size in (value.rows, value.width) if isinstance(size, int)]
    if not all(0 < size <= LIMITS["features"] for size in sizes):
        return False
    try:
        accepted = op.accepts(*value.inputs)
    except ValueError:  # too many inputs to unpack, or too few
        return False
    if accepted and isinstance(op, ops.Features):
        return op.columns[-1] < features if op.columns else op.width == features
    return accepted
