"""The `gnndask` command."""

import signal
import sys
from typing import Annotated

import typer

from gnndask.cli.export import export
from gnndask.cli.info import info
from gnndask.cli.plan import plan
from gnndask.cli.predict import predict
from gnndask.cli.prepare import prepare
from gnndask.cli.roc import roc
from gnndask.cli.train import train
from gnndask.errors import InputError, TrainingError
from gnndask.version import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (train, prepare, info, plan, predict, export, roc):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"gnndask {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Train graph neural networks on a whole graph, across a Dask cluster."""


def main() -> None:
    # So that a job's time limit unwinds as Ctrl-C does: workers are stopped and files are whole.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="gnndask")
    except (InputError, TrainingError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
