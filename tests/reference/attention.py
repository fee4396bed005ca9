"""Attention and its gradients on a dense mask, in float64."""

import numpy as np
from scipy.special import logsumexp


class DenseAttention:
    """`mask` is [targets, sources]. `kept` is dropout's factor, as [targets, sources, heads].

    Given `statistics` replace the exact ones, since kernels read them as they were rounded.
    """

    def __init__(self, mask, z, s, t, slope, kept=1.0, statistics=None):
        self._heads, self._kept = s.shape[1], kept
        self._z = self._by_head(z)
        argument = t[:, None] + s[None]
        self._slopes = np.where(argument > 0, 1, slope)
        scores = np.where(mask[..., None], argument * self._slopes, -np.inf)
        if statistics is None:
            statistics = np.where(mask.any(axis=1)[:, None], logsumexp(scores, axis=1), 0)
        self.statistics = statistics
        self._alpha = np.exp(scores - statistics[:, None])

    def result(self):
        result = np.einsum("vuh,uhc->vhc", self._alpha * self._kept, self._z)
        return result.reshape(len(result), -1)

    def gradients(self, g):
        """∂z, ∂s, ∂t and d."""
        g = self._by_head(g)
        dots = self._kept * np.einsum("vhc,uhc->vuh", g, self._z)
        d = (self._alpha * dots).sum(axis=1)
        of_arguments = self._alpha * (dots - d[:, None]) * self._slopes
        of_z = np.einsum("vuh,vhc->uhc", self._alpha * self._kept, g)
        return of_z.reshape(len(of_z), -1), of_arguments.sum(axis=0), of_arguments.sum(axis=1), d

    def _by_head(self, rows):
        return rows.reshape(len(rows), self._heads, -1)
