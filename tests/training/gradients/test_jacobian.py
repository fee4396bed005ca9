"""`gd.jacobian` and `Run.explain`, against finite differences of the dense reference."""

from dataclasses import replace
from types import SimpleNamespace

import fsspec
import numpy as np
import pytest
from scipy.special import expit, logit, softmax

import gnndask as gd
from gnndask.graph import neighbourhood
from gnndask.graph.graph import Adjacency
from gnndask.graph.rows import LazyRows
from gnndask.graph.store import write_store
from gnndask.training.gradients import probe
from tests.reference import dense
from tests.samples import RandomModel, random_arrays
from tests.training.cases import CASES, Case

STEP = 1e-7


def trained(case, arrays):
    return gd.train(case.model, case.graph(arrays), epochs=3, device="cpu", **case.options)


def normalised(run, x):
    sums = np.abs(x).sum(axis=1, keepdims=True) if run._model.normalize_features else 1
    return x / np.where(sums, sums, 1)


def reference(run, arrays, inputs, weights):
    """[nodes, members, outputs]. The features go in as a parameter, which stays in float64."""
    network, named = run._model.network, dict(weights)
    data = network.to_data()
    for place, entry in enumerate(data):
        if entry["op"] == "features":
            named[str(place)] = inputs[:, entry.get("columns", slice(None))]
            entry |= {"op": "parameter", "name": str(place)}
    logits = dense.forward(SimpleNamespace(to_data=lambda: data), arrays, named)
    return logits.reshape(len(inputs), len(network.members), -1)


def slope(function):
    return (function(STEP) - function(-STEP)) / (2 * STEP)


def assert_matches_differences(run, arrays, nodes, **options):
    found = gd.jacobian(run, nodes, wrt=["features", "*"], **{"device": "cpu"} | options)
    x, random = arrays["x"].astype(np.float64), np.random.default_rng(0)
    weights = {name: array.astype(np.float64) for name, array in run.weights.items()}

    def logits(x=x, **changes):
        rows = reference(run, arrays, normalised(run, x), weights | changes)[nodes]
        return rows.reshape(found.logits.shape)

    def assert_near(actual, expected):
        np.testing.assert_allclose(actual, expected, 2e-4, 2e-4 * max(1, np.abs(expected).max()))

    assert_near(found.logits, logits())
    # Every node moves, so one that matters and is missing from the neighbours would show.
    direction = random.standard_normal(x.shape) * (x != 0)
    along = np.tensordot(found.features, direction[found.neighbours], 2)
    assert_near(along, slope(lambda by: logits(x + by * direction)))
    assert found.weights.keys() == {
        name for name in weights if "running_" not in name and not name.startswith("targets.")
    }
    moves = {name: random.standard_normal(weights[name].shape) for name in found.weights}
    along = sum(np.tensordot(found.weights[name], move, 2) for name, move in moves.items())
    assert_near(along, slope(lambda by: logits(**{n: weights[n] + by * moves[n] for n in moves})))
    return found


@pytest.mark.parametrize("name", CASES)
def test_derivatives_and_effects_match_finite_differences(name):
    case = CASES[name]
    arrays = case.arrays(nodes=120, degree=2)
    run = trained(case, arrays)
    found = assert_matches_differences(run, arrays, [40, 7, 119, 7], partitions=2)
    assert len(found.neighbours) < 120

    explained = run.explain(7, top=1000, device="cpu")
    column = run.summary["classes"].index(explained["output"])
    means = run.predict().mean[7]
    assert explained["value"] == pytest.approx(means[column], rel=1e-4)
    assert column == (0 if case.task == "regression" else means.argmax())
    inputs = normalised(run, arrays["x"].astype(np.float64))

    def effect(cells):
        def explained_figure(by):
            scaled = inputs.copy()
            scaled[cells] *= 1 + by
            logits = reference(run, arrays, scaled, run.weights)[7]
            if case.task == "regression":
                return logits[:, column].mean()
            chances = softmax(logits, axis=1) if case.task == "classes" else expit(logits)
            return logit(chances[:, column].mean())

        return pytest.approx(slope(explained_figure), rel=1e-3, abs=1e-4)

    for kind in ("neighbours", "features"):
        sizes = [abs(each["effect"]) for each in explained[kind]]
        assert sizes and sizes == sorted(sizes, reverse=True)
    for each in explained["neighbours"][:3]:
        assert each["effect"] == effect(each["id"])
    for each in explained["features"][:2]:
        assert each["effect"] == effect(np.s_[:, int(each["name"])])
        assert each["own"] == effect((7, int(each["name"])))


@pytest.mark.parametrize("seed", range(8))
def test_random_models(seed):
    arrays = random_arrays(seed, degree=1.5, types=seed % 3, weighted=seed % 2)
    run = trained(Case(RandomModel(seed)), arrays)
    assert_matches_differences(run, arrays, [seed, 20])


