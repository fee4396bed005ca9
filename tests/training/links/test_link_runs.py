"""Runs on links, from the graph to the answers."""

import json
from dataclasses import replace

import numpy as np
import pytest

import gnndask as gd
from gnndask.nn import ops
from gnndask.nn.network import Network
from gnndask.runs import checkpoint_shards
from gnndask.runs.model_file import read_model, write_model
from gnndask.runtime.links import top_targets
from gnndask.training.links import rivals
from tests.histories import without_times
from tests.link_samples import community_arrays, in_input_rows, link_graph
from tests.reference import links as reference

MODEL = gd.GCN(hidden=[8], dropout=0.1)


@pytest.fixture(scope="module")
def graph():
    return link_graph(nodes=90)


@pytest.fixture(scope="module")
def run(graph):
    return gd.train(MODEL, graph, epochs=3, dimensions=8, device="cpu")


def lists_of(recommendations):
    lists = {}
    for source, rank, target in zip(*list(recommendations.values())[:3], strict=True):
        lists.setdefault(source, []).append(target)
        assert len(lists[source]) == rank
    return lists


@pytest.mark.parametrize("bipartite", [False, True])
def test_recommendations_give_the_runs_own_scores(device, bipartite, monkeypatch):
    monkeypatch.setattr(top_targets, "BLOCKS", dict.fromkeys(("cpu", "cuda"), (16, 25)))
    graph, x = link_graph(bipartite=bipartite), community_arrays(0, bipartite=bipartite)["x"]
    options = {"epochs": 2, "dimensions": 8, "metric": "recall@5", "partitions": 3}
    run, links = gd.train(MODEL, graph, device=device, **options), graph.links
    found = run.recommend(top=5, device=device)
    for name, held_out in zip(("val", "test"), links.held_out, strict=True):
        pairs = in_input_rows(graph, links.directed(held_out.pairs))
        scores = run.summary[name]["recall@5"], run.summary[name]["ndcg@5"]
        assert scores == pytest.approx(reference.recall_and_ndcg(lists_of(found), pairs, 5))

    z = reference.rows_of(run._model.network, graph, x, run.weights)
    scores = z @ z.T - np.diag([np.inf] * len(z))
    scores[tuple(links.directed(links.train).T)] = -np.inf
    sources = links.sources[np.argsort(graph.input_rows[links.sources])]
    best = -np.sort(-scores[np.ix_(sources, links.candidates)])[:, :5]
    np.testing.assert_allclose(found["score"], best.reshape(-1), atol=1e-4)
    nodes = np.argsort(graph.input_rows)
    picked = scores[nodes[found["source"]], nodes[found["target"]]]
    np.testing.assert_allclose(found["score"], picked, atol=1e-4)


@pytest.mark.parametrize(
    "options", [{}, {"loss": "mse"}, {"decoder": "mlp", "loss": "bce"}, {"decoder": "mlp"}]
)
def test_scores_of_pairs_give_the_runs_own_scores(device, graph, options, tmp_path):
    options = options | {"epochs": 2, "dimensions": 8, "metric": "hits@9", "device": device}
    gd.train(MODEL, graph, out=tmp_path, **options)
    run, test = gd.load_run(tmp_path), graph.links.held_out[1]
    pairs = np.concatenate([test.pairs, test.negatives])
    found = run.predict(graph, pairs=in_input_rows(graph, pairs), embeddings=True, device=device)
    z = reference.rows_of(
        run._model.network, graph, community_arrays(0, nodes=90)["x"], run.weights
    )
    np.testing.assert_allclose(found.embeddings[graph.input_rows], z, atol=1e-5)
    expected = reference.decode(z, run.weights, *pairs.T)
    np.testing.assert_allclose(found["score"], expected, atol=1e-4)
    assert run.summary["test"]["hits@9"] == reference.hits(*np.split(found["score"], 2), 9)


@pytest.mark.parametrize("options", [{}, {"loss": "bpr"}, {"decoder": "mlp", "loss": "bce"}])
def test_it_learns_communities_and_nothing_from_random_edges(options):
    options = options | {"epochs": 40, "dimensions": 8, "device": "cpu"}
    assert gd.train(MODEL, link_graph(nodes=400), **options).summary["test"]["roc_auc"] > 0.75
    edges = np.random.default_rng(0).integers(500, size=(2, 6000))
    x = np.random.default_rng(1).standard_normal((500, 16))
    noise = gd.from_arrays(edges, x, task="links", undirected=True)
    assert abs(gd.train(MODEL, noise, **options).summary["test"]["roc_auc"] - 0.5) < 0.04


