"""`gnndask export`."""

from pathlib import Path
from typing import Annotated

import typer

from gnndask.cli.info import printable


def export(
    run: Annotated[Path, typer.Argument(help="A run folder.")],
    pyg: Annotated[Path, typer.Option(metavar="FILE", help="The safetensors file to create.")],
) -> None:
    """Write a run's best weights, named for PyG's GCN, GraphSAGE, GAT or GIN."""
    from gnndask.training.run import load_run

    load_run(run).export_pyg(pyg)
    print(f"Wrote {printable(str(pyg))}")
