"""A prepared graph on disk: a folder with one `.npy` file per array and a JSON manifest."""

from __future__ import annotations

import json
import logging
import math
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.fingerprint import ids_digest, named_arrays
from gnndask.graph.graph import NO_LABEL, NO_SPLIT, SPLITS, TEST, Adjacency, Graph
from gnndask.graph.integrity import check_samples, describe_file, verify, verify_if_in_doubt
from gnndask.graph.kinds import TaskName
from gnndask.graph.labelled_edges import open_labelled_edges
from gnndask.graph.links import open_links
from gnndask.graph.mapped_files import changed_in_place
from gnndask.graph.multigraph import EdgeLists, Multigraph
from gnndask.graph.recipe import (
    check_feature_recipe,
    link_feature_columns,
    recipe_relations,
    recipe_types,
)
from gnndask.graph.shard import release_pages
from gnndask.graph.shifts import check_target_shifts
from gnndask.graph.spill import blocks_of, check_disk
from gnndask.graph.store_files import LocalFiles, StoreFiles, Values
from gnndask.graph.texts import Texts
from gnndask.validation import checked, require

MANIFEST = "gnndask-store.json"
STORE_VERSIONS = (1, 2, 3)  # 2 has `target_shifts`; 3 a multigraph, `earlier` graphs or links
LARGEST = float(np.finfo(np.float32).max)

log = logging.getLogger(__name__)


def is_url(location: str | Path) -> bool:
    return "://" in str(location)


def is_store(location: str | Path) -> bool:
    """Whether this is a store's folder, or a URL: nothing but a store is read from a URL."""
    return is_url(location) or (Path(location) / MANIFEST).is_file()


def check_free(path: str | Path) -> None:
    if is_url(path) or re.match(r"\w\w+:/", str(path)):  # a URL, of whose slashes a Path keeps one
        raise InputError(f"Cannot write to {path}. Write to a folder, and upload that.")
    if os.path.lexists(path) and not (Path(path).is_dir() and not any(Path(path).iterdir())):
        raise InputError(f"{path} already exists, and is never overwritten. Choose another name.")
    parent = next(folder for folder in Path(path).resolve().parents if folder.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise InputError(f"Cannot write {path}: {parent} is not a folder that you may write to.")


def write_store(graph: Graph, path: str | Path) -> Graph:
    """Write the store whole or not at all, and return the graph as opened from it."""
    log.info("Writing %s", path)
    try:
        check_free(path)
        with staged(Path(path).resolve()) as folder:
            arrays = (a for each in (graph, *graph.earlier) for a in named_arrays(each).values())
            size = sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays)
            check_disk(size, folder.parent, f"Writing {path}")
            for name, each in zip(SPLITS, graph.earlier, strict=False):
                (folder / name).mkdir()
                _fill(folder / name, each)
            _fill(folder, graph)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None
    return open_store(path)


def _fill(folder: Path, graph: Graph) -> None:
    arrays, newer = named_arrays(graph), graph.multigraph or graph.earlier or graph.links
    manifest: dict[str, Any] = {
        "version": 3 if newer else 2 if graph.target_shifts else 1,
        "nodes": graph.nodes,
        "edges": graph.edges,
        "features": int(graph.features.shape[1]),
        "arrays": list(arrays),
        "fingerprint": graph.fingerprint,
        "ids": ids_digest(graph),
        "class_names": graph.class_names,
        "task": graph.task,
        "feature_names": graph.feature_names,
        "feature_recipe": graph.feature_recipe,
        "notes": graph.notes,
    } | ({"target_shifts": graph.target_shifts} if graph.target_shifts else {})
    if graph.multigraph:
        manifest["multigraph_edges"] = graph.multigraph.edges
    if graph.earlier:
        manifest["earlier"] = [each.fingerprint for each in graph.earlier]
    for name, array in arrays.items():
        with _durable(folder / f"{name}.npy") as file:
            _write_array(file, array)
    files, names = LocalFiles(folder), (f"{name}.npy" for name in arrays)
    manifest["files"] = {name: describe_file(files, name) for name in names}
    with _durable(folder / MANIFEST) as file:  # last: it is what makes a folder a store
        file.write(json.dumps(manifest, indent=1).encode())


