"""Gives a command a flag for each declared option, and reads them from `--config` too."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import Field, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from gnndask.cli.own_model import load_model
from gnndask.errors import InputError
from gnndask.nn.models import MODELS
from gnndask.nn.network import Model
from gnndask.options import (
    Options,
    declared_options,
    flag,
    option,
    pick,
    refuse_unknown,
    value_type,
)
from gnndask.place_options import CLUSTER_OPTIONS
from gnndask.toml_files import read_toml
from gnndask.training.model_choice import ModelChoice, built_in_model
from gnndask.training.settings import Placement, Settings

WIDEST_CHOICES = 12  # characters; more would crowd the flags out of a narrow terminal

Command = Callable[..., None]
Data = Annotated[str, typer.Argument(help="demo, a public data set, a store, or a file or folder.")]


@dataclass(frozen=True)
class Config(Options):
    """Options that a config file may not set, as it must not run code or name another."""

    module: str | None = option(
        None, "Model", "Run a file, and take its model in place of a built-in one: FILE.py:NAME."
    )
    config: Path | None = option(None, "Run", "A TOML file of these options. Flags win.")


TRAIN_OPTIONS: tuple[type, ...] = (ModelChoice, *MODELS.values(), Settings, Placement, Config)


def with_flags(*owners: type) -> Callable[[Command], Command]:
    """Add a flag for each option of `owners`. `**options` gets those set by flag or config."""

    def decorate(command: Command) -> Command:
        declared = declared_options(*owners)

        def run(**arguments: Any) -> None:
            flags = {each.name: arguments.pop(each.name) for each in declared}
            given: dict[str, Any] = {
                name: ",".join(value) if isinstance(value, list) else value
                for name, value in flags.items()
                if value is not None
            }
            if config := given.pop("config", None):
                saved = read_config(config, [each for each in owners if each is not Config])
                overruled = CLUSTER_OPTIONS if given.keys() & CLUSTER_OPTIONS else ()
                given = {name: saved[name] for name in saved if name not in overruled} | given
            command(**arguments, **given)

        *own, _ = inspect.signature(command).parameters.values()
        parameters = [*own, *map(_parameter, declared)]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        run.__name__, run.__doc__ = command.__name__, command.__doc__
        return run

    return decorate


def split_model(options: dict[str, Any]) -> tuple[Model, dict[str, Any]]:
    """The model that the options describe, and the other options."""
    others = pick(options, Settings) | pick(options, Placement)
    if "module" in options:
        for name in options.keys() - others.keys() - {"module"}:
            raise InputError(f"{flag(name)} is for the built-in models, and not for --module.")
        return load_model(options["module"]), others
    return built_in_model(options), others


def _parameter(declared: Field[Any]) -> inspect.Parameter:
    kind, text, group = value_type(declared), declared.metadata["help"], declared.metadata["group"]
    default: Any = declared.default
    name, metavar = flag(declared.name), {int: "N", float: "X", str: "TEXT"}.get(kind)
    if get_origin(kind) is Literal:
        kind, metavar = str, "|".join(choices := get_args(kind))
        if len(metavar) > WIDEST_CHOICES:
            metavar, text = "NAME", f"{text} One of {', '.join(choices)}."
    elif get_origin(kind) is Mapping:  # a list, so that a repeated flag adds to the earlier ones
        kind, metavar = list[str], "NAME=X,…" if get_args(kind)[1] is float else "NAME=N,…"
    elif kind == Sequence[str]:
        kind, metavar, default = list[str], "NAME,…", None
    elif get_origin(kind) is Sequence:
        kind, metavar, default = str, "N,N", ",".join(map(str, default))
    elif kind is bool:
        name, metavar, default = f"{name}/--no-{name[2:]}", " ", None
    text += "" if default is None else f" Default: {default}."
    # None stands for "not given", so that a value from --config is not overruled by a default.
    info = typer.Option(name, help=text, metavar=metavar, show_default=False, rich_help_panel=group)
    annotation = Annotated[kind | None, info]  # type: ignore[valid-type]
    return inspect.Parameter(
        declared.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def read_config(path: Path, owners: Sequence[type]) -> dict[str, Any]:
    """Read options from TOML. Keys are flag names, with - or _, at the top or under headings."""
    tables = [
        each.name for each in declared_options(*owners) if get_origin(value_type(each)) is Mapping
    ]
    values = read_toml(path, "config", lambda name, _: name in tables, 'model = "gat"')
    refuse_unknown(values, *owners, where=f" in {path}")
    return values
