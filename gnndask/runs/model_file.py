"""`model.safetensors`: the weights, and the op graph and all else that prediction needs."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from safetensors import safe_open

from gnndask.errors import InputError
from gnndask.graph.drift import FeatureRange
from gnndask.graph.kinds import TaskName
from gnndask.graph.node_ids import NodeIds
from gnndask.graph.recipe import check_feature_recipe, feature_names, recipe_types
from gnndask.graph.shifts import check_target_shifts
from gnndask.graph.texts import Texts
from gnndask.nn.network import Network
from gnndask.nn.tasks import TASKS
from gnndask.readers.labels import has_placeholder_among_numbers
from gnndask.runs import model_checks as checks
from gnndask.runs.files import Guard, refusing_damage, unguarded, whole_file
from gnndask.runs.tensors import write_tensors
from gnndask.validation import are_distinct, checked, require

# A model has the first version that can hold it: 2 has `target_shifts`, 3 learned rows,
# `thresholds`, newer ops, links or labels on edges.
MODEL_VERSIONS = (1, 2, 3)
_TYPES, _IDS, _OFFSETS = "graph/types", "graph/ids", "graph/id_offsets"  # tensors of version 3


@dataclass(frozen=True)
class TrainedModel:
    network: Network
    weights: dict[str, np.ndarray]  # a linear map's is [inputs, outputs], a bias [1, outputs]
    kind: str | None  # as in --model, or None for a model of the user's own
    epochs: int  # how many updates these weights have had
    class_names: tuple[str, ...]
    feature_recipe: dict[str, Any]
    normalize_features: bool
    task: TaskName = "classes"
    target_shifts: tuple[float, ...] = ()  # to add to the network's outputs; see graph/shifts.py
    nodes: NodeIds | None = None  # of the training graph, if the model has learned rows
    # The probability from which the positive class, or each label, is predicted; by its name.
    thresholds: dict[str, float] = field(default_factory=dict)
    feature_ranges: tuple[FeatureRange, ...] = ()  # in training
    given_names: tuple[str, ...] = ()  # of features that came as an array, if they had any

    @property
    def scores_pairs(self) -> bool:
        """Whether it predicts links or labels on edges, and nothing for a node."""
        return self.task == "links" or bool(self.network.decoder)

    @property
    def feature_names(self) -> Sequence[str] | None:
        return feature_names(self.feature_recipe) or self.given_names or None


_DESCRIBED = {  # the fields that are saved as JSON, and their types
    "kind": str | None,
    "epochs": Annotated[int, Meta(ge=0, le=2**63 - 1)],
    "class_names": tuple[str, ...],
    "feature_recipe": dict[str, Any],
    "normalize_features": bool,
    "task": TaskName,
}
_OPTIONAL = {  # those that are saved unless they are empty
    "thresholds": dict[str, Annotated[float, Meta(ge=0, le=1)]],
    "feature_ranges": tuple[FeatureRange, ...],
    "given_names": tuple[str, ...],
}


def write_model(model: TrainedModel, path: Path, guard: Guard = unguarded) -> None:
    description: dict[str, Any] = {"version": 1, "network": model.network.to_data()}
    description |= {name: getattr(model, name) for name in _DESCRIBED}
    if model.target_shifts:
        description |= {"version": 2, "target_shifts": model.target_shifts}
    description |= {name: value for name in _OPTIONAL if (value := getattr(model, name))}
    if model.thresholds or model.scores_pairs or any(map(_is_newer, description["network"])):
        description["version"] = 3
    tensors = model.weights
    if model.nodes is not None:
        description["version"], tensors = 3, tensors | _node_tensors(model.nodes)
    description["checksum"] = checksum(description, tensors)
    with whole_file(path, guard) as scratch:
        write_tensors(scratch, tensors, {"gnndask": json.dumps(description)})


def _is_newer(op: dict[str, Any]) -> bool:
    """Whether a saved op is one that the first two versions lack."""
    named = op["op"] in ("elu", "normalize", "reshape") or op.get("kind") == "symmetric"
    return named or bool(op.keys() & {"relations", "weighted"})


def read_model(path: Path) -> TrainedModel:
    """Reads a model and checks its content, since a right checksum only rules out damage."""
    with refusing_damage(f"{path} is not a whole gnndask model"):
        description, weights = _read_parts(path)
        stored = description.pop("checksum")
        require(stored == checksum(description, weights), "it changed after it was saved")
        return _checked_model(description, weights)


def checksum(description: dict[str, Any], weights: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(description).encode())
    for name in sorted(weights):
        digest.update(np.ascontiguousarray(weights[name]).data)
    return digest.hexdigest()


def _read_parts(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    with safe_open(path, "numpy") as file:
        metadata, names = file.metadata() or {}, list(file.keys())
        require("gnndask" in metadata, "it has weights and no description")
        description = json.loads(metadata["gnndask"])
        if description["version"] not in MODEL_VERSIONS:
            raise InputError(
                f"{path} is a model of version {description['version']!r}, and this release reads "
                f"versions 1 to {MODEL_VERSIONS[-1]}. Upgrade gnndask."
            )
        kinds = {
            file.get_slice(name).get_dtype()
            for name in names
            if name not in (_TYPES, _IDS, _OFFSETS)
        }
        require(kinds == {"F32"}, "its weights are not float32")
        return description, {name: file.get_tensor(name) for name in names}


def _checked_model(description: dict[str, Any], weights: dict[str, np.ndarray]) -> TrainedModel:
    read = {name: checked(description[name], kind, name) for name, kind in _DESCRIBED.items()}
    for name in _OPTIONAL.keys() & description.keys():
        read[name] = checked(description[name], _OPTIONAL[name], name)
    classes, recipe = read["class_names"], read["feature_recipe"]
    require(are_distinct(classes), "its classes do not have a name each")
    check_feature_recipe(recipe)
    if "roles" in recipe and read["task"] == "classes" and has_placeholder_among_numbers(classes):
        recipe.setdefault("unlabelled", [])  # older recipes do not say that `unknown` was a class
    network = Network.from_data(description["network"])
    outputs = network.classes if read["task"] == "links" or network.decoder else len(classes)
    checks.check_network(network, recipe["width"], len(recipe_types(recipe)), outputs)
    checks.check_decoder(network, read["task"], len(classes), recipe)
    if network.tables:
        read["nodes"] = _pop_nodes(weights, tuple(kind.name for kind in recipe_types(recipe)))
        checks.check_nodes(network, read["nodes"])
    checks.check_weights(network, weights)
    shifts = tuple(description.get("target_shifts", ()))
    check_target_shifts(shifts, read["task"], len(classes))
    model = TrainedModel(network, weights, **read, target_shifts=shifts)
    _check_optional(model)
    return model


def _check_optional(model: TrainedModel) -> None:
    task, names, width = TASKS[model.task], model.class_names, model.feature_recipe["width"]
    counts = (0, 1) if task.exclusive and len(names) == 2 else (0,)
    counts = counts if task.exclusive or task.continuous else (0, len(names))
    fitting = len(model.thresholds) in counts and model.thresholds.keys() <= set(names)
    require(fitting, "its thresholds are not those of its classes")
    inside = all(0 <= each.feature < width and each.nodes > 0 for each in model.feature_ranges)
    require(inside and len(model.given_names) in (0, width), "it describes other features")


def _node_tensors(nodes: NodeIds) -> dict[str, np.ndarray]:
    tensors, ids = {_TYPES: nodes.types}, nodes.ids
    if ids is None:
        return tensors
    if ids.dtype.kind in "iu":
        return tensors | {_IDS: np.asarray(ids)}
    texts = ids if isinstance(ids, Texts) else Texts.of(ids)
    return tensors | {_IDS: np.asarray(texts.utf8), _OFFSETS: np.asarray(texts.offsets)}


def _pop_nodes(tensors: dict[str, np.ndarray], type_names: tuple[str, ...]) -> NodeIds:
    ids = Texts(tensors.pop(_OFFSETS), tensors.pop(_IDS)) if _OFFSETS in tensors else None
    return NodeIds(tensors.pop(_IDS, ids), tensors.pop(_TYPES), type_names)