def test_some_sources_and_all_known_links(graph, run):
    everyone, links = lists_of(run.recommend(top=1000)), graph.links
    assert lists_of(run.recommend(sources=["7", 3], top=4)) == {n: everyone[n][:4] for n in (7, 3)}
    held_out = set(
        in_input_rows(graph, links.directed(np.vstack([h.pairs for h in links.held_out])))
    )
    new = {n: [m for m in targets if (n, m) not in held_out] for n, targets in everyone.items()}
    assert lists_of(run.recommend(top=1000, known="all")) == new != everyone


def test_a_new_node_is_scored_from_its_features_and_edges(run):
    arrays = community_arrays(1, nodes=100)
    larger = gd.from_arrays(**arrays)
    found = run.recommend(larger, sources=[99], top=1000)
    linked = arrays["edge_index"][:, (arrays["edge_index"] == 99).any(axis=0)]
    assert set(found["target"]) == set(range(99)) - set(linked.reshape(-1))
    again = run.predict(larger, pairs=np.column_stack([found["source"], found["target"]]))
    np.testing.assert_allclose(again["score"], found["score"], atol=1e-5)
    with pytest.raises(gd.InputError, match="row 2: '99' is no target in the graph"):
        run.predict(pairs=[(0, 1), (0, 99)])


def test_a_resumed_run_is_the_same(graph, tmp_path):
    options = {"dimensions": 8, "decoder": "mlp", "steps_per_epoch": 2, "device": "cpu"}
    whole = gd.train(MODEL, graph, epochs=4, **options)
    gd.train(MODEL, graph, epochs=2, out=tmp_path, **options)
    resumed = gd.train(MODEL, graph, epochs=4, out=tmp_path, resume=True, **options)
    assert without_times(resumed.history) == without_times(whole.history)
    assert json.loads((tmp_path / "summary.json").read_text())["test"] == whole.summary["test"]


def test_large_tables_are_checkpointed_in_shards(graph, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint_shards, "SHARD_BYTES", 1000)
    model, options = gd.LightGCN(), {"dimensions": 8, "device": "cpu", "lr": 0.05}
    whole = gd.train(model, graph, epochs=4, **options)
    gd.train(model, graph, epochs=2, out=tmp_path, **options)
    resumed = gd.train(model, graph, epochs=4, out=tmp_path, resume=True, **options)
    assert without_times(resumed.history) == without_times(whole.history)
    shards = [*(tmp_path / "checkpoint-shards").iterdir()]
    assert 9 <= len(shards) <= 12 and max(each.stat().st_size for each in shards) < 1100
    for damage in (lambda: shards[0].write_bytes(shards[1].read_bytes()), shards[0].unlink):
        damage()
        with pytest.raises(gd.InputError, match="is not a whole gnndask checkpoint"):
            gd.train(model, graph, epochs=6, out=tmp_path, resume=True, **options)


def test_rows_in_16_bits(device, graph, run):
    options = {"epochs": 3, "dimensions": 8, "device": device, "precision": "bfloat16"}
    found = gd.train(MODEL, graph, **options)
    assert found.history[-1]["loss"] == pytest.approx(run.history[-1]["loss"], rel=0.02)
    scores = (each.recommend(top=1, device=device)["score"] for each in (found, run))
    np.testing.assert_allclose(*scores, atol=0.5)


def test_a_frozen_decoder_and_no_evaluation(graph):
    options = {"dimensions": 8, "decoder": "mlp", "eval_every": 0, "freeze": ["decoder.0"]}
    start, end = (gd.train(MODEL, graph, epochs=n, **options).weights for n in (0, 2))
    assert {name for name in start if np.array_equal(start[name], end[name])} == {
        "decoder.0.weight",
        "decoder.0.bias",
    }


