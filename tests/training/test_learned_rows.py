"""`--node-embedding` and `nn.node_embedding`, from training to the uses of a saved model."""

import json

import numpy as np
import pytest
from safetensors import safe_open

import gnndask as gd
from gnndask import nn
from gnndask.runs.model_file import checksum, read_model
from gnndask.runs.tensors import write_tensors
from gnndask.runtime import backups
from gnndask.runtime.runner import LocalRunner
from tests.histories import losses
from tests.link_samples import community_arrays
from tests.reference import dense, links
from tests.samples import Written, random_arrays

ARRAYS = random_arrays(3, nodes=80, degree=1.5)
NAMES = np.array([f"nœud {row}" for row in range(80)], object)
MODEL = gd.GCN([8], dropout=0, node_embedding=5)
ROWS_ALONE = Written(lambda _, classes: nn.node_embedding(classes))


@pytest.fixture
def rare_backups(monkeypatch):
    monkeypatch.setattr(backups, "TRAINING_PER_BACKUP", np.inf)
    monkeypatch.setattr(LocalRunner, "round_seconds", 0)


def reordered(arrays, rows):
    """The same graph with its nodes in another order."""
    moved = {name: array[rows] for name, array in arrays.items() if name != "edge_index"}
    return moved | {"edge_index": np.argsort(rows)[arrays["edge_index"]]}


@pytest.mark.parametrize(
    ("options", "keywords"),
    [
        ({"optimizer": "Adam"}, {"weight_decay": 0.01}),
        ({"optimizer": "AdamW", "clip": 0.05}, {"weight_decay": 0.1}),
        ({"optimizer": "SGD", "accumulate": 2}, {"momentum": 0.9}),
    ],
)
def test_steps_follow_pytorchs_embedding_before_pygs_gcn(options, keywords, device):
    torch = pytest.importorskip("torch")
    layers = pytest.importorskip("torch_geometric.nn")
    graph, kind = gd.from_arrays(**ARRAYS), options["optimizer"]
    start = gd.train(MODEL, graph, epochs=0).weights
    settings = options | keywords | {"optimizer": kind.lower(), "device": device}
    run = gd.train(MODEL, graph, epochs=8, lr=0.02, eval_every=0, **settings)

    table = torch.nn.Embedding.from_pretrained(torch.tensor(start.pop("node_embedding")), False)
    peer = layers.GCN(6 + 5, 8, 2, 3)
    peer.load_state_dict({k: torch.tensor(v.T).squeeze(1) for k, v in start.items()})
    trained = [table.weight, *peer.parameters()]
    steps = getattr(torch.optim, kind)(trained, 0.02, **keywords)
    x, y, rows = (torch.tensor(ARRAYS[name]) for name in ("x", "y", "train_mask"))
    edges = torch.tensor(np.unique(ARRAYS["edge_index"], axis=1))
    for line in run.history:
        steps.zero_grad()
        logits = peer(torch.cat([x, table(torch.arange(80))], 1), edges)
        loss = torch.nn.functional.cross_entropy(logits[rows], y[rows])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, options.get("clip", np.inf))
        steps.step()
        assert line["loss"] == pytest.approx(loss.item(), 5e-6)
    np.testing.assert_allclose(run.weights["node_embedding"], table.weight.detach(), atol=2e-5)


def test_a_row_starts_from_the_seed_and_its_input_row_alone():
    def start(arrays, seed=0):
        return gd.train(MODEL, gd.from_arrays(**arrays), epochs=0, seed=seed).weights[
            "node_embedding"
        ]

    np.testing.assert_array_equal(start(random_arrays(4, nodes=200))[:80], start(ARRAYS))
    assert not np.allclose(start(ARRAYS, seed=1), start(ARRAYS))
    assert start(ARRAYS).std() == pytest.approx(5**-0.5, 0.1)


