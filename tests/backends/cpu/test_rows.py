"""The vector exponential and logarithm hold to the last digits of float64."""

import numpy as np
from scipy.special import log_softmax, logsumexp

from gnndask.backends.cpu.backend import CpuBackend


def test_pooling_in_float64(rng):
    logits = rng.normal(size=(40, 3, 70)) * np.logspace(-3, 3, 40)[:, None, None]
    out = np.empty((40, 70))
    CpuBackend(1, np.float64).pool_members(logits.reshape(40, -1), out, exclusive=True)
    expected = logsumexp(log_softmax(logits, axis=2), axis=1) - np.log(3)
    np.testing.assert_allclose(out, expected, rtol=1e-14, atol=1e-14)
