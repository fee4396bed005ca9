"""Scores that are computed on the device, against scikit-learn and NumPy."""

import numpy as np
import pytest
from scipy.special import softmax

import gnndask as gd
from gnndask.backends.cuda.backend import CudaBackend
from gnndask.backends.cuda.gpu import Gpu
from gnndask.backends.protocol import RANKED_ON_DEVICE
from gnndask.runtime.ranking import mean_over_classes
from tests.backends.matrices import Placed, writable
from tests.samples import random_arrays


@pytest.fixture
def gpu(cuda_device):
    backend = CudaBackend()
    with backend.active():
        yield backend


@pytest.mark.parametrize("rows", [1, 64, 301])
@pytest.mark.parametrize(("classes", "exclusive"), [(2, True), (5, True), (1, False), (3, False)])
@pytest.mark.parametrize("metric", RANKED_ON_DEVICE)
def test_ties_saturated_logits_and_absent_classes(gpu, rng, metric, rows, classes, exclusive):
    metrics = pytest.importorskip("sklearn.metrics")
    distinct = rng.normal(size=(20, classes)) * (1000 if classes <= 2 else 1)
    distinct[0], distinct[1] = 0.0, -0.0
    logits = Placed(gpu, distinct[rng.integers(20, size=rows)], "misaligned")
    splits = rng.choice(4, rows, p=[0.6, 0.3, 0, 0.1]).astype(np.uint8)
    labels = rng.integers(min(classes, 4), size=rows, dtype=np.int32)
    has = np.eye(classes, dtype=bool)[labels] if exclusive else rng.random((rows, classes)) < 0.3
    ranked = range(classes == 2, classes)
    pairs = writable(gpu, np.zeros((len(ranked), 2, 3)))
    truth = gpu.upload(labels if exclusive else has.astype(np.float32))
    gpu.add_ranking(metric, logits.array, truth, gpu.upload(splits), ranked, pairs)
    score = {"roc-auc": metrics.roc_auc_score, "pr-auc": metrics.average_precision_score}[metric]

    scores = logits.values
    if exclusive:
        scores = scores - scores[:, :1] if classes == 2 else softmax(scores, axis=1)
    for split, found in enumerate(mean_over_classes(gpu.read(pairs)[None])[0]):
        columns = [(has[splits == split, at], scores[splits == split, at]) for at in ranked]
        areas = [score(*each) for each in columns if len(set(each[0])) == 2]
        np.testing.assert_allclose(
            found, np.mean(areas) if areas else np.nan, 0, 1e-12 if metric == "roc-auc" else 3e-8
        )


@pytest.mark.parametrize("rows", [0, 2500])
def test_missed_probability_and_confusion(gpu, rng, rows):
    logits, out = Placed(gpu, 30 * rng.normal(size=(rows, 7)), "strided"), writable(gpu, np.ones(1))
    splits = rng.integers(4, size=rows, dtype=np.uint8)
    labels = np.where(splits < 3, rng.integers(7, size=rows), -1).astype(np.int32)
    known = gpu.upload(labels), gpu.upload(splits)
    gpu.add_missed_probability(logits.array, *known, out)
    missed = 1 - softmax(logits.values, axis=1)[np.arange(rows), labels][splits == 0]
    np.testing.assert_allclose(gpu.read(out), 1 + missed.sum(), 1e-6)

    predicted, expected = logits.values.argmax(1), np.zeros((4, 7, 7))
    np.add.at(expected, (splits, labels, predicted), 1)
    found = gpu.confusion(gpu.upload(np.float32(predicted[:, None])), *known, 7)
    np.testing.assert_array_equal(found, expected[:3])


@pytest.mark.parametrize("members", [1, 2])
def test_no_epoch_reads_a_value_per_node_and_scores_as_the_cpu_does(
    cuda_device, members, monkeypatch
):
    graph = gd.from_arrays(**random_arrays(0, nodes=700, degree=2, features=4, classes=3))
    options = {"epochs": 2, "metric": "roc-auc", "members": members, "partitions": 2}
    expected = gd.train(gd.GCN([4]), graph, device="cpu", **options)
    read, sizes = Gpu.read, []
    monkeypatch.setattr(
        Gpu, "read", lambda gpu, array: sizes.append(array.size) or read(gpu, array)
    )
    found = gd.train(gd.GCN([4]), graph, device=cuda_device, **options)
    assert max(sizes[:-1]) < graph.nodes  # the last is of the logits, for the curves
    for split in ("train", "val", "test"):
        assert found.summary[split] == pytest.approx(expected.summary[split], abs=1e-4)
    assert found.summary["confusion"] == expected.summary["confusion"]
