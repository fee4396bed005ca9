import json

import numpy as np
import pytest
from scipy.special import expit, softmax

import gnndask as gd
from tests.harness import assert_close
from tests.reference import dense
from tests.samples import random_arrays
from tests.training.cases import CASES

ARRAYS = random_arrays(0)
MODEL = gd.GCN(hidden=[8], norm="batch")
SGD = {"optimizer": "sgd", "lr": 0.1, "momentum": 0.5, "device": "cpu"}


@pytest.fixture(scope="module")
def graph():
    return gd.from_arrays(**ARRAYS)


def built_in_gradient(s, logits, task="classes"):
    """Of the loss that `gd.train` minimises."""
    mask, truth = s.mask("train"), s.targets
    by_member = logits.reshape(len(logits), -1, logits.shape[-1]).astype(np.float64)
    if task == "classes":
        gradient = softmax(by_member, axis=-1) - np.eye(logits.shape[-1])[truth][:, None]
    elif task == "multi-label":
        gradient = (expit(by_member) - truth[:, None]) / truth.shape[1]
    else:
        gradient = 2 * (by_member - truth[:, None]) / truth[mask].var(axis=0) / truth.shape[1]
    return (gradient * mask[:, None, None] / mask.sum()).reshape(logits.shape)


def by_steps(model, graph, epochs, passes=1, **options):
    with gd.steps(model, graph, epochs=epochs, **options) as s:
        for _ in range(epochs):
            for _ in range(passes):
                s.backward(built_in_gradient(s, s.forward(), graph.task) / passes)
            s.step()
        return s.to_run()


@pytest.mark.parametrize("name", CASES)
def test_handing_back_the_built_in_loss_equals_train(name):
    case = CASES[name]
    graph, options = case.graph(), case.options | SGD | {"partitions": 2}
    trained = gd.train(case.model, graph, epochs=3, eval_every=3, **options)
    stepped = by_steps(case.model, graph, 3, **options)
    assert_close(stepped.weights, trained.weights, 1e-5)
    for split in ("train", "val", "test"):
        assert stepped.summary[split] == pytest.approx(trained.summary[split], rel=1e-4)


def test_accumulation_and_the_optimisers_settings_equal_train(graph, device):
    options = {
        "optimizer": "adamw",
        "weight_decay": 0.1,
        "clip": 0.2,
        "lr_schedule": "cosine",
        "warmup": 1,
        "group_lr": {"*.bias": 0.05},
        "freeze": ["norms.0.module.weight"],
        "seed": 5,
        "device": device,
    }
    trained = gd.train(MODEL, graph, epochs=3, accumulate=2, eval_every=0, **options)
    stepped = by_steps(MODEL, graph, 3, passes=2, **options)
    assert_close(stepped.weights, trained.weights, 1e-5)
    assert [line["lr"] for line in stepped.history] == [line["lr"] for line in trained.history]


def test_a_loss_on_every_node_follows_pytorch():
    torch = pytest.importorskip("torch")
    models = pytest.importorskip("torch_geometric.nn.models")

    def loss_of(out):
        return (out[edges[0]] - out[edges[1]]).square().mean() - out.std(0).log().sum()

    edges = torch.tensor(np.unique(ARRAYS["edge_index"], axis=1))
    unlabelled = gd.from_arrays(ARRAYS["edge_index"], ARRAYS["x"])
    peer = models.GraphSAGE(6, 8, 2, 5)
    with gd.steps(gd.GraphSAGE(hidden=[8], dropout=0), unlabelled, outputs=5, **SGD) as s:
        with pytest.raises(gd.InputError, match="shape"):
            s.weights["convs.1.lin_l.bias"] = np.zeros(3)
        start = {name: torch.tensor(array) for name, array in s.weights.items() if "convs" in name}
        peer.load_state_dict(
            {name: array[0] if "bias" in name else array.T for name, array in start.items()}
        )
        optimizer = torch.optim.SGD(peer.parameters(), 0.1, momentum=0.5)
        for _ in range(4):
            out = torch.from_numpy(s.forward()).requires_grad_()
            loss_of(out).backward()
            s.backward(out.grad)
            s.step()
            optimizer.zero_grad()
            loss_of(peer(torch.tensor(ARRAYS["x"]), edges)).backward()
            optimizer.step()
        run = s.to_run()
    expected = peer(torch.tensor(ARRAYS["x"]), edges).detach()
    np.testing.assert_allclose(run.predict().mean, expected, atol=1e-4)


