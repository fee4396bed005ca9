"""`gnndask check`."""

from typing import Any

import typer

from gnndask.cli.flags import TRAIN_OPTIONS, Data, split_model, with_flags
from gnndask.cli.info import printable
from gnndask.cli.progress import showing_messages

HEADINGS = ("Recomputed", "Float64", "Differences")


@with_flags(*TRAIN_OPTIONS)
def check(data: Data, **options: Any) -> None:
    """Compare kept, recomputed and finite-difference gradients. Exits with 1 on a mismatch."""
    model, options = split_model(options)

    from gnndask.training.gradients.check import TOLERANCES, check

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
