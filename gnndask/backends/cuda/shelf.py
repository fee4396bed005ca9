"""A GPU's shelf: pinned memory of the host."""

import numpy as np

from gnndask.backends.cuda.gpu import Gpu
from gnndask.backends.protocol import Array


class PinnedShelf:
    def __init__(self, gpu: Gpu, nbytes: int) -> None:
        self._gpu, self._memory = gpu, gpu.staging(np.broadcast_to(np.uint8(0), nbytes))

    def put(self, array: Array, place: int) -> None:
        self._gpu.stage_out(array, self._like(array, place)).result()

    def put_from_host(self, host: np.ndarray, place: int) -> None:
        self._like(host, place)[...] = host

    def get(self, array: Array, place: int) -> None:
        self._gpu.stage_in(array, self._like(array, place))

    def get_to_host(self, host: np.ndarray, place: int) -> None:
        host[...] = self._like(host, place)

    def get_rows(self, array: Array, place: int, index: np.ndarray) -> None:
        shape = (index.max(initial=-1) + 1, array.shape[1])
        rows = np.zeros(array.shape, array.dtype)
        rows[index >= 0] = np.ndarray(shape, array.dtype, self._memory, place)[index[index >= 0]]
        self._gpu.write(array, rows)

    def expect(self, place: int, nbytes: int) -> None:
        pass

    def _like(self, array: Array, place: int) -> np.ndarray:
        return np.ndarray(array.shape, array.dtype, self._memory, place)
