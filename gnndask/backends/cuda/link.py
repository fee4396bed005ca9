"""Rows and sums from GPU to GPU. Events order them with the kernels, so the host never waits."""

import weakref
from collections.abc import Callable
from functools import partial
from itertools import pairwise

from gnndask.backends.cuda.arguments import contiguous, ints
from gnndask.backends.cuda.gpu import Gpu
from gnndask.backends.cuda.nccl import Communicator, Span
from gnndask.backends.cuda.sources import C_TYPES, Kernel
from gnndask.backends.protocol import SMALLEST_SHARED_SUM, Array, ByWorker

SUM_IN_ORDER = {
    dtype: Kernel("sums.cu", f"sum_in_order<{name}>") for dtype, name in C_TYPES.items()
}
PARTS_BYTES = 8 << 20  # the peers' parts of a sum arrive in so much; a larger sum takes turns


class NcclLink:
    """The `Link` of a GPU."""

    def __init__(self, gpu: Gpu, communicator: Communicator) -> None:
        self._gpu: Gpu = weakref.proxy(gpu)  # it holds this link
        self._communicator, self._parts = communicator, gpu.allocate(PARTS_BYTES)
        self._worker, self._workers = communicator.worker, communicator.workers

    def start(self, outgoing: ByWorker, incoming: ByWorker) -> Callable[[], None]:
        sends, receives = _spans(outgoing), _spans(incoming)
        if not (sends or receives):
            return lambda: None
        with self._gpu.beside(self._communicator.stream) as arrived:
            self._communicator.send_and_receive(sends, receives)
        return partial(self._gpu.work_after, arrived)

    def all_reduce(self, share: Array, total: Array) -> None:
        share, total = (contiguous(each).reshape(-1) for each in (share, total))
        room = self._parts.nbytes // share.itemsize // self._workers
        in_pieces = self._workers > 2 and share.nbytes >= SMALLEST_SHARED_SUM
        step = room * self._workers if in_pieces else room
        for first in range(0, share.size, step):
            add = self._add_in_pieces if in_pieces else self._add_whole
            add(share[first : first + step], total[first : first + step])

    def _add_whole(self, share: Array, total: Array) -> None:
        self._add(self._for_peers([share] * self._workers), share, total)

    def _add_in_pieces(self, share: Array, total: Array) -> None:
        """Reduce-scatter and all-gather, so that more workers add no traffic to each."""
        cuts = [share.size * worker // self._workers for worker in range(self._workers + 1)]
        shares, totals = ([each[a:b] for a, b in pairwise(cuts)] for each in (share, total))
        own = totals[self._worker]
        self._add(self._for_peers(shares), shares[self._worker], own)
        self.start(self._for_peers([own] * self._workers), self._for_peers(totals))()

    def _add(self, outgoing: ByWorker, own: Array, out: Array) -> None:
        """Send `outgoing`, and sum `own` and what the peers send into `out`."""
        parts = self._parts[: self._workers * own.nbytes].view(own.dtype)
        parts = parts.reshape(self._workers, own.size)
        self.start(outgoing, self._for_peers([parts[at] for at in range(self._workers)]))()
        given = parts, own, *ints(self._worker, self._workers, own.size), out
        self._gpu.launch_rows(SUM_IN_ORDER[own.dtype], own.size, *given)

    def _for_peers(self, arrays: list[Array]) -> ByWorker:
        return {worker: [each] for worker, each in enumerate(arrays) if worker != self._worker}


def _spans(arrays: ByWorker) -> list[Span]:
    return [
        Span(contiguous(array).data.ptr, array.nbytes, worker)
        for worker, each in arrays.items()
        for array in each
        if array.size
    ]