def test_a_model_file_whose_decoder_does_not_fit_is_refused(run, tmp_path):
    weight = ops.Parameter("decoder.0.weight", 9, 1, 0.0, 1 / 3)
    weights = run.weights | {weight.name: np.zeros((9, 1), np.float32)}
    network = Network(run._model.network.logits, (weight(),))
    write_model(replace(run._model, network=network, weights=weights), tmp_path / "m")
    with pytest.raises(gd.InputError, match="its decoder is no MLP"):
        read_model(tmp_path / "m")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"members": 2}, "--members is for node labels"),
        ({"loss": "focal"}, "one of mse, softmax, bpr, bce"),
        ({"loss": "mse", "decoder": "mlp"}, "or mlp with --decoder-hidden"),
        ({"loss": "mse", "negatives": 2}, "no negatives to choose"),
        ({"metric": "accuracy"}, "one of roc-auc, mrr, hits@K"),
        ({"metric": "hits@0"}, "--metric is one of"),
        ({"metric": "ndcg@5", "decoder": "mlp"}, "needs --decoder dot"),
        ({"decoder_hidden": [4]}, "is for --decoder mlp"),
    ],
)
def test_settings_that_are_refused(graph, options, message):
    with pytest.raises(gd.InputError, match=message):
        gd.train(MODEL, graph, **options)


def test_the_tasks_refuse_each_others_tools(graph, run, tmp_path):
    for refused in (
        run.predict,
        run.evaluate,
        lambda: run.explain(0),
        lambda: run.predict_parts(tmp_path),
        lambda: run.export_pyg(tmp_path / "m.safetensors"),
        lambda: gd.jacobian(run, [0]),
        lambda: gd.check(MODEL, graph),
    ):
        with pytest.raises(gd.InputError, match=r"task is links|scores pairs"):
            refused()
    with pytest.raises(gd.InputError, match="--negatives is for a graph that was prepared with"):
        gd.train(MODEL, "demo", negatives=5)
    with pytest.raises(gd.InputError, match="recommend is for the task links"):
        gd.train(MODEL, "demo", epochs=0).recommend()


@pytest.mark.parametrize("bipartite", [False, True])
def test_the_rivals(bipartite, monkeypatch):
    monkeypatch.setattr(rivals, "BLOCK", 1000)
    graph = link_graph(nodes=90, degree=9, bipartite=bipartite)
    links, test = graph.links, graph.links.held_out[1]
    run = gd.train(MODEL, graph, epochs=1, lr=0, metric="recall@5", dimensions=2, device="cpu")
    linked = np.zeros((90, 90))
    linked[tuple(links.train.T)] = linked[tuple(links.train.T[::-1])] = 1
    degrees = linked.sum(axis=0)
    for name, matrix in {
        "popularity": np.outer(degrees ** (not bipartite), degrees),
        "common_neighbours": np.linalg.matrix_power(linked, 2 + bipartite),
    }.items():
        ranks = reference.ranks(matrix[tuple(test.pairs.T)], matrix[tuple(test.negatives.T)][None])
        left = np.where(linked + np.eye(90), -1, matrix)[:, links.candidates]
        lists = links.candidates[np.argsort(-left, kind="stable")].tolist()
        expected = reference.recall_and_ndcg(lists, links.directed(test.pairs).tolist(), 5)
        found = run.summary["rivals"][name]["test"]
        assert [found["recall@5"], found["ndcg@5"]] == pytest.approx(expected)
        assert found["mrr"] == pytest.approx(np.mean(1 / ranks))
    best = max(each["val"]["recall@5"] for each in run.summary["rivals"].values())
    assert run.summary["trivial"]["val"]["recall@5"] == best
    assert run.summary["warning"].startswith("The model is no better than ranking by")


def test_learned_rows_with_a_decoder(graph, tmp_path):
    model = gd.GCN(hidden=[], node_embedding=8)
    options = {"epochs": 2, "dimensions": 8, "decoder": "mlp", "metric": "hits@9"}
    run, test = gd.train(model, graph, out=tmp_path, **options), graph.links.held_out[1]
    pairs = in_input_rows(graph, np.concatenate([test.pairs, test.negatives]))
    scores = gd.load_run(tmp_path).predict(graph, pairs=pairs)["score"]
    assert run.summary["test"]["hits@9"] == reference.hits(*np.split(scores, 2), 9)


def test_a_feature_that_has_drifted_is_named(run, caplog):
    arrays = community_arrays(0, nodes=90)
    run.recommend(link_graph(nodes=90), top=1)
    assert "drifted" not in caplog.text
    arrays["x"][:, 1] *= 1000
    run.recommend(gd.from_arrays(**arrays, task="links", undirected=True), top=1)
    assert "The feature '1' has drifted far" in caplog.text
