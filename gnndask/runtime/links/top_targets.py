"""Each source's best candidates, from products of blocks with a running selection."""

import numpy as np

from gnndask.graph.links import pair_keys
from gnndask.runtime.links.all_rows import AllRows, on_device

# The most sources and candidates in a block: on a CPU it stays in the cache.
BLOCKS = {"cpu": (256, 1152), "cuda": (4096, 4096)}


class TopTargets:
    """Finds some sources' best targets by the dot product, apart from themselves and known ones."""

    def __init__(
        self,
        rows: AllRows,
        candidates: np.ndarray,
        sources: np.ndarray,
        known: np.ndarray,
        top: int,
    ) -> None:
        """`sources` ascend, and `known` are pairs."""
        self._rows, self._candidates, space = rows, np.asarray(candidates), rows.space
        known = known[np.isin(known[:, 0], sources)]
        keys = np.sort(pair_keys(np.concatenate([known, np.column_stack([sources, sources])])))
        offsets = np.append(np.searchsorted(keys >> 32, sources), len(keys))
        self._offsets = on_device(space, offsets, np.int64)
        self._known, self._sources = on_device(space, keys & 0xFFFFFFFF), on_device(space, sources)
        shape = len(sources), min(top, len(candidates))
        self._scores, self._best = space.zeros(shape), space.zeros(shape, np.int32)
        height, width = BLOCKS[space.plan.request.device]
        height, width = min(height, max(1, len(sources))), min(width, len(candidates))
        self._scratch = [
            (space.zeros((height, rows.width)), space.zeros((height, width)))
            for _ in range(rows.backend.threads)
        ]

    def find(self) -> tuple[np.ndarray, np.ndarray]:
        """The targets and their scores, as [sources, top]. A list that runs out ends with −1s."""
        backend, shape = self._rows.backend, self._best.shape
        self._rows.fill_slots(self._candidates)
        backend.write(self._scores, np.full(shape, -np.inf, backend.dtype))
        backend.write(self._best, np.full(shape, -1, np.int32))
        backend.run_chunks(self._search, -(-shape[0] // len(self._scratch[0][0])))
        return backend.read(self._best), backend.read(self._scores)

    def _search(self, chunk: int, thread: int) -> None:
        rows, backend, (own, block) = self._rows, self._rows.backend, self._scratch[thread]
        first, width = chunk * len(own), block.shape[1]
        some = slice(first, min(first + len(own), len(self._sources)))
        own, offsets = own[: some.stop - first], self._offsets[first : some.stop + 1]
        backend.map(rows.table, own, backend.epilogue([]), 0, self._sources[some])
        kept = self._scores[some], self._best[some]
        for start in range(0, len(rows.slots), width):
            candidates = rows.in_slots[start : start + width]
            scores = block[: len(own), : len(candidates)]
            backend.matmul(own, rows.slots[start : start + width], scores, True)
            backend.keep_best(scores, candidates, offsets, self._known, *kept)
