"""A run that has ended."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gnndask.graph.graph import Graph
from gnndask.runs.folder import RunFolder
from gnndask.runs.model_file import TrainedModel
from gnndask.runs.pyg import write_pyg
from gnndask.runtime.records import Record


@dataclass(frozen=True, eq=False)
class Run:
    _model: TrainedModel = field(repr=False)
    summary: dict[str, Any]  # as in `summary.json`
    history: list[Record] = field(repr=False)  # the lines of `metrics.jsonl`
    path: Path | None
    _graph: Graph | None = field(default=None, repr=False)

    def export_pyg(self, path: str | Path) -> None:
        """Write the best weights as safetensors, named for PyG's `GCN` or `GraphSAGE`."""
        write_pyg(self._model, Path(path))


def load_run(path: str | Path) -> Run:
    """Open the folder of a run that has ended."""
    folder = RunFolder(Path(path).expanduser())
    return Run(*folder.read(), folder.path)
