"""Learns each worker's time for an epoch from the nodes, edges and halo of its partitions."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import nnls

from gnndask.graph.partition import EDGES_PER_NODE

# What a node, an edge and a byte of halo cost, in edges, until measurements say otherwise.
USUAL_COSTS = np.array([EDGES_PER_NODE, 1.0, 0.005])
TRUST_IN_USUAL = 0.1  # beside one measurement
REMEMBERED = 4  # cuts for each worker; each counts half as much as the next


def fit_costs(seen: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """A worker's seconds for each node, edge and byte of halo, by least squares.

    Each cut that was `seen`, the latest first, gives a row of those three for each of the worker's
    partitions, and their seconds. One partition cannot tell the three apart, so the fit leans
    towards their usual ratios. Earlier cuts inform those, and the latest alone sets the speed.
    """
    latest, latest_seconds = (part.sum(axis=0) for part in seen[0])
    usual = USUAL_COSTS * latest_seconds / max(1.0, latest @ USUAL_COSTS)
    # In multiples of the usual costs, and with errors relative to the time.
    rows, wanted = [TRUST_IN_USUAL * np.eye(len(usual))], [np.full(len(usual), TRUST_IN_USUAL)]
    for age, (sizes, seconds) in enumerate(seen):
        rows.append(0.5**age * sizes * usual / seconds.mean())
        wanted.append(0.5**age * seconds / seconds.mean())
    costs = usual * nnls(np.vstack(rows), np.concatenate(wanted))[0].clip(0.1)
    return costs * latest_seconds / (latest @ costs) if latest.any() else usual
