"""Functions that tests run inside workers and schedulers, to look at them or to break them."""

import functools
import gc
import itertools
import os
import signal
import sys
from unittest.mock import patch

import psutil

from gnndask.cluster import internals, plugin, tasks
from gnndask.runtime.resident import Resident
from gnndask.runtime.workspace import Workspace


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
    tasks.Resident = die


def die_mid_exchange(after):
    """Halfway through a large message."""
    write, large = internals.write_raw, itertools.count()

    async def write_or_die(comm, buffers):
        if len(buffers) > 1 and next(large) == after:
            await write(comm, [buffers[0], buffers[1][: len(buffers[1]) // 2]])
            die()
        await write(comm, buffers)

    internals.write_raw = write_or_die


def run_out_of_memory_once():
    def fail(*_):
        failing.stop()
        raise MemoryError("no room for the halo")

    failing = patch.object(Resident, "run_round", fail)
    failing.start()
