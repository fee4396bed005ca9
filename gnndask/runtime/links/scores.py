"""The scores of held-out links. Each is a mean over links or sources, so it adds up anywhere."""

import numpy as np

from gnndask.graph.links import are_among, pair_keys
from gnndask.nn.metrics import METRICS

# A split's sums. The links are counted where a split's nodes are; see `backends/protocol.py`.
LINKS, ROC_AUC, MRR, HITS, SOURCES, RECALL, NDCG, SUMS = range(2, 10)


def link_terms(scores: np.ndarray, negatives: np.ndarray, top: int) -> np.ndarray:
    """Each link's terms of the sums, from its score and those of all negatives, or of its own.

    Ties count as in OGB's evaluator: half in a rank, and against a hit among shared negatives.
    """
    if negatives.ndim == 1:
        ascending = np.sort(negatives)
        above, level = (
            len(ascending) - ascending.searchsorted(scores, s) for s in ("right", "left")
        )
        hit = level < top
    else:
        above, level = (negatives > scores[:, None]).sum(1), (negatives >= scores[:, None]).sum(1)
        hit = (above + level) / 2 + 1 <= top
    terms, ahead = np.zeros((len(scores), SUMS)), (above + level) / 2
    terms[:, LINKS], terms[:, HITS] = 1, hit
    terms[:, ROC_AUC], terms[:, MRR] = 1 - ahead / max(1, negatives.shape[-1]), 1 / (1 + ahead)
    return terms


def source_terms(sources: np.ndarray, best: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Each source's terms, from its best targets and a split's links, which start at `sources`."""
    listed = np.column_stack([np.repeat(sources, best.shape[1]), best.reshape(-1)])
    found = are_among(pair_keys(listed), np.sort(pair_keys(pairs))).reshape(best.shape)
    wanted = np.bincount(np.searchsorted(sources, pairs[:, 0]), minlength=len(sources))
    gains = 1 / np.log2(np.arange(best.shape[1]) + 2)
    terms, ideal = np.zeros((len(sources), SUMS)), gains.cumsum()[wanted.clip(1, len(gains)) - 1]
    terms[:, SOURCES], terms[:, RECALL] = wanted > 0, found.sum(axis=1) / np.maximum(1, wanted)
    terms[:, NDCG] = found @ gains / ideal
    return terms


def link_scores(sums: np.ndarray, metric: str) -> dict[str, float]:
    """A split's scores, as `metrics.jsonl` has them. Recall and NDCG always come together."""
    top, means = METRICS[metric].top, {"roc_auc": (ROC_AUC, LINKS), "mrr": (MRR, LINKS)}
    if METRICS[metric].ranks_candidates:
        means |= {f"recall@{top}": (RECALL, SOURCES), f"ndcg@{top}": (NDCG, SOURCES)}
    elif top:
        means[metric] = HITS, LINKS
    found = {key: float(sums[of] / sums[over]) for key, (of, over) in means.items() if sums[over]}
    return found | {"total": int(sums[LINKS])}
