"""The dropout hash in plain NumPy, written from its description and sharing no code with it."""

import numpy as np


def keep_mask(seed, passes, number, input_rows, width, rate):
    """bool [len(input_rows), width]: which elements the dropout keeps."""
    bits = _mix32(_keys(seed, passes, number, input_rows)[:, None] + _steps(np.arange(width)))
    return bits >= int(rate * 2**32)


def keep_edges(seed, passes, number, sources, targets, heads, rate):
    """bool [edges, heads], for edges whose ends are given by their rows in the input."""
    edges = _mix32(_keys(seed, passes, number, targets) + _steps(sources))
    return _mix32(edges[:, None] + _steps(np.arange(heads))) >= int(rate * 2**32)


def _keys(seed, passes, number, input_rows):
    salt = _mix64(np.array([passes + 1], np.uint64)) + np.uint64((seed * 0x85EBCA6B << 32) % 2**64)
    nodes = np.asarray(input_rows).astype(np.uint64)
    return (_mix64(salt + (np.uint64(number << 32) | nodes)) >> 32).astype(np.uint32)


def _steps(counts):
    return np.asarray(counts).astype(np.uint32) * np.uint32(0x9E3779B9)


def _mix64(x):
    x = (x ^ (x >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> 27)) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> 31)


def _mix32(x):
    x = (x ^ (x >> 16)) * np.uint32(0x7FEB352D)
    x = (x ^ (x >> 15)) * np.uint32(0x846CA68B)
    return x ^ (x >> 16)
