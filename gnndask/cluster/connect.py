"""Reaching a cluster of the user's own."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import dask
from distributed import Client

from gnndask.cluster.heartbeat_monitor import in_background
from gnndask.errors import InputError

CONNECT_SECONDS = 15


@contextmanager
def existing_cluster(address: str | None, scheduler_file: Path | None) -> Iterator[Client]:
    address = _read_address(scheduler_file) if scheduler_file else address
    if str(address).startswith("tls://") and not dask.config.get(
        "distributed.comm.tls.client.cert"
    ):
        raise InputError(
            f"Cannot reach the scheduler at {address}: it needs a certificate. "
            "docs/clusters.md says how to give one."
        )
    # Dask's own limit does not cover a port that accepts and never answers, like the dashboard's.
    connecting = in_background(
        lambda: Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    )
    try:
        client = connecting.result(CONNECT_SECONDS + 1)
    except Exception as error:  # a port of another program can lead to an error of any kind
        reason = str(error).rstrip(".") or f"no answer in {CONNECT_SECONDS} s"
        raise InputError(f"Cannot reach the scheduler at {address}: {reason}.") from None
    try:
        yield client
    finally:
        # If the scheduler is lost, the run's own error says so.
        with dask_silenced(), suppress(OSError):
            client.close(CONNECT_SECONDS)


def check_client(client: object) -> Client:
    if not isinstance(client, Client) or client.asynchronous or client.status != "running":
        raise InputError(
            f"client must be a running, synchronous distributed.Client, not {client!r}."
        )
    return client


@contextmanager
def dask_silenced() -> Iterator[None]:
    """Hide Dask's log, which has a traceback for each connection that closes under it."""

    def is_not_dasks(record: logging.LogRecord) -> bool:
        return not record.name.startswith("distributed")

    with ExitStack() as stack:
        for handler in logging.getLogger("distributed").handlers:
            handler.addFilter(is_not_dasks)
            stack.callback(handler.removeFilter, is_not_dasks)
        yield


def _read_address(scheduler_file: Path) -> str:
    """Read the scheduler's address, with a timeout: a job script may only just have started it."""
    deadline = time.monotonic() + CONNECT_SECONDS
    while True:
        try:
            return str(json.loads(scheduler_file.read_bytes())["address"])
        except (OSError, LookupError, TypeError, ValueError) as error:
            reason = error.strerror if isinstance(error, OSError) else "it names no address"
        if time.monotonic() > deadline:
            raise InputError(f"Cannot read the scheduler file {scheduler_file}: {reason}.")
        time.sleep(0.1)
