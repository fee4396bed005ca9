"""A built-in model, from its name and its options."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gnndask.errors import InputError
from gnndask.nn.models import MODELS, models_with
from gnndask.nn.network import Model
from gnndask.options import Options, choice, flag, option, pick


@dataclass(frozen=True)
class ModelChoice(Options):
    """The `--model` option."""

    model: choice(MODELS) = option("gcn", "Model", "A built-in model.")  # type: ignore[valid-type]


def built_in_model(options: Mapping[str, Any]) -> Model:
    """The model that the options describe. An option of another model is refused."""
    kind = MODELS[ModelChoice.among(options).model]
    own = pick(options, kind)
    for name in options.keys() - own.keys():
        if owners := models_with(name):
            raise InputError(f"{flag(name)} is for --model {' or '.join(owners)}.")
    return kind(**own)
