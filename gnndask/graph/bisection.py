"""Orders clusters by recursive bisection, so that any range of them has a small cut."""

from __future__ import annotations

from importlib.util import find_spec

import numpy as np
from scipy.sparse import csr_array

STRONGEST_LINKS = 32  # per cluster; the others are noise that only slows METIS down
IMBALANCE = 400  # in thousandths: loose, so that a cut may go around a group and not through it


def order_clusters(links: csr_array, sizes: np.ndarray) -> np.ndarray:
    """Each cluster's position in the order. `links` holds the edge counts between clusters."""
    links = _strongest(links)
    line = np.arange(len(sizes))
    position = np.zeros(len(sizes), np.int64)  # where the cluster's piece starts
    pieces = [(0, len(line))]
    for start, stop in pieces:
        if stop - start < 2:
            continue
        members = line[start:stop].copy()
        rows = links[members]
        second = _bisect(rows[:, members], sizes[members])
        # The half that is drawn more to what lies further on goes last.
        onward = np.sign(position[rows.indices] - start) * rows.data
        pull = np.bincount(np.repeat(second, np.diff(rows.indptr)), onward, 2)
        if pull[0] / sizes[members[~second]].sum() > pull[1] / sizes[members[second]].sum():
            second = ~second
        middle = stop - int(second.sum())
        line[start:middle], line[middle:stop] = members[~second], members[second]
        position[members[second]] = middle
        pieces += [(start, middle), (middle, stop)]
    return position


def has_metis() -> bool:
    """Whether pymetis is installed. It has no wheel for Arm Linux."""
    return find_spec("pymetis") is not None


def metis_parts(
    graph: csr_array, parts: int, sizes: np.ndarray | None = None, **options: int
) -> np.ndarray:
    """METIS on a symmetric graph without loops, whose weights are whole numbers."""
    import pymetis

    index = pymetis.zero_copy_dtype()
    partition = pymetis.part_graph(
        parts,
        pymetis.CSRAdjacency(graph.indptr.astype(index), graph.indices.astype(index)),
        vweights=None if sizes is None else sizes.astype(index),
        eweights=graph.data.astype(index),
        recursive=True,
        options=pymetis.Options(seed=0, **options),
    )
    return np.asarray(partition.vertex_part)


def _bisect(links: csr_array, sizes: np.ndarray) -> np.ndarray:
    if len(sizes) > 2 and links.nnz:
        if has_metis():
            second = metis_parts(links, 2, sizes, ufactor=IMBALANCE, ncuts=4) == 1
        else:
            from gnndask.graph.refinement import bisect

            second = bisect(links, sizes, (1 + IMBALANCE / 1000) / 2)
        if second.any() and not second.all():
            return second
    return np.arange(len(sizes)) >= len(sizes) // 2


def _strongest(links: csr_array) -> csr_array:
    links = links.copy()
    volumes = links.sum(axis=1)
    for cluster in range(links.shape[0]):
        row = slice(links.indptr[cluster], links.indptr[cluster + 1])
        counts, others = links.data[row], links.indices[row]
        counts[others == cluster] = 0
        surplus = counts - volumes[cluster] * volumes[others] / volumes.sum()
        counts[np.argsort(-surplus, kind="stable")[STRONGEST_LINKS:]] = 0
    links.eliminate_zeros()
    return links.maximum(links.T).tocsr()