def test_passes_match_the_dense_reference_whatever_comes_between(graph):
    handed = np.random.default_rng(0).standard_normal((60, 3))
    with gd.steps(MODEL, graph, seed=3, device="cpu") as s:
        network = s.to_run()._model.network
        weights = {name: array.astype(np.float64) for name, array in s.weights.items()}
        s.forward()
        logits = s.forward()
        np.testing.assert_allclose(logits, dense.forward(network, ARRAYS, weights, 3, 1), atol=1e-5)
        evaluated = s.forward(training=False)
        np.testing.assert_allclose(evaluated, dense.forward(network, ARRAYS, weights), atol=1e-5)
        s.weights["convs.1.lin.weight"] *= 2  # the pass has been made, with the old ones
        s.backward(handed)
        once, mean = dict(s.gradients), s.weights["norms.0.module.running_mean"].copy()
        s.backward(handed)
        assert_close(dict(s.gradients), {name: 2 * array for name, array in once.items()}, 0)
        assert mean.any() and (s.weights["norms.0.module.running_mean"] == mean).all()
        assert (s.weights["convs.1.lin.weight"] == 2 * weights["convs.1.lin.weight"]).all()

    def loss(weights):
        return (dense.forward(network, ARRAYS, weights, 3, 1) * handed).sum()

    for name, gradient in once.items():
        direction = np.random.default_rng(1).standard_normal(gradient.shape)
        slope = dense.slope(loss, weights, name, direction)
        assert np.vdot(gradient, direction) == pytest.approx(slope, rel=1e-4, abs=1e-4)


def test_each_member_gets_its_own_gradient(graph):
    with gd.steps(MODEL, graph, members=2, device="cpu") as s:
        handed = np.zeros_like(s.forward())
        handed[:, 1] = np.random.default_rng(0).standard_normal((60, 3))
        s.backward(handed)
        moved = {name.split(".")[1] for name, array in s.gradients.items() if array.any()}
    assert moved == {"1"}


def test_weights_and_gradients_are_set_by_name(graph):
    with gd.steps(MODEL, graph, freeze=["convs.0"], **SGD) as s:
        s.weights["convs.1.bias"] = [1, 2, 3]
        s.weights["convs.1.lin.weight"][:] = 0
        assert (s.forward(training=False) == [1, 2, 3]).all()
        s.gradients["convs.1.bias"] = [10, 0, -10]
        s.step()
        np.testing.assert_allclose(s.weights["convs.1.bias"], [[0, 2, 4]], atol=1e-6)
        assert not s.gradients["convs.1.bias"].any() and "convs.0.bias" not in s.gradients

        with pytest.raises(gd.InputError, match="not trained"):
            s.gradients.update({"convs.1.bias": [1, 1, 1], "convs.0.bias": np.ones(8)})
        assert not s.gradients["convs.1.bias"].any()
        with pytest.raises(gd.InputError, match=r"Did you mean convs\.1\.bias"):
            s.weights["convs.1.bais"] = [1, 2, 3]
        s.gradients["convs.1.bias"][0, 0] = np.inf
        with pytest.raises(gd.TrainingError, match="was not taken"):
            s.step()
        assert np.isfinite(s.weights["convs.1.bias"]).all()


def test_a_run_is_a_snapshot_that_is_saved_and_predicts(graph, tmp_path):
    with gd.steps(MODEL, graph, device="cpu") as s:
        s.backward(built_in_gradient(s, s.forward()))
        s.step(np.float32(1.5))
        run, logits = s.to_run(), s.forward(training=False)
        s.weights["convs.1.bias"][:] = 9, 0, 0
    run.save(tmp_path / "run")
    loaded = gd.load_run(tmp_path / "run")
    assert loaded.history == run.history and run.history[0]["loss"] == 1.5
    assert loaded.summary == json.loads(json.dumps(run.summary))
    np.testing.assert_allclose(loaded.predict(graph).mean, softmax(logits, axis=1), atol=1e-6)
    loaded.export_pyg(tmp_path / "pyg.safetensors")
    with pytest.raises(gd.InputError, match="never overwritten"):
        run.save(tmp_path / "run")


def test_mistakes_are_refused_and_lose_nothing(graph):
    with pytest.raises(gd.InputError, match=r"to_run\(\)"), gd.steps(MODEL, graph, out="x"):
        pass
    with pytest.raises(gd.InputError, match="outputs is"), gd.steps(MODEL, graph, outputs=0):
        pass
    with gd.steps(MODEL, graph, device="cpu") as s:
        with pytest.raises(gd.InputError, match="call forward"):
            s.backward(np.ones((60, 3)))
        logits = s.forward()
        for bad, words in ((logits[:5], "shape"), (logits * np.nan, "NaN"), (logits > 0, "real")):
            with pytest.raises(gd.InputError, match=words):
                s.backward(bad)
        s.backward(logits)
        assert s.gradients["convs.1.bias"] == pytest.approx(logits.sum(0, keepdims=True), 1e-4)
        s.step()
        with pytest.raises(gd.InputError, match="call forward"):
            s.backward(logits)
    with pytest.raises(gd.InputError, match="inside the `with`"):
        s.forward()
