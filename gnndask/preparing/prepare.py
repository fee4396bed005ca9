"""Reads, builds and stores a graph, in memory or on disk as the resources ask."""

from __future__ import annotations

import errno
import logging
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gnndask.errors import InputError
from gnndask.graph.build import build_graph, check_both_ways
from gnndask.graph.graph import Graph
from gnndask.graph.kinds import BothWays
from gnndask.graph.merge import EdgesInMemory
from gnndask.graph.raw import RawGraph
from gnndask.graph.recipe import Recipe
from gnndask.graph.spill import LEAST_TASK_BYTES, PROCESS_BYTES, Spill, spilling
from gnndask.graph.store import check_free, write_store
from gnndask.preparing.edges_on_disk import EdgesOnDisk
from gnndask.preparing.resources import Resources
from gnndask.sizes import size_text

TASK_BUDGET = 2 << 30  # where the user gives none
PROGRESS_SECONDS = 5

log = logging.getLogger(__name__)


def prepare_graph(
    read: Callable[[], RawGraph],
    resources: Resources,
    *,
    out: str | Path | None = None,
    client: object | None = None,
    on_disk: bool = False,
    undirected: bool = False,
    undirected_weights: BothWays = "max",
    recipe: Recipe | None = None,
) -> Graph:
    """Build what `read` gives, and write it as the store `out` if there is one.

    `on_disk` asks for that even where the resources do not.
    """
    check_both_ways(undirected, undirected_weights)
    if out is not None:
        check_free(out)
    on_disk = on_disk or client is not None or resources != Resources()
    with ExitStack() as stack:
        if on_disk:
            stack.enter_context(_spilling(resources, client, out))
        graph = build_graph(
            read(),
            undirected=undirected,
            undirected_weights=undirected_weights,
            recipe=recipe,
            lazy_features=out is not None,
            merge=EdgesOnDisk if on_disk else EdgesInMemory,
        )
        return graph if out is None else write_store(graph, out)


@contextmanager
def _spilling(
    resources: Resources, client: object | None, out: str | Path | None
) -> Iterator[None]:
    budget, least = resources.budget_bytes, PROCESS_BYTES + LEAST_TASK_BYTES
    if budget is not None and budget < least:
        log.warning("Preparing may use up to %s, whatever the budget.", size_text(least))
    if client is not None and resources.cluster_flags:
        raise InputError(f"client and {resources.cluster_flags[0]} each name a cluster. Give one.")
    with ExitStack() as stack:
        folder = stack.enter_context(_scratch_folder(resources.scratch, out))
        spill = Spill(folder, budget, budget or TASK_BUDGET, partial(_run, _one_by_one))
        if client is not None or resources.cluster_flags:
            from gnndask.cluster.task_pool import open_pool

            place = resources.workers, resources.scheduler, resources.scheduler_file
            pool = stack.enter_context(open_pool(client, *place, folder))
            spill = replace(
                spill,
                task_budget=min(spill.task_budget, pool.memory or spill.task_budget),
                run=partial(_run, pool.as_completed),
                workers=pool.workers,
                threads=pool.threads,
                client=pool.client,
            )
        stack.enter_context(spilling(spill))
        yield


@contextmanager
def _scratch_folder(scratch: Path | None, out: str | Path | None) -> Iterator[Path]:
    """A hidden folder that is removed afterwards."""
    parent = scratch or (Path(tempfile.gettempdir()) if out is None else Path(out).resolve().parent)
    name = "gnndask" if out is None else Path(out).resolve().name
    folder = None
    try:
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory("", f".{name}.partial-", parent, True) as folder:
            yield Path(folder).resolve()
    except OSError as error:
        if folder and error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise  # such as that of a Dask frame's own file
        raise InputError(
            f"Cannot write in {parent}: {error.strerror or error}. Name another --scratch."
        ) from None


Completed = Callable[[Callable[..., Any], Sequence[tuple[Any, ...]]], Iterable[tuple[int, Any]]]


def _one_by_one(
    function: Callable[..., Any], calls: Sequence[tuple[Any, ...]]
) -> Iterator[tuple[int, Any]]:
    return ((index, function(*arguments)) for index, arguments in enumerate(calls))


def _run(
    completed: Completed, step: str, function: Callable[..., Any], calls: Sequence[tuple[Any, ...]]
) -> list[Any]:
    """The results of the calls in order, with a line on the progress every few seconds."""
    log.info("%s", step)
    results, shown = {}, time.monotonic()
    for index, result in completed(function, calls):
        results[index] = result
        if time.monotonic() - shown > PROGRESS_SECONDS and len(results) < len(calls):
            log.info("%s: %s of %s parts", step, len(results), len(calls))
            shown = time.monotonic()
    return [results[index] for index in range(len(calls))]
