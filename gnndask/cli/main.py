"""The `gnndask` command."""

import sys

import typer

from gnndask.cli.info import info
from gnndask.cli.prepare import prepare
from gnndask.errors import InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(prepare)
app.command()(info)


def main() -> None:
    try:
        app()
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
