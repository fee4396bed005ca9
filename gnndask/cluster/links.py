"""Finds workers that cannot reach each other, though the scheduler hears from all of them."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from distributed import Client, Worker

from gnndask.cluster import internals

TICK_SECONDS = 0.25

Cuts = dict[str, set[str]]  # by address, the peers to or from which no connection could be made


def find_cuts(client: Client, workers: Sequence[str], ends: Sequence[str], seconds: float) -> Cuts:
    """Tries, both ways and for so many seconds, each link between one of `ends` and a worker.

    `ends` are among the `workers`. Where all links are whole, it returns at once.
    """
    cuts: Cuts = {}
    if len(workers) < 2:
        return cuts
    found = client.run(_unreachable, workers, ends, seconds, workers=list(workers))
    for worker, peers in found.items():
        for peer in peers:
            cuts.setdefault(worker, set()).add(peer)
            cuts.setdefault(peer, set()).add(worker)
    return cuts


def to_leave_out(cuts: Cuts, workers: Sequence[str]) -> Cuts:
    """The workers to drop so that the rest reach each other, with the peers that each lacks.

    Those with the most cut links go first, and among equals the last.
    """
    left_out: Cuts = {}
    rest = {each: cuts[each] for each in reversed(workers) if each in cuts}
    while any(rest.values()):
        worst = max(rest, key=lambda each: len(rest[each]))
        left_out[worst] = rest.pop(worst)
        rest = {each: peers - {worst} for each, peers in rest.items()}
    return left_out


async def _unreachable(
    workers: Sequence[str], ends: Sequence[str], seconds: float, dask_worker: Worker
) -> list[str]:
    async def reach(peer: str) -> None:
        while True:
            with suppress(OSError):
                return await internals.greet(dask_worker, peer)
            await asyncio.sleep(TICK_SECONDS)

    peers = set(workers if dask_worker.address in ends else ends) - {dask_worker.address}
    tries = {peer: asyncio.create_task(reach(peer)) for peer in peers}
    # In ticks, or a worker that was suspended would blame its peers.
    while seconds > 0 and not all(task.done() for task in tries.values()):
        await asyncio.wait(tries.values(), timeout=TICK_SECONDS)
        seconds -= TICK_SECONDS
    return [peer for peer, task in tries.items() if task.cancel()]
