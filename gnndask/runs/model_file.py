"""`model.safetensors`: the weights, and the op graph and all else that prediction needs."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from gnndask.errors import InputError
from gnndask.nn.network import Network
from gnndask.runs.files import whole_file

MODEL_VERSION = 1


@dataclass(frozen=True)
class TrainedModel:
    network: Network
    weights: dict[str, np.ndarray]  # a linear map's is [inputs, outputs], a bias [1, outputs]
    kind: str | None  # "gcn" or "sage", or None for a model of the user's own
    epochs: int  # how many updates these weights have had
    class_names: tuple[str, ...]
    feature_recipe: dict[str, Any]
    normalize_features: bool


_DESCRIBED = ("kind", "epochs", "class_names", "feature_recipe", "normalize_features")


def write_model(model: TrainedModel, path: Path) -> None:
    description = {"version": MODEL_VERSION, "network": model.network.to_data()}
    description |= {name: getattr(model, name) for name in _DESCRIBED}
    with whole_file(path) as scratch:
        # One key, because safetensors writes several in an order that differs from run to run.
        scratch.write_bytes(save(model.weights, {"gnndask": json.dumps(description)}))


def read_model(path: Path) -> TrainedModel:
    try:
        with safe_open(path, "numpy") as file:
            description = json.loads(file.metadata()["gnndask"])
            weights = {name: file.get_tensor(name) for name in list(file.keys())}
        if description["version"] != MODEL_VERSION:
            raise InputError(
                f"{path} is a model of version {description['version']}, and this release reads "
                f"version {MODEL_VERSION}. Upgrade gnndask."
            )
        network = Network.from_data(description["network"])
        described = {name: description[name] for name in _DESCRIBED}
        described["class_names"] = tuple(described["class_names"])
        shapes = {op.name: (op.rows, op.width) for op in network.parameters}
        if shapes != {name: array.shape for name, array in weights.items()}:
            raise ValueError("its weights are not those of its layers")
        if len(described["class_names"]) != network.logits.width:
            raise ValueError("its classes are not those of its last layer")
        return TrainedModel(network, weights, **described)
    except InputError:
        raise
    except (OSError, SafetensorError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a whole gnndask model: {error}.") from None
