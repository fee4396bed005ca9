"""The scores of held-out links and each source's best targets, against their definitions."""

import numpy as np
import pytest
from scipy.stats import mannwhitneyu

from gnndask.graph.links import HeldOut, Links
from gnndask.nn.metrics import METRICS
from gnndask.runtime.links.evaluator import HeldOutLinks
from gnndask.runtime.links.scores import link_scores
from tests.reference import links as reference

NODES = 40


def scored(metric, held_out, matrix, best=None):
    """The test split's scores, summed over partitions, where a pair's score is in a matrix."""
    nodes, none = np.arange(NODES), np.empty((0, 2), int)
    links = Links(none, (HeldOut(none, none, none[:, :0]), held_out), nodes, nodes, False)
    parts = [HeldOutLinks(links, cuts, METRICS[metric]) for cuts in ((0, 7, 7), (7, 30, NODES))]
    sums = [
        part.sums(matrix[tuple(part.pairs.T)], None if best is None else best[part.sources])
        for part in parts
    ]
    return link_scores(np.concatenate(sums).sum(axis=0)[2], metric)


@pytest.mark.parametrize("k", [1, 9, 50, 51])
def test_shared_negatives_with_ties(k):
    random = np.random.default_rng(k)
    matrix, pairs = random.integers(12, size=(NODES, NODES)), random.integers(NODES, size=(140, 2))
    found = scored(f"hits@{k}", HeldOut(pairs[:90], pairs[90:], pairs[:90, :0]), matrix)
    positive, negative = np.split(matrix[tuple(pairs.T)], [90])
    assert found == pytest.approx(
        {
            f"hits@{k}": reference.hits(positive, negative, k),
            "mrr": np.mean(1 / reference.ranks(positive, negative[None])),
            "roc_auc": mannwhitneyu(positive, negative).statistic / 90 / 50,
            "total": 90,
        }
    )


def test_each_links_own_negatives_with_ties():
    random = np.random.default_rng(0)
    matrix, pairs = random.integers(6, size=(NODES, NODES)), random.integers(NODES, size=(90, 2))
    others = random.integers(NODES, size=(90, 11))
    found = scored("hits@3", HeldOut(pairs, pairs[:0], others), matrix)
    ranks = reference.ranks(matrix[tuple(pairs.T)], matrix[pairs[:, :1], others])
    assert (found["mrr"], found["hits@3"]) == pytest.approx(
        (np.mean(1 / ranks), np.mean(ranks <= 3))
    )


def test_recall_and_ndcg():
    random = np.random.default_rng(0)
    matrix = random.random((NODES, NODES))
    pairs = np.unique((random.random((200, 2)) ** [3, 1] * NODES).astype(int), axis=0)
    best = np.argsort(-matrix)[:, :5]
    best[0, 3:] = -1
    found = scored("ndcg@5", HeldOut(pairs, pairs[:9], pairs[:, :0]), matrix, best)
    expected = reference.recall_and_ndcg(best.tolist(), pairs.tolist(), 5)
    assert [found["recall@5"], found["ndcg@5"]] == pytest.approx(expected)


@pytest.mark.parametrize("top", [1, 7, 150])
def test_keep_best_is_a_stable_sort_without_the_known(backend, top):
    random, rows, columns = np.random.default_rng(top), 11, 170
    scores = random.integers(-20, 20, (rows, columns)).astype(np.float32)
    names, known = 3 * np.arange(columns, dtype=np.int32), random.random((rows, columns)) < 0.3
    lists = np.append(0, known.sum(1).cumsum()), np.broadcast_to(names, known.shape)[known]
    kept = np.full((rows, top), -np.inf, np.float32), np.full((rows, top), -1, np.int32)
    given, named, *rest = map(backend.upload, (scores, names, *lists, *kept))
    for block in (slice(0, 131), slice(131, None)):
        backend.keep_best(given[:, block], named[block], *rest)
    left = np.where(known, -np.inf, scores)
    order = np.argsort(-left, kind="stable")[:, :top]
    expected = np.take_along_axis(left, order, 1)
    np.testing.assert_array_equal(backend.read(rest[2]), expected)
    np.testing.assert_array_equal(
        backend.read(rest[3]), np.where(expected > -np.inf, 3 * order, -1)
    )


@pytest.mark.parametrize("loss", ["softmax", "bpr", "bce"])
def test_extreme_scores_give_a_finite_loss_and_nan_shows(backend, loss):
    given = np.array([[-500, 500, 500], [500, -500, -500], [np.nan, 0, 0]], np.float32)
    scores, losses = backend.upload(given.copy()), backend.upload(np.zeros((3, 1), np.float32))
    backend.pair_loss(scores, losses, loss, 1.0)
    expected = [1000 + np.log(2) * (loss == "softmax"), 0, np.nan]
    np.testing.assert_allclose(backend.read(losses)[:, 0], expected, 1e-6)
    np.testing.assert_allclose(backend.read(scores)[:2], [[-1, 0.5, 0.5], [0, 0, 0]], 1e-4)