def open_store(
    location: str | Path, read: Literal["little", "if in doubt", "all"] = "little"
) -> Graph:
    """Open a folder or an fsspec URL. Edges and dense features are not read until sliced.

    Whatever serves as an index is checked, except the merged neighbours in a local store.
    `read` says how much may be read to find whether the store has changed since it was written.
    """
    files: StoreFiles
    if is_url(location):
        from gnndask.graph.remote import RemoteFiles

        files = RemoteFiles(str(location))
    else:
        files = LocalFiles(Path(location).resolve())
    try:
        manifest = json.loads(files.read(MANIFEST))
        if manifest["version"] not in STORE_VERSIONS:
            raise InputError(
                f"{location} is a store of version {manifest['version']}, and this release reads "
                "versions 1 to 3. Upgrade gnndask, or prepare it again."
            )
        graph = _open_graph(files, manifest)
        if "earlier" in manifest:
            earlier = tuple(open_store(f"{files.location}/{name}", read) for name in SPLITS[:TEST])
            found = [each.fingerprint for each in earlier]
            require(found == manifest["earlier"], "its train or val folder is another store's")
            graph = replace(graph, earlier=earlier)
            graph.mapped_files.update(earlier[0].mapped_files | earlier[1].mapped_files)
        if isinstance(files, LocalFiles):
            check_samples(files, manifest)
            graph.mapped_files.update(files.mapped)
        if read == "all":
            verify(graph, manifest)
        elif read == "if in doubt":
            verify_if_in_doubt(graph, files, manifest)
        return graph
    except InputError:
        raise
    except FileNotFoundError as error:
        missing = error.filename or error
        raise InputError(f"{location} is not a whole store: {missing} is missing.") from None
    except OSError as error:
        raise InputError(f"Cannot read the store {location}: {error}") from None
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{location}/{MANIFEST} is damaged: {error!r}.") from None


def verify_store(location: str | Path) -> Graph:
    """Read the whole store, and refuse it if it no longer matches its fingerprint."""
    return open_store(location, "all")


def check_unchanged(graph: Graph) -> None:
    """Refuse a graph whose store has been written to since it was opened. `touch` does no harm."""
    if graph.location and (changed := changed_in_place(graph.mapped_files)):
        with suppress(InputError):
            if verify_store(graph.location).fingerprint == graph.fingerprint:
                graph.mapped_files.update(changed)
                return
        path, now = next(iter(changed.items()))
        how = "cut short" if now.st_size < graph.mapped_files[path].st_size else "changed"
        raise InputError(
            f"{path} was {how} while it was in use. Put the store back, or prepare it again."
        )


