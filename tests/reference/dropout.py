"""The dropout hash in plain NumPy, written from its description and sharing no code with it."""

import numpy as np


def keep_mask(seed, passes, number, input_rows, width, rate):
    """bool [len(input_rows), width]: which elements the dropout keeps."""
    salt = _mix64(_mix64(np.array([(seed + 1) % 2**64], np.uint64)) + np.uint64(passes))
    nodes = np.asarray(input_rows).astype(np.uint64)
    keys = (_mix64(salt + (np.uint64(number << 32) | nodes)) >> 32).astype(np.uint32)
    bits = _mix32(keys[:, None] + np.arange(width, dtype=np.uint32) * np.uint32(0x9E3779B9))
    return bits >= int(rate * 2**32)


def _mix64(x):
    x = (x ^ (x >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> 27)) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> 31)


def _mix32(x):
    x = (x ^ (x >> 16)) * np.uint32(0x7FEB352D)
    x = (x ^ (x >> 15)) * np.uint32(0x846CA68B)
    return x ^ (x >> 16)
