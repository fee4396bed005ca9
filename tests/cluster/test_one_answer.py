"""Partitions and workers change the result only by rounding."""

import numpy as np
import pytest

import gnndask as gd
from gnndask.nn.models import MODELS
from tests.cases import further_after
from tests.cluster.processes import running_cluster
from tests.histories import ROUNDING, difference, directed_arrays, losses


@pytest.fixture(scope="module")
def six(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("six"), *"abcdef") as cluster:
        yield cluster


@pytest.mark.parametrize(
    ("data", "kind"), further_after(1, [("generated", "sage"), ("chameleon", "gcn")])
)
def test_ten_epochs_agree_wherever_they_run(data, kind, cluster, six, request, record_property):
    graph = gd.from_arrays(**directed_arrays(data, request))
    model = MODELS[kind](hidden=[32, 32], dropout=0.5, input_dropout=0.2, norm="batch")
    assert not graph.symmetric

    def losses_by_seed(workers, partitions):
        client = {1: None, 2: cluster.client, 6: six.client}[workers]
        options = {"epochs": 10, "lr": 0.001, "partitions": partitions, "client": client}
        runs = [gd.train(model, graph, seed=seed, **options) for seed in range(3)]
        placed = [part["worker"] for part in runs[0].history[0]["partitions"]]
        assert (len(set(placed)), len(placed)) == (workers, partitions)
        return [losses(run.history) for run in runs]

    expected = losses_by_seed(1, 1)
    differences = {
        place: np.median(list(map(difference, losses_by_seed(*place), expected)))
        for place in [(1, 3), (1, 7), (2, 2), (2, 3), (2, 7), (6, 6), (6, 7)]
    }
    record_property("differences", {str(at): float(each) for at, each in differences.items()})
    assert max(differences.values()) < ROUNDING, differences


def test_more_workers_than_nodes(six):
    masks = {"train_mask": [True, True, False], "val_mask": [False, False, True]}
    graph = gd.from_arrays([[0, 1], [1, 2]], np.eye(3), [0, 1, 0], **masks)
    alone, spread = (
        losses(gd.train(gd.GCN(norm="batch"), graph, epochs=3, lr=0.001, client=client).history)
        for client in (None, six.client)
    )
    assert difference(spread, alone) < ROUNDING
