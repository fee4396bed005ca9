"""What only the CPU promises: float64, and the same bits from any number of threads."""

import numpy as np

from gnndask.backends.cpu.backend import CpuBackend
from tests.backends import test_attention as attention
from tests.backends import test_maxima as maxima
from tests.backends.neighbourhoods import random_mask


def test_float64(rng):
    backend, mask = CpuBackend(2, np.float64), random_mask(rng)
    for heads, width in [(1, 70), (3, 40), (17, 2)]:
        results = attention.results(backend, rng, mask, heads, width, 300, rate=0.3, slope=0.2)
        attention.assert_right(results, tolerance=1e-13)
    maxima.check(backend, rng, mask, 70, 300)


def test_threads_change_no_bit(rng):
    mask = rng.random((12, 40_000)) < 0.3
    mask[5] = True
    outs = []
    for threads in (1, 3):
        results = attention.results(CpuBackend(threads), np.random.default_rng(1), mask, 1, 2, 900)
        attention.assert_right(results)
        outs.append([out.tobytes() for _, out, _ in results])
    assert outs[0] == outs[1]