@pytest.mark.usefixtures("rare_backups")
def test_early_stopping_keeps_the_rows_of_the_best_epoch():
    graph = gd.from_arrays(**ARRAYS)
    run = gd.train(MODEL, graph, epochs=100, patience=5, metric="loss")
    assert run.summary["ending"] == "patience"
    until_best = gd.train(MODEL, graph, epochs=run.summary["best_epoch"], eval_every=0)
    np.testing.assert_allclose(
        run.weights["node_embedding"], until_best.weights["node_embedding"], atol=1e-6
    )


@pytest.mark.usefixtures("rare_backups")
@pytest.mark.parametrize(("checkpoint_every", "kept"), [(60, 0), (0, 4)])
def test_a_run_that_stops_resumes_from_its_last_backup(checkpoint_every, kept, tmp_path):
    def stop(record):
        if record["epoch"] == 4:
            raise KeyboardInterrupt

    graph, options = gd.from_arrays(**ARRAYS), {"eval_every": 5, "out": tmp_path, "resume": True}
    with pytest.raises(KeyboardInterrupt):
        gd.train(
            MODEL, graph, epochs=7, on_epoch=stop, checkpoint_every=checkpoint_every, **options
        )
    assert gd.load_run(tmp_path).summary["epochs"] == kept
    gd.train(MODEL, graph, epochs=7, **options)  # its last evaluation is one too many
    found = gd.train(MODEL, graph, epochs=10, **options)
    expected = gd.train(MODEL, graph, epochs=10, eval_every=5)
    np.testing.assert_equal(found.weights, expected.weights)
    assert [each["loss"] for each in found.history] == [each["loss"] for each in expected.history]


@pytest.mark.parametrize("ids", [NAMES, np.arange(80) * 7], ids=["text", "numbers"])
@pytest.mark.parametrize("types", [0, 3])
def test_a_saved_model_finds_its_rows_by_id(ids, types, tmp_path, caplog):
    arrays = random_arrays(3, nodes=80, types=types) | {"ids": ids}
    trained = gd.train(MODEL, gd.from_arrays(**arrays), epochs=3, out=tmp_path)
    rows = np.random.default_rng(0).permutation(80)
    moved = reordered(arrays, rows)
    moved["ids"] = np.array(list(map(str, moved["ids"])), object)
    run = gd.load_run(tmp_path)
    found = run.predict(gd.from_arrays(**moved)).probabilities
    np.testing.assert_allclose(found, trained.predict().probabilities[rows], atol=1e-6)
    assert "did not see" not in caplog.text

    moved["ids"][:2] = "new", "newer"
    weights, kinds = run.weights, arrays.get("node_type", np.zeros(80))
    for row in rows[:2]:
        name = f"node_embedding.{kinds[row]}" if types else "node_embedding"
        weights[name][np.sum(kinds[:row] == kinds[row])] = 0
    expected = dense.softmax(dense.forward(run._model.network, arrays, weights), axis=1)
    found = run.predict(gd.from_arrays(**moved)).probabilities
    np.testing.assert_allclose(found, expected[rows], atol=1e-5)
    assert "did not see 2 nodes here, such as 'new'" in caplog.text
    assert "only their features and neighbours" in caplog.text


def test_unseen_nodes_are_refused_by_a_model_with_nothing_else_to_go_on():
    run = gd.train(ROWS_ALONE, gd.from_arrays(**ARRAYS), epochs=1)
    assert run.predict(gd.from_arrays(**random_arrays(0, nodes=70))).probabilities.shape == (70, 3)
    with pytest.raises(gd.InputError, match=r"did not see 10 nodes here, such as '80'"):
        run.predict(gd.from_arrays(**random_arrays(0, nodes=90)))


def test_a_warm_start_takes_rows_by_id(tmp_path, caplog):
    first = gd.train(MODEL, gd.from_arrays(**ARRAYS, ids=NAMES), epochs=3, out=tmp_path)
    graph = gd.from_arrays(**random_arrays(0, nodes=50), ids=["new", *NAMES[:30:-1]])
    options = {"init_from": tmp_path, "freeze": "node_embedding", "members": 2}
    run = gd.train(MODEL, graph, epochs=2, **options)
    expected = np.vstack([np.zeros(5), first.weights["node_embedding"][:30:-1]])
    np.testing.assert_array_equal(run.weights["members.1.node_embedding"], expected)
    assert "no learned row for 1 node" in caplog.text


