"""Weights for PyG's own `GCN` and `GraphSAGE`, to be loaded strictly."""

from pathlib import Path

import numpy as np
from safetensors.numpy import save

from gnndask.errors import InputError
from gnndask.runs.files import refuse_existing, whole_file
from gnndask.runs.model_file import TrainedModel


def write_pyg(model: TrainedModel, path: Path) -> None:
    if model.kind is None:
        raise InputError("Only the built-in models have a counterpart in PyG.")
    refuse_existing(path)
    state = {}
    for name, array in model.weights.items():
        linear = name.startswith("convs.") and name.endswith(".weight")
        state[name] = np.ascontiguousarray(array.T if linear else array[0])
        if name.endswith(".running_mean"):
            count = name.removesuffix("running_mean") + "num_batches_tracked"
            state[count] = np.array(model.epochs, np.int64)
    with whole_file(path) as scratch:
        scratch.write_bytes(save(state))
