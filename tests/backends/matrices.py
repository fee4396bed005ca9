"""Device matrices inside poisoned buffers, so that a stray read or write shows."""

import numpy as np

from gnndask.backends.protocol import BFLOAT16
from gnndask.plan.layout import round_up, slab_shape

WIDTHS = (1, 7, 41, 64, 100, 256, 300, 1433)
LAYOUTS = ("contiguous", "strided", "misaligned")
STORED = (np.dtype(np.float32), BFLOAT16)
MARGIN = 64  # elements before and after


def to_stored(values, dtype):
    if dtype != BFLOAT16:
        return np.asarray(values, dtype)
    # By arithmetic, not by the bit trick that the kernels use: np.round takes ties to even.
    fraction, exponent = np.frexp(np.asarray(values, np.float32).astype(np.float64))
    with np.errstate(over="ignore"):
        rounded = np.ldexp(np.round(fraction * 256) / 256, exponent).astype(np.float32)
    return (rounded.view(np.uint32) >> 16).astype(np.uint16)


def from_stored(stored):
    if stored.dtype == BFLOAT16:
        stored = (stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float64)


def writable(backend, host):
    array = backend.allocate(host.nbytes).view(host.dtype).reshape(host.shape)
    backend.write(array, host)
    return array


class Placed:
    """`array` is the device matrix, and `values` is what it held at first, in float64."""

    def __init__(self, backend, values, layout="contiguous", dtype=np.float32):
        self._backend = backend
        self._rows, self._width = np.shape(values)
        self._first, self._stride = {
            "contiguous": (MARGIN, self._width),
            "strided": (MARGIN, round_up(self._width, 16) + 16),
            "misaligned": (MARGIN + 1, self._width + 3),
        }[layout]
        size = self._first + self._rows * self._stride + MARGIN
        host = np.full(size * np.dtype(dtype).itemsize, 0xFF, np.uint8).view(dtype)
        self._cut(host)[...] = to_stored(values, dtype)
        self.values = from_stored(self._cut(host))
        self._buffer = writable(backend, host)
        self.array = self._cut(self._buffer)

    def _cut(self, flat):
        rows = flat[self._first : self._first + self._rows * self._stride]
        return rows.reshape(self._rows, self._stride)[:, : self._width]

    def read(self):
        """What the matrix holds now, in float64. Fails if anything around it was written."""
        host = self._backend.read(self._buffer)
        values = from_stored(self._cut(host))
        bits = host.view(f"i{host.itemsize}")
        self._cut(bits)[...] = -1
        assert (bits == -1).all(), "a kernel wrote outside its output"
        return values


def poisoned(backend, rows, width, layout="contiguous", dtype=np.float32):
    return Placed(backend, np.full((rows, width), np.nan), layout, dtype)


def as_slabs(device, values):
    rows, width = values.shape
    slabs, slab_width = slab_shape(device, width)
    padded = np.zeros((rows, slabs * slab_width), values.dtype)
    padded[:, :width] = values
    return padded.reshape(rows, slabs, slab_width).transpose(1, 0, 2).copy()


def assert_close(actual, expected, dtype=np.float32, scale=1.0):
    """`scale` is the size of the terms that were summed, where they may cancel."""
    rtol = 2**-8 + 1e-5 if dtype == BFLOAT16 else 1e-5
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=2e-6 * scale, equal_nan=True)
