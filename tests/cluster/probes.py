"""Functions that tests run inside workers and schedulers, to look at them or to break them."""

import ctypes
import functools
import gc
import itertools
import os
import signal
import sys
import threading
from unittest.mock import patch

import psutil

from gnndask.cluster import connections, internals, plugin, tasks
from gnndask.errors import InputError
from gnndask.graph.graph import NO_LABEL, VAL
from gnndask.runtime.communicator import AllToAll
from gnndask.runtime.exchange import all_reduce
from gnndask.runtime.trainer import Trainer
from gnndask.runtime.worker_state import WorkerState
from gnndask.runtime.workspace import Workspace
from gnndask.tuning import side_by_side


def runs_held(dask_worker):
    """Or their arrays, or any result. It does not collect garbage: an idle worker would not."""
    found = dask_worker.plugins.get(plugin.NAME)
    spaces = sum(type(each) is Workspace for each in gc.get_objects())
    return len(found.runs if found else ()) + spaces + len(dask_worker.data)


def memory():
    """Python's live blocks, resident bytes, threads and open files."""
    # Bounded caches, such as Dask's of task names, take very many rounds to fill.
    sys._clear_type_cache()
    for each in gc.get_objects():
        if type(each) is functools._lru_cache_wrapper and each.cache_info().maxsize:
            each.cache_clear()
    gc.collect()
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)  # glibc keeps freed pages for each thread
    process = psutil.Process()
    sizes = sys.getallocatedblocks(), process.memory_info().rss
    return *sizes, process.num_threads(), process.num_fds()


def task_names(dask_scheduler):
    return set(dask_scheduler.task_prefixes)


def pause_above(fraction, dask_worker):
    dask_worker.memory_manager.memory_pause_fraction = fraction


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def die_during_load():
    tasks.WorkerState = die


def die_mid_exchange(after):
    """Halfway through a large message."""
    write, large = connections._OverSocket.write, itertools.count()

    def write_or_die(connection, header, buffers):
        if sum(map(len, buffers)) >= 1 << 16 and next(large) == after:
            write(connection, header, [buffers[0][: len(buffers[0]) // 2]])
            die()
        write(connection, header, buffers)

    connections._OverSocket.write = write_or_die


def run_out_of_memory(times):
    calls = itertools.count(1)

    def fail(*_):
        if next(calls) == times:
            failing.stop()
        raise MemoryError("no room for the halo")

    failing = patch.object(Trainer, "run_round", fail)
    failing.start()


def refuse_next_load():
    def refuse(*_):
        refusing.stop()
        raise InputError("This run needs more memory.")

    refusing = patch.object(tasks, "WorkerState", refuse)
    refusing.start()


def fail_to_reach(address):
    """As a firewall would have it."""
    connect = internals.connect

    async def connect_to_others(worker, peer, *arguments):
        if peer == address:
            raise ConnectionRefusedError
        return await connect(worker, peer, *arguments)

    internals.connect = connect_to_others


def count_workspaces_at_loads():
    """Before each of the next two, in `workspaces_at_loads`."""

    def load(*arguments):
        workspaces_at_loads.append(sum(type(each) is Workspace for each in gc.get_objects()))
        if len(workspaces_at_loads) == 2:
            counting.stop()
        return WorkerState(*arguments)

    counting = patch.object(tasks, "WorkerState", load)
    counting.start()


workspaces_at_loads = []


def counted_workspaces():
    return workspaces_at_loads


def group_count(dask_scheduler):
    """Of the task groups that the scheduler remembers."""
    return sum(len(span.groups) for span in dask_scheduler.extensions["spans"].spans.values())


def sum_rows(worker_state, exchange, rows, dying=None):
    """A collective step: the sum of all workers' rows, and this worker's own doubled."""
    if dying == exchange.worker:
        die()
    assert len(rows) == len(worker_state.executor.space.local_graph.shard.labels)
    return all_reduce(exchange, rows.sum(axis=0))[0], 2 * rows


def count(name):
    """One of emulation's `Counts`."""
    return getattr(sys.modules["cupy"].counts, name)


def signal_at_transfer(name):
    """Once, just before a transfer for which the peers will wait."""

    def signal_and_start(*arguments):
        signalling.stop()
        os.kill(os.getpid(), getattr(signal, name))
        AllToAll.start(*arguments)

    signalling = patch.object(AllToAll, "start", signal_and_start)
    signalling.start()


def break_nccl(fault):
    """Until `mend`."""
    from gnndask.backends.cuda.link import NcclLink
    from gnndask.cluster import nccl_start

    nccl = nccl_start.load_nccl()

    def fail(*_):
        raise RuntimeError("NCCL_ERROR_SYSTEM_ERROR")

    if fault == "hang":
        patch.object(nccl_start, "START_SECONDS", 0.5).start()
    patch.object(
        *{
            "library": (nccl, "available", False),
            "start": (nccl, "NcclCommunicator", fail),
            "hang": (nccl, "NcclCommunicator", lambda *_: threading.Event().wait()),
            "transfers": (NcclLink, "start", fail),
        }[fault]
    ).start()


def mend():
    patch.stopall()


def watch_loads(dask_worker):
    """From now on, note each graph that is loaded for trials, and each shard's test labels."""
    seen = dask_worker.seen = {"graphs": 0, "test labels": []}
    patch.stopall()

    def held_out(*arguments, real=side_by_side.held_out):
        seen["graphs"] += 1
        return real(*arguments)

    def set_up(state, *arguments, real=WorkerState.set_up):
        shard = state._graphs[-1].shard
        seen["test labels"].append(int((shard.labels[shard.splits > VAL] != NO_LABEL).sum()))
        return real(state, *arguments)

    patch.object(side_by_side, "held_out", held_out).start()
    patch.object(WorkerState, "set_up", set_up).start()


def loads_seen(dask_worker):
    patch.stopall()
    return dask_worker.seen


def signal_in_trial(number):
    """Die or freeze on starting the next trial."""

    def run_trial(*arguments, real=side_by_side.run_trial):
        side_by_side.run_trial = real
        os.kill(os.getpid(), number)
        return real(*arguments)

    side_by_side.run_trial = run_trial


def tasks_running(dask_worker):
    return len(dask_worker.state.executing)
