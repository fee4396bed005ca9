"""`gnndask check`."""

import runpy
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from gnndask.cli.flags import TRAIN_OPTIONS, Data, split_model, with_flags
from gnndask.cli.info import printable
from gnndask.cli.progress import showing_messages
from gnndask.errors import InputError
from gnndask.nn.network import Model
from gnndask.options import flag, no_such, pick
from gnndask.training.settings import Place, Settings

HEADINGS = ("Recomputed", "Float64", "Differences")


@with_flags(*TRAIN_OPTIONS)
def check(
    data: Data,
    module: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.py:NAME",
            help="Run this file, and check its model of this name in place of a built-in one.",
            rich_help_panel="Model",
        ),
    ] = None,
    **options: Any,
) -> None:
    """Compare kept, recomputed and finite-difference gradients. Exits with 1 on a mismatch."""
    model: Model
    if module is None:
        model, options = split_model(options)
    else:
        for name in options.keys() - pick(options, Settings).keys() - pick(options, Place).keys():
            raise InputError(f"{flag(name)} is for the built-in models, and not for --module.")
        model = _own_model(module)

    from gnndask.training.check import TOLERANCES, check

    with showing_messages():
        result = check(model, data, **options)
    width, failed = max(map(len, ["Parameter", *result.errors])), result.failed

    def line(name: str, *cells: str) -> str:
        return f"{printable(name):<{width}}" + "".join(f"{cell:>13}" for cell in cells)

    print(line("Parameter", "Gradient", *HEADINGS))
    for name, errors in result.errors.items():
        cells = (f"{figure:.1e}" for figure in (result.norms[name], *errors))
        print(line(name, *cells) + "  MISMATCH" * (name in failed))
    print(line("At most", "", *(f"{limit:.1e}" for limit in TOLERANCES)))
    if failed:
        print(f"The gradients of {len(failed)} of {len(result.errors)} parameters disagree.")
        raise typer.Exit(1)
    print("All gradients agree.")


def _own_model(module: str) -> Model:
    """An instance of `gd.nn.Model`, or a subclass that takes no arguments."""
    file, _, name = module.rpartition(":")
    if not (file and name):
        raise InputError(f"--module is a file and a name, as in models.py:Mine, not {module!r}.")
    path = Path(file).expanduser()
    if not path.is_file():
        raise InputError(f"--module names {path}, which is not a file.")
    sys.path.insert(0, str(path.resolve().parent))  # as `python FILE` would, for its own imports
    try:
        names = runpy.run_path(str(path), run_name=path.stem)
        found = names.get(name)
        found = found() if isinstance(found, type) and issubclass(found, Model) else found
    except Exception as error:
        raise InputError(f"Cannot make {module}: {type(error).__name__}: {error}") from None
    if not isinstance(found, Model):
        models = [
            key
            for key, each in names.items()
            if issubclass(each if isinstance(each, type) else type(each), Model)
        ]
        raise InputError(no_such("--module", "model", name, models))
    return found
