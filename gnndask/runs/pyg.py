"""Weights for PyG's own `GCN`, `GraphSAGE`, `GAT` and `GIN`, to be loaded strictly.

Those of R-GCN and GINE fit such a model whose `convs` are `RGCNConv` or `GINEConv`.
"""

import os
import re
from pathlib import Path

import numpy as np

from gnndask.errors import InputError
from gnndask.nn.ops import Attend
from gnndask.nn.value import in_order
from gnndask.runs.files import whole_file
from gnndask.runs.model_file import TrainedModel
from gnndask.runs.tensors import write_tensors

# By the first part of their parameters' names.
NOT_IN_PYG = {
    "members": "ensembles",
    "residuals": "--residual",
    "input": "input layer or typed nodes",
    "input_norm": "--input-norm",
    "output": "--output-layer",
    "node_embedding": "--node-embedding",
    "targets": "scaling of regression targets",
}


def write_pyg(model: TrainedModel, path: Path) -> None:
    if model.kind is None:
        raise InputError("Only the built-in models have a counterpart in PyG.")
    if name := {"gcnii": "GCNII", "hgn": "Simple-HGN", "lightgcn": "LightGCN"}.get(model.kind):
        raise InputError(f"PyG has no basic model for {name}. Read its weights from run.weights.")
    if model.kind != "gcn" and model.network.uses_edge_weights:
        raise InputError("Of PyG's basic models, only GCN has --edge-weights.")
    for name in model.weights:
        if lacking := NOT_IN_PYG.get(name.split(".")[0]):
            raise InputError(
                f"PyG's basic models have no {lacking}. Read the weights by name from "
                "model.safetensors, or from run.weights."
            )
    if len(set(widths := _hidden_widths(model))) > 1:
        raise InputError(
            "PyG's basic models have no hidden layers of different widths, and this run has "
            f"--hidden {','.join(map(str, widths))}. Read the weights by name from "
            "model.safetensors, or from run.weights."
        )
    if os.path.lexists(path):
        raise InputError(f"{path} already exists, and is never overwritten. Choose another name.")
    ops = (value.op for value in in_order([model.network.logits]))
    heads = next((op.heads for op in ops if isinstance(op, Attend)), 1)
    state: dict[str, np.ndarray] = {}
    for name, array in model.weights.items():
        if name.endswith((".att_src", ".att_dst", ".att_edge")):
            state[name] = array.reshape(1, heads, -1)
        elif name.endswith((".root", ".comp")):
            state[name] = array
        elif (root := model.weights.get(name.removesuffix("weight") + "root")) is not None:
            state[name] = array.reshape(-1, *root.shape)
        else:
            linear = name.endswith(".weight") and "norms." not in name
            state[name] = np.ascontiguousarray(array.T if linear else array[0])
        if name.endswith(".running_mean"):
            count = name.removesuffix("running_mean") + "num_batches_tracked"
            state[count] = np.array(model.epochs, np.int64)
        if name.endswith(".nn.lins.0.weight"):
            state[name.removesuffix("nn.lins.0.weight") + "eps"] = np.zeros(1, np.float32)
    with whole_file(path) as scratch:
        write_tensors(scratch, state, {})


def _hidden_widths(model: TrainedModel) -> list[int]:
    """The hidden layers' widths, read from the convolutions' biases."""
    widths = {
        int(found[1]): array.shape[1]
        for name, array in model.weights.items()
        if (found := re.fullmatch(r"convs\.(\d+)\..*bias", name))
    }
    return [widths[layer] for layer in sorted(widths)[:-1]]
