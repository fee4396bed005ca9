"""Member k of an ensemble is a single run with the seed + k."""

from dataclasses import replace

import numpy as np
import pytest

import gnndask as gd
from tests.harness import Runner, make_job
from tests.histories import difference, losses
from tests.samples import random_arrays

ARRAYS, SEED, MEMBERS = random_arrays(3, nodes=120), 5, 3
NAMES = ["age", "rain_may", "rain_june", "soil=clay", "soil=sand", "wind"]


def assert_is_member(k, ensemble, single):
    """A member that has run out of patience trains on with the others, to no effect."""
    own = [line["members"][k] for line in ensemble.history][: len(single.history)]
    assert difference(losses(own), losses(single.history)) < 1e-4
    best = ensemble.summary["members"][k]
    assert best["best_epoch"] == single.summary["best_epoch"]
    assert best["val"] == pytest.approx(single.summary["val"], rel=1e-4)
    for name, array in single.weights.items():
        found = ensemble.weights[f"members.{k}.{name}"]
        np.testing.assert_allclose(found, array, 1e-3, 1e-4, err_msg=name)


@pytest.mark.parametrize(
    ("model", "changes", "options"),
    [
        (gd.GCN([8], input_dropout=0.2), {}, {"patience": 2, "epochs": 40, "lr": 0.05}),
        (gd.GAT([6], heads=2, attention_dropout=0.3), {}, {"clip": 0.1, "optimizer": "sgd"}),
        (gd.GIN([5], aggregation="max", norm="batch"), {}, {"accumulate": 2, "freeze": "*.bias"}),
        (gd.GraphSAGE([8]), {"node_type": np.arange(120) % 2}, {"group_lr": "input=0.1"}),
    ],
    ids=["gcn", "gat", "gin", "typed"],
)
def test_each_member_equals_a_single_run(model, changes, options, device):
    graph, options = gd.from_arrays(**ARRAYS | changes), {"epochs": 4} | options
    ensemble = gd.train(model, graph, members=MEMBERS, seed=SEED, device=device, **options)
    singles = [gd.train(model, graph, seed=SEED + k, device="cpu", **options) for k in range(3)]
    for k, single in enumerate(singles):
        assert_is_member(k, ensemble, single)
    lengths = [len(single.history) for single in singles]
    assert len(ensemble.history) == max(lengths)
    assert "patience" not in options or min(lengths) < max(lengths) < 40

    each = np.array([single.predict(device="cpu").probabilities for single in singles])
    found = ensemble.predict(device=device)
    np.testing.assert_allclose(found.probabilities, each.mean(0), atol=1e-4)
    np.testing.assert_allclose(found.std, each.std(0), atol=1e-4)
    np.testing.assert_allclose(found["uncertainty"], each.var(0).sum(1) ** 0.5, atol=1e-4)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_member_sees_the_common_features_and_its_own(sparse, device):
    x = random_arrays(3, nodes=120, sparse=sparse)["x"]
    names, common = [*NAMES, *map(str, range(6, x.shape[1]))], list(range(5, x.shape[1]))
    model, graph = gd.GCN([8], input_dropout=0.3), ARRAYS | {"x": x, "feature_names": names}
    options = {"members": MEMBERS, "member_features": "soil=0,rain*=1,rain_may=0", "device": device}
    ensemble = gd.train(model, gd.from_arrays(**graph), epochs=4, seed=SEED, **options)
    outputs = ensemble.predict(device=device).member_outputs
    for k, own in enumerate([[0, 1, 3, 4], [0, 1, 2], [0]]):
        graph = gd.from_arrays(**ARRAYS | {"x": x[:, own + common]})
        single = gd.train(model, graph, epochs=4, seed=SEED + k, device="cpu")
        assert_is_member(k, ensemble, single)
        np.testing.assert_allclose(outputs[:, k], single.predict().probabilities, atol=1e-4)


@pytest.mark.parametrize(
    "model", [gd.GCN([4, 4]), gd.GAT([4], heads=2), gd.GraphSAGE([4], aggregation="max")]
)
def test_a_ensemble_sends_as_many_messages_as_one_model(model):
    graph, counts = gd.from_arrays(**ARRAYS), []
    for members in (1, 4):
        job = make_job(model, graph, epochs=3, members=members, evaluate=False)
        job = replace(job, schedule=replace(job.schedule, eval_every=0))
        runner = Runner(job, graph, partitions=2, workers=2, dtype=np.float32)
        runner.train()
        counts.append(len(runner.post.messages))
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ("soil=2", "names member 2, and --members 2 has only 0 to 1"),
        ("wnid=1", "no such feature. Did you mean wind"),
        ("*=0", "leaves member 1 no features"),
    ],
)
def test_a_mistake_in_the_members_features_is_named(features, message):
    graph = gd.from_arrays(**ARRAYS, feature_names=NAMES)
    with pytest.raises(gd.InputError, match=message):
        gd.train(gd.GCN(), graph, members=2, member_features=features)