def _open_graph(files: StoreFiles, manifest: dict[str, Any]) -> Graph:
    nodes, edges, width = (int(manifest[count]) for count in ("nodes", "edges", "features"))
    names, class_names = manifest["arrays"], tuple(map(str, manifest["class_names"]))
    task = checked(manifest.get("task", "classes"), TaskName, "task")
    recipe = dict(manifest["feature_recipe"])
    check_feature_recipe(recipe)
    node_types = recipe_types(recipe)
    on_edges, of_numbers = "links.labelled.pairs" in names, task not in ("classes", "links")
    has_targets, has_links = of_numbers and not on_edges, on_edges or task == "links"
    require(not of_numbers or bool(class_names), "its targets have no names")
    suits = ("node.targets" in names, "links.train" in names) == (has_targets, has_links)
    suits = suits and not (on_edges and task not in ("classes", "regression"))
    require(suits, "its arrays do not suit its task")
    require(("node.types" in names) == bool(node_types), "its arrays do not suit its node types")

    def adjacency(side: str) -> Adjacency:
        weighted = "incoming.weights" in names
        return Adjacency(
            files.array(f"{side}.offsets", (nodes + 1,), "i8", Values(0, edges, offsets=True)),
            files.array(f"{side}.neighbours", (edges,), "i4"),
            files.array(f"{side}.weights", (edges,), "f4") if weighted else None,
        )

    ids: Any = None
    if "ids" in names:
        ids = files.array("ids", (nodes,), "i8")
    elif "ids.utf8" in names:
        utf8 = files.array("ids.utf8", (None,), "u1")
        ends = Values(0, len(utf8), offsets=True)
        ids = Texts(files.array("ids.offsets", (nodes + 1,), "i8", ends), utf8)

    if "node.features" in names:
        features = files.array("node.features", (nodes, width), "f4")
    else:
        values = files.array("node.features.data", (None,), "f4")
        index, ends = "i4" if len(values) < 2**31 else "i8", Values(0, len(values), offsets=True)
        columns = files.array("node.features.indices", values.shape, index, Values(0, width - 1))
        offsets = files.array("node.features.indptr", (nodes + 1,), index, ends)
        features = files.sparse(values, columns, offsets, width)

    require(all(kind.columns[-1] < width for kind in node_types), "a type has too many features")

    shifts = tuple(manifest.get("target_shifts", ()))
    check_target_shifts(shifts, task, len(class_names))
    targets, types, last_label = None, None, len(class_names) - 1
    dtype, labelled = "f8" if shifts else "f4", None
    if on_edges:
        sizes = nodes, len(link_feature_columns(recipe)), len(class_names)
        labelled = open_labelled_edges(files, *sizes, dtype if of_numbers else None)
    if has_targets:
        allowed = Values(0, 1) if task == "multi-label" else Values(-LARGEST, LARGEST)
        targets = files.array("node.targets", (nodes, len(class_names)), dtype, allowed)
        last_label = 0
    if node_types:
        types = files.array("node.types", (nodes,), "u1", Values(0, len(node_types) - 1))

    incoming, feature_names = adjacency("incoming"), manifest["feature_names"]
    require(feature_names is None or len(feature_names) == width, "a feature lacks its name")
    return Graph(
        incoming=incoming,
        outgoing=adjacency("outgoing") if "outgoing.offsets" in names else incoming,
        loops=files.array("node.loops", (nodes,), "f4"),
        features=features,
        labels=files.array("node.labels", (nodes,), "i4", Values(NO_LABEL, last_label)),
        splits=files.array("node.splits", (nodes, None), "u1", Values(0, NO_SPLIT)),
        input_rows=files.array("node.input_rows", (nodes,), "i4", Values(0, nodes - 1, once=True)),
        class_names=class_names,
        fingerprint=str(manifest["fingerprint"]),
        notes=tuple(map(str, manifest["notes"])),
        location=files.location,
        ids=ids,
        feature_names=None if feature_names is None else tuple(map(str, feature_names)),
        feature_recipe=recipe,
        task=task,
        targets=targets,
        target_shifts=shifts,
        types=types,
        node_types=node_types,
        multigraph=_open_multigraph(files, manifest),
        links=open_links(files, nodes, labelled) if has_links else None,
    )


def _open_multigraph(files: StoreFiles, manifest: dict[str, Any]) -> Multigraph | None:
    recipe, names, nodes = manifest["feature_recipe"], manifest["arrays"], int(manifest["nodes"])
    relations = tuple(each.name for each in recipe_relations(recipe))
    feature_names = tuple(recipe.get("edge_features", {}).get("names", ()))
    described = bool(relations or feature_names)
    require(
        ("multigraph.incoming.offsets" in names) == described, "its arrays do not suit its edges"
    )
    if not described:
        return None
    edges, width = int(manifest["multigraph_edges"]), len(feature_names)

    def lists(side: str) -> EdgeLists:
        def array(part: str, dtype: str, values: Values | None = None, *rest: int) -> Any:
            shape = (nodes + 1,) if part == "offsets" else (edges, *rest)
            found = files.array(f"multigraph.{side}.{part}", shape, dtype, values)
            release_pages(found)
            return found

        return EdgeLists(
            array("offsets", "i8", Values(0, edges, offsets=True)),
            array("neighbours", "i4", Values(0, nodes - 1)),
            array("weights", "f4") if "multigraph.incoming.weights" in names else None,
            array("relations", "u2", Values(0, max(0, len(relations) - 1))),
            array("features", "f4", None, width) if width else np.empty((edges, 0), np.float32),
            array("target_degrees", "i4"),
        )

    added = files.array("multigraph.added", (edges,), "?") if "multigraph.added" in names else None
    return Multigraph(lists("incoming"), lists("outgoing"), relations, feature_names, added)


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Gives a hidden folder to fill, which then takes the name `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = path.with_name(f".{path.name}.partial-{secrets.token_hex(4)}")
    folder.mkdir()
    try:
        yield folder
        folder.rename(path)  # fails if another writer has filled `path` meanwhile
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _durable(path: Path) -> Iterator[IO[bytes]]:
    with path.open("xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def _write_array(file: IO[bytes], array: Any) -> None:
    dtype, shape = array.dtype.newbyteorder("<"), tuple(map(int, array.shape))
    header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    for _, block in blocks_of(array):
        file.write(np.ascontiguousarray(block, dtype).data)
