"""The built-in space, its starts and its choice of a metric."""

import numpy as np
import pytest

import gnndask as gd
from gnndask.training.jobs import make_job
from gnndask.training.settings import Settings
from gnndask.tuning.built_in import built_in_space, suitable_metric
from gnndask.tuning.sampler import Sampler
from gnndask.tuning.search import model_of
from tests.samples import random_arrays, symmetric
from tests.tuning.searches import learnable_arrays, search, trials_of

RANDOM = np.random.default_rng(0)


def labelled(y, **options):
    return gd.from_arrays(**random_arrays(0, nodes=1000, **options) | {"y": y})


@pytest.mark.parametrize(
    ("y", "metric"),
    [
        (RANDOM.choice(2, 1000, p=[0.96, 0.04]), "pr-auc"),
        (RANDOM.choice(2, 1000, p=[0.04, 0.96]), "pr-auc"),
        (RANDOM.choice(2, 1000, p=[0.7, 0.3]), "roc-auc"),
        (RANDOM.choice(4, 1000), "accuracy"),
        (RANDOM.choice(3, 1000, p=[0.6, 0.38, 0.02]), "f1"),
        (RANDOM.random((1000, 5)) < 0.4, "f1"),
        (RANDOM.random((1000, 30)) < 0.05, "pr-auc"),
        (RANDOM.random(1000), "rmse"),
    ],
)
def test_the_metric_suits_the_labels(y, metric):
    assert suitable_metric(labelled(y), 0) == metric


@pytest.mark.parametrize(
    ("graph", "varied"),
    [
        (
            labelled(RANDOM.choice(2, 1000, p=[0.9, 0.1])),
            {"input_norm", "undirected", "balance_classes"},
        ),
        (
            labelled(RANDOM.random(1000), types=2, relations=3, edge_features=2),
            {"input_norm", "undirected"},
        ),
        (
            gd.from_arrays(**symmetric(random_arrays(0, nodes=1000, sparse=True))),
            {"normalize_features"},
        ),
    ],
)
def test_every_point_is_a_sound_job_and_they_differ_in_all_that_applies(graph, varied):
    space, tried = built_in_space(graph, 0), []
    sampler = Sampler(space, "loss", 0)
    for number in range(1, 41):
        options = sampler.propose(number, tried).options
        make_job(model_of(options), graph, Settings.among(options))
        tried.append(options)

    def varies(name):
        return len({str(each[name]) for each in tried if name in each}) > 1

    always = {"model", "hidden", "norm", "residual", "dropout", "lr", "weight_decay"}
    sometimes = {"input_norm", "undirected", "balance_classes", "normalize_features"}
    assert set(filter(varies, always | sometimes)) == always | varied
    for (family, values), options in zip(space.starts, tried, strict=False):
        assert options["hidden"] == [values["width"]] * values["layers"]
        for name in space.family(family).dimensions.keys() & values.keys() & options.keys():
            assert options[name] == values[name]


def test_what_only_the_edges_tell_is_learned():
    """A node's class is the relation of its one in-edge, or the sign of that edge's feature."""
    y, nodes = RANDOM.integers(2, size=300), np.arange(300)
    arrays = {"edge_index": [np.roll(nodes, 1), nodes], "x": np.ones((300, 1)), "y": y}
    for edges, models in (
        ({"edge_type": y}, ["rgcn", "hgn", "gcn"]),
        ({"edge_attr": 2.0 * y[:, None] - 1}, ["gine", "hgn", "gcn"]),
    ):
        graph = gd.from_arrays(**arrays | edges)
        run = search(graph, space=None, trials=3, epochs=30, hidden=[8], undirected=False)
        assert [each["settings"]["model"] for each in trials_of(run)] == models
        assert [each["error"] for each in trials_of(run)] == [None] * 3
        assert run.summary["test"]["roc_auc"] > 0.95


def test_features_in_large_units_are_learned_from():
    arrays = learnable_arrays()
    arrays["x"] = arrays["x"] * [1, 1, 1, 1e5, 1e4, 1e3] + [0, 0, 0, 3e5, 0, 1e4]
    graph = gd.from_arrays(**arrays)
    run = search(graph, space=None, trials=1, epochs=100)
    assert all(each["settings"]["input_norm"] for each in trials_of(run))
    plain = gd.train(gd.GraphSAGE(), graph, epochs=100)
    assert run.summary["test"]["accuracy"] > 0.65 > plain.summary["test"]["accuracy"]


@pytest.mark.parametrize("model", [gd.GraphSAGE, gd.GCNII])
def test_an_input_norm_trains_as_standardised_features_do(model):
    arrays = learnable_arrays()
    x = arrays["x"] * [1, 10, 100, 1, 10, 100] + 50
    options = {"epochs": 8, "optimizer": "sgd", "lr": 0.1}
    normed, given = (
        gd.train(model(input_norm=norm), gd.from_arrays(**arrays | {"x": rows}), **options | frozen)
        for norm, rows, frozen in (
            (True, x, {"freeze": ["input_norm"]}),
            (False, (x - x.mean(axis=0)) / x.std(axis=0), {}),
        )
    )
    losses = [[line["loss"] for line in run.history] for run in (normed, given)]
    np.testing.assert_allclose(*losses, rtol=1e-4)