@pytest.mark.parametrize("nodes", [[5], list(range(0, 30, 3)), list(range(26))])
def test_neighbourhoods_that_fill_the_graph(nodes):
    case = CASES["undirected gcn"]
    arrays = case.arrays(nodes=30)
    assert len(assert_matches_differences(trained(case, arrays), arrays, nodes).neighbours) > 24


@pytest.mark.parametrize("name", ["gat", "typed"])
def test_on_cuda(name, cuda_device):
    arrays = CASES[name].arrays(degree=2)
    assert_matches_differences(trained(CASES[name], arrays), arrays, [7], device=cuda_device)


def test_the_jacobian_is_pygs(tmp_path):
    torch = pytest.importorskip("torch")
    models = pytest.importorskip("torch_geometric.nn.models")
    from safetensors.torch import load_file

    arrays = random_arrays(0)
    run = trained(Case(gd.GCN(hidden=[8]), options={"normalize_features": True}), arrays)
    run.export_pyg(tmp_path / "weights.safetensors")
    peer, edges = models.GCN(6, 8, 2, 3), torch.tensor(np.unique(arrays["edge_index"], axis=1))
    peer.load_state_dict(load_file(tmp_path / "weights.safetensors"))
    expected = torch.autograd.functional.jacobian(
        lambda x: peer(torch.nn.functional.normalize(x, p=1), edges)[[9, 4]][:, [2, 0]],
        torch.tensor(arrays["x"]),
    )
    found, whole = gd.jacobian(run, [9, 4], [2, 0], device="cpu"), np.zeros(expected.shape)
    whole[:, :, found.neighbours] = found.features
    np.testing.assert_allclose(whole, expected, atol=1e-6)
    assert not found.weights


class Watched(LazyRows):
    def __init__(self, array):
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        self.touched = np.zeros(len(array), bool)

    def read(self, start, stop):
        self.touched[start:stop] = True
        return self.array[start:stop]


def test_only_the_neighbourhood_is_read_and_computed(monkeypatch):
    """On the path 0 → 1 → 2 → …, two layers reach node 100 from 98 and 99 alone."""
    arrays = random_arrays(0, nodes=300) | {"edge_index": [np.arange(299), np.arange(1, 300)]}
    graph = gd.from_arrays(**arrays, reorder=False)
    run = gd.train(gd.GCN(hidden=[8]), graph, epochs=1, normalize_features=True, device="cpu")
    features, sources = Watched(graph.features[:]), Watched(graph.incoming.neighbours)
    incoming = Adjacency(graph.incoming.offsets, sources, None)
    watched = replace(run, _graph=replace(graph, features=features, incoming=incoming))
    monkeypatch.setattr(neighbourhood, "LONGEST_GAP", 1)
    runners, load_job = [], probe.load_job
    monkeypatch.setattr(
        probe, "load_job", lambda *given: runners.append(given[0]) or load_job(*given)
    )

    assert gd.jacobian(watched, 100, device="cpu").neighbours.tolist() == [98, 99, 100]
    assert np.flatnonzero(features.touched).tolist() == [98, 99, 100]
    assert sources.array[sources.touched].tolist() == [98, 99]
    (sets,) = runners[0].call(lambda at, _: at.executor.space.local_graph.members, lambda *_: ())
    assert sorted(map(len, sets.values())) == [1, 2, 3]


@pytest.mark.parametrize("sparse", [False, True])
def test_a_store_behind_fsspec_gives_the_same(sparse, tmp_path):
    ids = [f"n{row}" for row in range(60)]
    graph = gd.from_arrays(**random_arrays(0, sparse=sparse, weighted=True), ids=ids)
    run = gd.train(gd.GCN(hidden=[8]), graph, epochs=1, device="cpu")
    write_store(graph, tmp_path)
    memory, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    memory.put(f"{tmp_path}/", url, recursive=True)
    try:
        assert run.explain("n9", graph=url, device="cpu") == run.explain("n9", device="cpu")
    finally:
        memory.rm(url, recursive=True)


def test_frozen_parameters_have_derivatives_and_mistakes_are_named():
    arrays = random_arrays(0) | {"ids": np.arange(60) * 10 - 20}
    run = trained(Case(gd.GCN(hidden=[8], norm="batch"), options={"freeze": ["convs.1"]}), arrays)
    found = gd.jacobian(run, np.array([-10]), wrt="convs.1.bias", device="cpu")
    assert found.features is None and -10 in found.neighbours
    assert (found.weights["convs.1.bias"][0, :, 0] == np.eye(3)).all()
    for words, arguments in {
        "no node '5'. Its first ids are '-20'": {"nodes": [0, 5]},
        "no node '9{30}'": {"nodes": "9" * 30},
        "nodes is empty": {"nodes": []},
        "no such class": {"nodes": 0, "outputs": 3},
        "no such parameter": {"nodes": 0, "wrt": "weights"},
        "statistic": {"nodes": 0, "wrt": "*.running_var"},
    }.items():
        with pytest.raises(gd.InputError, match=words):
            gd.jacobian(run, **arguments)
