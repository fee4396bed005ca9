"""The `gnndask` command."""

import pkgutil
import signal
import sys
from importlib import import_module
from typing import Annotated

import typer

from gnndask import cli
from gnndask.cli.streams import ignoring_broken_pipe
from gnndask.cli.table_flags import PointsToPrepare
from gnndask.errors import InputError, TrainingError
from gnndask.version import __version__

# A command is the function NAME in the module cli/NAME.py. --help lists these first, in order.
ORDER = (
    "train",
    "tune",
    "submit",
    "prepare",
    "info",
    "plan",
    "check",
    "predict",
    "recommend",
    "evaluate",
    "explain",
    "report",
)
TAKE_A_GRAPH = ("train", "tune", "submit", "info", "plan", "check")

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
modules = {module.name for module in pkgutil.iter_modules(cli.__path__)} - {"main"}
for name in sorted(modules, key=lambda name: ([*ORDER, name].index(name), name)):
    if command := getattr(import_module(f"{cli.__name__}.{name}"), name, None):
        app.command(cls=PointsToPrepare if name in TAKE_A_GRAPH else None)(command)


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
    sys.stdout, sys.stderr = map(ignoring_broken_pipe, (sys.stdout, sys.stderr))
    # So that a job's time limit unwinds as Ctrl-C does: workers are stopped and files are whole.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # nohup has it ignored
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    try:
        app(prog_name="gnndask")
    except (InputError, TrainingError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except MemoryError as error:
        print(f"Error: Out of memory. {error}".strip(), file=sys.stderr)
        sys.exit(1)
