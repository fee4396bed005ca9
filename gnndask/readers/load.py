"""Opens whatever `DATA` names: the demo, a public data set, a store, or files in any format."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from gnndask.errors import InputError
from gnndask.graph.build import build_graph, unbuild_graph
from gnndask.graph.graph import Graph
from gnndask.graph.raw import RawGraph
from gnndask.graph.recipe import Recipe, check_recipe, check_same_features
from gnndask.graph.store import is_store, open_store
from gnndask.readers.array_files import ArrayFiles
from gnndask.readers.array_folder import read_array_folder
from gnndask.readers.demo import read_demo
from gnndask.readers.planetoid import read_planetoid


def load(data: str | Path, *, undirected: bool = False, recipe: Recipe | None = None) -> Graph:
    if is_store(data):
        graph = open_store(data)
        if recipe is not None:
            check_recipe(recipe)
            check_same_features(graph.feature_recipe, recipe, str(data))
            undirected = undirected or recipe["undirected"]
        if not undirected:
            return graph
        if graph.symmetric:
            return replace(graph, feature_recipe=graph.feature_recipe | {"undirected": True})
        return build_graph(unbuild_graph(graph, str(data)), undirected=True)
    return build_graph(read_raw(data), undirected=undirected, recipe=recipe)


def read_raw(data: str | Path) -> RawGraph:
    path = Path(data)
    if str(data) == "demo":
        return read_demo()
    if not path.exists():
        raise InputError(f"{data} does not exist.")
    for file in path.glob("ind.*.graph"):
        return read_planetoid(file.with_suffix(""))
    return read_array_folder(ArrayFiles(path))
