"""`gnndask report`."""

from pathlib import Path
from typing import Annotated

import typer

from gnndask.cli.info import printable


def report(
    runs: Annotated[
        list[Path], typer.Argument(metavar="RUN...", help="Run folders, ended or in progress.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="By default, report.html: in the run's folder or, for several runs, in this one.",
        ),
    ] = None,
) -> None:
    """Write one HTML page about a run, or about several side by side."""
    from gnndask.training.report import write_report_of

    print(f"Wrote {printable(str(write_report_of(runs, out)))}")
