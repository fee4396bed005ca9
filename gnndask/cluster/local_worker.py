"""A worker of a local cluster. It is run as a command, and ends when its standard input does."""

import asyncio
import faulthandler
import os
import shutil
import sys
import threading

import dask
from distributed import Worker

LOOPBACK = "127.0.0.1"
LINGER_SECONDS = 5  # once the scheduler has let the worker go, to see whether the client died


def end_with_client(folder: str) -> None:
    """Exit when standard input closes, which it does however the client dies."""
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


async def serve(scheduler: str, name: str, threads: str, folder: str) -> None:
    async with Worker(
        scheduler,
        name=name,
        nthreads=int(threads),
        host=LOOPBACK,
        dashboard_address=f"{LOOPBACK}:0",
        memory_limit=0,  # the run checks its own needs; a paused worker would only hold it up
        local_directory=folder,
    ) as worker:
        await worker.finished()


if __name__ == "__main__":
    faulthandler.enable()
    # Dask's profiler takes the interpreter every 10 ms, and cannot see into kernels.
    dask.config.set({"distributed.worker.profile.enabled": False})
    guard = threading.Thread(target=end_with_client, args=sys.argv[-1:], daemon=True)
    guard.start()
    asyncio.run(serve(*sys.argv[1:]))
    guard.join(LINGER_SECONDS)
    os._exit(1)  # the client lives on, and starts another worker
