"""Scores over several workers, against scikit-learn on the dense reference's logits."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from gnndask import GraphSAGE, from_arrays
from gnndask.graph.partition import Partitioning
from gnndask.nn.metrics import METRICS, macro_f1
from gnndask.runtime.exchange import LocalExchange
from gnndask.runtime.job import Schedule
from gnndask.runtime.ranking import ranked_scores
from tests.harness import Runner, make_job
from tests.reference import dense
from tests.samples import random_arrays


@pytest.fixture
def metrics():
    return pytest.importorskip("sklearn.metrics")


def last_epoch(arrays, metric, device, **place):
    graph = from_arrays(**arrays, reorder=False)
    job = make_job(GraphSAGE(hidden=[8]), graph, outputs=("logits",), device=device)
    runner = Runner(
        replace(job, schedule=Schedule(2, metric=metric)), graph, dtype=np.float32, **place
    )
    state, records = runner.train()
    return records[-1], dense.forward(job.network, arrays, runner.layout.named(state.weights))


def expected_scores(metrics, logits, labels):
    probabilities = softmax(logits, axis=1)
    ranking = probabilities[:, 1] if logits.shape[1] == 2 else probabilities
    return {
        "loss": metrics.log_loss(labels, probabilities),
        "accuracy": metrics.accuracy_score(labels, logits.argmax(1)),
        "f1": metrics.f1_score(labels, logits.argmax(1), average="macro"),
        "roc_auc": metrics.roc_auc_score(labels, ranking, multi_class="ovr"),
    }


@pytest.mark.parametrize("metric", ["f1", "roc-auc"])
@pytest.mark.parametrize("classes", [2, 5])
def test_scores_are_those_of_the_whole_graph(metrics, classes, metric, device):
    arrays = random_arrays(classes, nodes=200, classes=classes)
    record, logits = last_epoch(arrays, metric, device, partitions=4, workers=3)
    for split in ("train", "val", "test"):
        nodes = arrays[f"{split}_mask"]
        expected = expected_scores(metrics, logits[nodes], arrays["y"][nodes])
        for name in ("loss", "accuracy", metric.replace("-", "_")):
            assert record[split][name] == pytest.approx(expected[name], rel=1e-6), (split, name)


@pytest.mark.parametrize("metric", ["f1", "roc-auc"])
def test_validation_nodes_split_one_to_three_are_not_averaged_by_part(metrics, metric, device):
    nodes = np.isin(np.arange(8), [3, 4, 5, 6])
    arrays = random_arrays(5, nodes=8, classes=2)
    arrays |= {"y": np.array([0, 1, 0, 0, 0, 1, 0, 1])}
    arrays |= {"train_mask": ~nodes, "val_mask": nodes, "test_mask": None}
    record, logits = last_epoch(
        arrays, metric, device, partitions=Partitioning((0, 4, 8), (0, 1, 2))
    )
    parts = [part["val"] for part in record["partitions"]]
    assert [part["total"] for part in parts] == [1, 3]
    assert record["val"]["accuracy"] != np.mean([part["accuracy"] for part in parts])
    expected = expected_scores(metrics, logits[nodes], arrays["y"][nodes])
    for name in ("accuracy", metric.replace("-", "_")):
        assert record["val"][name] == pytest.approx(expected[name])


def test_f1_leaves_out_classes_that_are_neither_labelled_nor_predicted(metrics):
    labels, predicted = np.array([0, 0, 1, 1, 4]), np.array([0, 2, 1, 0, 1])
    counts = [
        np.bincount(each, minlength=5) for each in (labels[labels == predicted], predicted, labels)
    ]
    expected = metrics.f1_score(labels, predicted, average="macro")
    assert macro_f1(np.array(counts)) == pytest.approx(expected)


def test_roc_auc_counts_ties_as_half_and_ranks_saturated_logits(metrics):
    random = np.random.default_rng(0)
    margins, labels = random.integers(-3, 4, 50) * 1000.0, random.integers(2, size=50)
    logits = np.stack([np.zeros(50), margins], axis=1)
    found, *_ = ranked_scores(
        METRICS["roc-auc"], LocalExchange(), logits, labels, np.zeros(50, np.uint8), [1]
    )
    assert found == pytest.approx(metrics.roc_auc_score(labels, margins))
