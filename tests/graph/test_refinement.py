import numpy as np
import pytest
from scipy.sparse import csr_array

from gnndask.graph.refinement import bisect


def cuts_of(weights, halves):
    return np.einsum("hi,ij,hj->h", halves * 1, weights, 1 - halves)


def test_small_graphs_get_balanced_halves_and_nearly_the_least_cut():
    every = np.arange(2**12)[:, None] >> np.arange(12) & 1
    found, least = [], []
    for seed in range(100):
        random = np.random.default_rng(seed)
        weights = np.triu(random.integers(20, size=(12, 12)) * (random.random((12, 12)) < 0.4), 1)
        weights, sizes = weights + weights.T, random.integers(1, 10, 12)
        second, most = bisect(csr_array(weights), sizes, 0.7), int(0.7 * sizes.sum())
        assert max(sizes[second].sum(), sizes[~second].sum()) <= most
        allowed = every[np.maximum(every @ sizes, (1 - every) @ sizes) <= most]
        found += [*cuts_of(weights, second[None])]
        least += [cuts_of(weights, allowed).min()]
    assert np.mean(np.equal(found, least)) > 0.9 and sum(found) < 1.03 * sum(least)


@pytest.mark.parametrize("place", [0, 7, 19])
def test_a_node_that_outweighs_all_others_stands_alone(place):
    sizes = np.where(np.arange(20) == place, 1000, 1)
    second = bisect(csr_array(1 - np.eye(20, dtype=int)), sizes, 0.7)
    assert np.flatnonzero(second == second[place]).tolist() == [place]
