"""Whether a run may go on from a checkpoint, and from which state."""

import json
import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gnndask.errors import InputError
from gnndask.graph.graph import Graph
from gnndask.graph.shifts import without_target_shifts
from gnndask.nn.links import LinkOptions
from gnndask.nn.losses import LossOptions
from gnndask.options import declared_options, flag
from gnndask.readers.load import by_recipe
from gnndask.runs.checkpoint import Checkpoint
from gnndask.runs.folder import RunFolder
from gnndask.runtime.job import WEIGHT_FIELDS, Job, Schedule, State
from gnndask.training.invocation import as_typed
from gnndask.training.jobs import open_graph
from gnndask.training.recording.outcome import as_saved
from gnndask.training.settings import Placement, Settings

# The data is told by its fingerprint, since it may have moved.
FREE_TO_CHANGE = {"data", "epochs", "init_from", "threshold"} | {
    each.name
    for each in declared_options(Settings, Placement)
    if each.metadata["group"] in ("Place", "Run")
}

log = logging.getLogger(__name__)


def first_checkpoint(job: Job, graph: Graph, settings: dict[str, Any]) -> Checkpoint:
    """The checkpoint of epoch 0. `with_weights` adds its weights, once they are known to fit."""
    fixed = {name: each for name, each in settings.items() if name not in FREE_TO_CHANGE}
    identity = {"graph": graph.fingerprint, "network": job.network.to_data(), "settings": fixed}
    return Checkpoint(State.unweighted(job), as_saved(identity))


def with_weights(checkpoint: Checkpoint, job: Job, resumed: RunFolder | None) -> Checkpoint:
    """Draw the initial weights, or read those of the checkpoint's epochs from the run's folder."""
    if resumed is None:
        return checkpoint._replace(state=State.initial(job))
    saved = resumed.read_checkpoint()
    source = saved.state if saved.state.epoch == checkpoint.state.epoch else saved.before_last
    state = checkpoint.state._replace(**{name: getattr(source, name) for name in WEIGHT_FIELDS})
    return checkpoint._replace(
        state=state, before_last=checkpoint.before_last and saved.before_last
    )


def as_first_trained(data: Graph | str | Path, undirected: bool, folder: RunFolder) -> Graph:
    """The graph that a run was begun on, which today's defaults may make otherwise."""
    wanted = None
    with suppress(InputError):  # `continued` says what is wrong
        wanted = folder.read_summary().get("graph", {}).get("fingerprint")
    try:
        graph = open_graph(data, undirected)
    except InputError:
        if isinstance(data, Graph) or not (first := _by_own_recipe(data, folder, wanted)):
            raise
        return first
    if graph.fingerprint == wanted:
        return graph
    if first := _by_own_recipe(data, folder, wanted):
        return first
    if wanted and isinstance(data, Graph) and not data.location and "roles" in data.feature_recipe:
        raise InputError(
            f"Cannot resume {folder.path}: it was trained on other data. If these are its tables, "
            "read them as it did, with gd.from_tables(..., recipe=gd.load_run(out).feature_recipe)."
        )
    return graph


def _by_own_recipe(data: Graph | str | Path, folder: RunFolder, wanted: str | None) -> Graph | None:
    """The graph by the run's recipe, with or without shifted targets, if that is the wanted one."""
    with suppress(InputError):
        graph = by_recipe(data, folder.read_model().feature_recipe)
        graph = graph if graph.fingerprint == wanted else without_target_shifts(graph)
        if graph.fingerprint != wanted:
            return None
        if not folder.read_summary()["settings"].get("init_from"):  # which may centre the features
            log.warning(
                "This run goes on with its data as it first read them. A new run would use other "
                "columns or labels, or keep digits that are rounded to float32 here."
            )
        return graph
    return None


def epoch_before_extra_evaluation(schedule: Schedule) -> int | None:
    """The epoch before the last, if a longer run would not evaluate the last; else None."""
    last = schedule.epochs
    longer = replace(schedule, epochs=last + 1)
    return last - 1 if last and schedule.evaluates(last) != longer.evaluates(last) else None


def continued(saved: Checkpoint, first: Checkpoint, epochs: int, path: Path) -> Checkpoint:
    """The checkpoint to resume from, as if the run had asked for `epochs` from the start."""
    if differences := _differences(saved.identity, first.identity):
        raise InputError(
            f"Cannot resume {path}: {'; '.join(differences)}. Give what it had, or another --out."
        )
    state = saved.state
    if epochs < state.epoch + (not state.ending):
        wanted = "at least" if state.ending else "more than"
        raise InputError(
            f"Cannot resume {path} with --epochs {epochs}: it has done {state.epoch}. "
            f"Ask for {wanted} that many."
        )
    if epochs > state.epoch and saved.before_last:
        return saved._replace(state=saved.before_last, before_last=None)
    if epochs > state.epoch and state.ending == "epochs":
        return saved._replace(state=state._replace(ending=None))
    return saved


def _differences(then: dict[str, Any], now: dict[str, Any]) -> list[str]:
    newer = declared_options(LossOptions, LinkOptions)  # which an earlier run may not have had
    defaults = as_saved({each.name: each.default for each in newer})
    defaults |= {"input_norm": False} if "input_norm" in now["settings"] else {}
    settings = (
        (name, (defaults | then["settings"]).get(name), now["settings"].get(name))
        for name in then["settings"] | now["settings"]
    )
    if then["settings"].get("model") is None and now["settings"].get("model"):
        return ["its model is not a built-in one, and needs --module or Python"]
    found = [
        f"{flag(name)} was {_text(was)}, and is now {_text(given)}"
        for name, was, given in settings
        if was != given
    ]
    if then["graph"] != now["graph"]:
        found.append("it was trained on other data")
    if not found and then["network"] != now["network"]:
        found.append("it has another model")
    return found


def _text(value: Any) -> str:
    if value is None:
        return "not set"
    return json.dumps(value) if isinstance(value, bool) else as_typed(value) or "empty"
