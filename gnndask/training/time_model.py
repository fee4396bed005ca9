"""Learns each worker's time for an epoch from the nodes, edges and halo of its partitions."""

from collections import defaultdict, deque

import numpy as np
from scipy.optimize import nnls

from gnndask.graph.partition import EDGES_PER_NODE

# What a node, an edge and a byte of halo cost, in edges, until measurements say otherwise.
USUAL_COSTS = np.array([EDGES_PER_NODE, 1.0, 0.005])
TRUST_IN_USUAL = 0.1  # beside one measurement
REMEMBERED = 4  # cuts for each worker; each counts half as much as the next


class TimeModel:
    """A least-squares fit of each worker's seconds per node, edge and halo byte."""

    def __init__(self) -> None:
        self._seen: dict[str, deque[tuple[np.ndarray, np.ndarray]]] = defaultdict(
            lambda: deque(maxlen=REMEMBERED)
        )

    def learn(self, worker: str, sizes: np.ndarray, seconds: np.ndarray) -> None:
        """`sizes` has a row of nodes, edges and halo bytes for each of the worker's partitions."""
        self._seen[worker].append((sizes, seconds))

    def costs(self, worker: str) -> np.ndarray:
        """Seconds for each node, edge and byte of halo.

        One partition cannot tell the three apart, so the fit leans towards their usual ratios.
        Earlier cuts inform those ratios, and the latest alone sets the speed, which may change.
        """
        seen = self._seen[worker]
        latest, latest_seconds = (part.sum(axis=0) for part in seen[-1])
        usual = USUAL_COSTS * latest_seconds / max(1.0, latest @ USUAL_COSTS)
        # In multiples of the usual costs, and with errors relative to the time.
        rows = [
            0.5**age * sizes * usual / seconds.mean()
            for age, (sizes, seconds) in enumerate(reversed(seen))
        ]
        wanted = [
            0.5**age * seconds / seconds.mean() for age, (_, seconds) in enumerate(reversed(seen))
        ]
        rows.append(TRUST_IN_USUAL * np.eye(len(usual)))
        wanted.append(np.full(len(usual), TRUST_IN_USUAL))
        costs = usual * nnls(np.vstack(rows), np.concatenate(wanted))[0].clip(0.1)
        return costs * latest_seconds / (latest @ costs) if latest.any() else usual