def test_a_loop_of_ones_own_takes_the_same_steps():
    graph = gd.from_arrays(**ARRAYS)
    with gd.steps(MODEL, graph, clip=0.05) as steps:
        truth, rows = np.eye(3)[steps.targets], steps.mask("train")
        for _ in range(3):
            errors = dense.softmax(steps.forward(), axis=1) - truth
            steps.backward(errors * rows[:, None] / rows.sum())
            steps.step()
        found = steps.to_run()
    expected = gd.train(MODEL, graph, epochs=3, clip=0.05, eval_every=0)
    for name, array in expected.weights.items():
        np.testing.assert_allclose(found.weights[name], array, atol=1e-5)


@pytest.mark.parametrize("degree", [1, 30], ids=["a neighbourhood", "the whole graph"])
def test_a_jacobian_and_an_explanation_have_the_neighbours_rows(degree):
    arrays = random_arrays(3, nodes=80, degree=degree, types=2)
    run = gd.train(MODEL, gd.from_arrays(**arrays), epochs=2)
    node, name, kinds = 0, "node_embedding.1", arrays["node_type"]
    found, network = gd.jacobian(run, node, "0", wrt=name), run._model.network
    assert (len(found.neighbours) > 64) == (degree > 1)
    direction = np.random.default_rng(0).standard_normal((80, 5))
    expected = dense.slope(
        lambda at: dense.forward(network, arrays, at)[node, 0],
        run.weights,
        name,
        direction[kinds == 1],
    )
    assert np.vdot(found.weights[name], direction[found.neighbours]) == pytest.approx(
        expected, 1e-4
    )

    table = np.eye(80)[:, kinds == 1] @ run.weights[name]
    slopes = gd.jacobian(run, node, wrt=name)
    others = dense.softmax(slopes.logits[0, 1:])
    effect = np.sum(slopes.weights[name][0] * table[slopes.neighbours], axis=(1, 2)) @ [1, *-others]
    explained = {each["name"]: each for each in run.explain(node, "0")["features"]}
    assert explained[name]["effect"] == pytest.approx(effect, 1e-3)


def test_the_gradient_check_covers_the_rows():
    result = gd.check(MODEL, gd.from_arrays(**ARRAYS))
    assert result and result.norms["node_embedding"] > 0


def test_a_resumed_run_must_have_the_same_rows(tmp_path):
    run = gd.train(MODEL, graph := gd.from_arrays(**ARRAYS), epochs=2, out=tmp_path)
    assert len(losses(run.history)) == 2
    with pytest.raises(gd.InputError, match="--node-embedding was 5, and is now not set"):
        gd.train(gd.GCN([8], dropout=0), graph, epochs=3, out=tmp_path, resume=True)
    with pytest.raises(gd.InputError, match="basic models have no --node-embedding"):
        run.export_pyg(tmp_path / "pyg")


@pytest.mark.parametrize(
    "change",
    [
        lambda tensors: {"graph/types": tensors["graph/types"][1:]},
        lambda tensors: {"graph/id_offsets": tensors["graph/id_offsets"][::-1]},
        lambda tensors: {"graph/ids": tensors["graph/ids"].astype(np.float32)},
        lambda tensors: {"node_embedding": tensors["node_embedding"][1:]},
    ],
)
def test_a_model_whose_rows_and_nodes_differ_is_refused(change, tmp_path):
    gd.train(MODEL, gd.from_arrays(**ARRAYS, ids=NAMES), epochs=0, out=tmp_path)
    with safe_open(path := tmp_path / "model.safetensors", "numpy") as file:
        description = json.loads(file.metadata()["gnndask"])
        tensors = {name: file.get_tensor(name) for name in list(file.keys())}
    assert description["version"] == 3
    del description["checksum"]
    description["checksum"] = checksum(description, tensors := tensors | change(tensors))
    write_tensors(path, tensors, {"gnndask": json.dumps(description)})
    with pytest.raises(gd.InputError, match="are not those of its"):
        read_model(path)


