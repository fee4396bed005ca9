"""The command that repeats a run, from the settings in its summary."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from gnndask.nn.models import MODELS
from gnndask.options import declared_options, flag
from gnndask.runs.report.digest import Invocation
from gnndask.training.settings import Placement, Settings

OF_ONE_TRY = ("out", "resume")
ROC_FLAGS = {
    "epochs": "-e",
    "lr": "-lr",
    "weight_decay": "-decay",
    "dropout": "-dropout",
    "decay_rate": "-decay-rate",
    "decay_step": "-decay-step",
    "seed": "-seed",
}


def invocation_of(settings: Mapping[str, Any]) -> Invocation:
    data, kind = settings.get("data"), settings.get("model")
    typed = {
        name: as_typed(value)
        for name, value in settings.items()
        if value is not None and name not in OF_ONE_TRY
    }
    shown = {name.replace("_", "-"): text for name, text in typed.items()}
    note = None
    if "decay_rate" in settings and "layers" in settings:
        words = ["roc", "-file", typed["data"], "-layers", typed["layers"].replace(",", "-")]
        words += [word for name, own in ROC_FLAGS.items() for word in (own, typed[name])]
        words += ["--undirected"] * settings["undirected"] + _flags(settings, Placement)
    elif kind not in MODELS:
        return Invocation(None, "The model was written in Python, so no command repeats it.", shown)
    else:
        words = ["train", typed.get("data", "DATA"), "--model", kind]
        words += _flags(settings, MODELS[kind], Settings, Placement)
        if data is None:
            note = (
                "The graph was made in Python. Save it as a store, and put that in place of DATA."
            )
    return Invocation(shlex.join(["gnndask", *words]), note, shown)


def _flags(settings: Mapping[str, Any], *owners: type) -> list[str]:
    """The flags for the options that are not at their defaults."""
    words = []
    for declared in declared_options(*owners):
        name, value = declared.name, settings.get(declared.name)
        if name in OF_ONE_TRY or value is None or as_typed(value) == as_typed(declared.default):
            continue
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        else:
            words += [flag(name), as_typed(value)]
    return words


def as_typed(value: Any) -> str:
    """A setting's value as its flag takes it."""
    if isinstance(value, Mapping):
        return ",".join(f"{key}={as_typed(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ",".join(map(as_typed, value))
    # Reports are handed on, so a URL loses its password, and a query that may sign it.
    return re.sub(r"(://)(?:[^/]*@)?([^?]*)(?:\?.*)?", r"\1\2", str(value))