def test_a_graph_may_lack_a_type_that_has_rows(device):
    arrays = random_arrays(3, degree=0, types=2) | {"ids": NAMES[:60]}
    run = gd.train(MODEL, gd.from_arrays(**arrays), epochs=2)
    rows = np.flatnonzero(arrays["node_type"] == 1)
    graph = gd.from_arrays(**reordered(arrays, rows))
    found = run.predict(graph, device=device).probabilities
    np.testing.assert_allclose(found, run.predict().probabilities[rows], atol=1e-5)


@pytest.mark.parametrize("weighted", [False, True])
def test_lightgcn_follows_pygs(weighted, device):
    torch = pytest.importorskip("torch")
    layers = pytest.importorskip("torch_geometric.nn")
    edges = np.unique(ARRAYS["edge_index"], axis=1)
    weights = np.random.default_rng(0).uniform(0.5, 2, edges.shape[1]).astype(np.float32)
    graph = gd.from_arrays(**ARRAYS | {"edge_index": edges}, edge_weight=weights)
    model = gd.LightGCN(hops=2, node_embedding=5, edge_weights=None if weighted else False)
    start = gd.train(model, graph, epochs=0).weights
    start = {name: torch.tensor(array, requires_grad=True) for name, array in start.items()}
    run = gd.train(model, graph, epochs=8, lr=0.02, eval_every=0, device=device)

    peer = layers.LightGCN(80, 5, 2)
    peer.embedding.weight.data = start.pop("node_embedding").detach()
    steps = torch.optim.Adam([*peer.parameters(), *start.values()], 0.02)
    given = torch.tensor(edges), torch.tensor(weights) if weighted else None
    y, rows = torch.tensor(ARRAYS["y"]), ARRAYS["train_mask"]
    for line in run.history:
        steps.zero_grad()
        logits = peer.get_embedding(*given) @ start["output.weight"] + start["output.bias"]
        (loss := torch.nn.functional.cross_entropy(logits[rows], y[rows])).backward()
        steps.step()
        assert line["loss"] == pytest.approx(loss.item(), 5e-6)
    found = run.predict(embeddings=True)
    np.testing.assert_allclose(found.embeddings, peer.get_embedding(*given).detach(), atol=2e-5)
    for node in (0, 40):  # on their neighbourhoods
        one = run.predict(ids=[node]).probabilities
        np.testing.assert_allclose(one[0], found.probabilities[node], atol=1e-6)


@pytest.mark.parametrize(("width", "expected"), [(None, 8), (6, 6)])
def test_lightgcn_scores_links_by_its_rows_as_they_are(width, expected, tmp_path):
    arrays = community_arrays(0, bipartite=True) | {"ids": NAMES[:60]}
    graph = gd.from_arrays(**arrays, task="links", undirected=True)
    model, options = gd.LightGCN(node_embedding=width), {"dimensions": 8, "temperature": 0}
    trained = gd.train(model, graph, epochs=3, out=tmp_path, **options)
    assert {name: each.shape for name, each in trained.weights.items()} == {
        "node_embedding": (60, expected)
    }
    run, nodes = gd.load_run(tmp_path), np.argsort(graph.input_rows)
    z = links.rows_of(run._model.network, graph, arrays["x"], run.weights)[nodes]
    found = run.recommend(graph=graph, top=3)
    sources, targets = ([*map(list(NAMES).index, found[end])] for end in ("source", "target"))
    np.testing.assert_allclose(found["score"], np.sum(z[sources] * z[targets], 1), atol=1e-6)

    strangers = gd.from_arrays(**arrays | {"ids": np.arange(60)}, task="links", undirected=True)
    with pytest.raises(gd.InputError, match="did not see 60 nodes here"):
        run.recommend(graph=strangers)
