"""Models of relations and edge features, against PyG and against a row for every edge."""

import json
from dataclasses import replace

import numpy as np
import pytest
from safetensors import safe_open

import gnndask as gd
from gnndask import nn
from gnndask.plan.request import Rewrite, Scheme
from tests.cli.commands import gnndask
from tests.cluster.processes import running_cluster
from tests.harness import Runner, assert_close, make_job, moved_weights, with_request
from tests.histories import difference, losses
from tests.manual import run_example
from tests.plan.test_budget import choose_at_random
from tests.reference import dense
from tests.reference.pyg import train_in_pyg
from tests.samples import Written, random_arrays

ARRAYS = random_arrays(3, nodes=90, degree=6, relations=5, edge_features=3)
IN_PYG = {
    "rgcn": ("rgcn", gd.RGCN([16], dropout=0), {"num_relations": 5}),
    "bases": ("rgcn", gd.RGCN([16], dropout=0, bases=2), {"num_relations": 5, "num_bases": 2}),
    "gine": ("gine", gd.GINE([16], dropout=0), {"edge_dim": 3}),
    "gat": ("gat", gd.GAT([16], dropout=0, heads=4), {"edge_dim": 3, "heads": 4}),
}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster"), "a", "b", "c") as cluster:
        yield cluster.client


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("case", IN_PYG)
def test_eight_adam_steps_follow_pyg(case, workers, request, tmp_path, record_property):
    (kind, model, own), graph = IN_PYG[case], gd.from_arrays(**ARRAYS)
    assert 1 not in ARRAYS["edge_type"] and graph.multigraph.edges > graph.edges + 10
    gd.train(model, graph, epochs=0).export_pyg(tmp_path / "start")
    client = request.getfixturevalue("client") if workers > 1 else None
    run = gd.train(model, graph, epochs=8, lr=0.01, client=client)
    steps = "Adam", {"lr": 0.01}
    expected, _ = train_in_pyg(tmp_path / "start", ARRAYS, kind, [16], "none", 8, steps, **own)
    record_property("difference", found := float(difference(losses(run.history), expected)))
    assert run.summary["workers"] == workers and found < 5e-5


def test_the_model_in_the_manual():
    model = run_example("docs/models.md", "class Orders")["Orders"]()
    history = gd.train(model, gd.from_arrays(**ARRAYS), epochs=20).history
    assert history[-1]["loss"] < history[0]["loss"] / 2


SPARSE = random_arrays(4, nodes=400, degree=1.5, weighted=True, relations=4, edge_features=2)


@pytest.mark.parametrize(
    "model",
    [
        gd.RGCN([8]),
        gd.SimpleHGN([8], heads=2),
        gd.GCN([8], edge_weights=False),
        Written(lambda x, n: nn.aggregate(nn.linear(x, n), "gcn", relation=["0", "2"])),
    ],
)
def test_a_neighbourhood_predicts_as_the_whole_graph(model):
    run, ids = gd.train(model, gd.from_arrays(**SPARSE), epochs=2), [5, 17, 60]
    np.testing.assert_allclose(run.predict(ids=ids).mean, run.predict().mean[ids], 1e-5)


def test_an_explanation_names_the_relations():
    run = gd.train(gd.RGCN([8]), gd.from_arrays(**SPARSE), epochs=2)
    found = {each["id"]: each for each in run.explain(5, top=1000)["neighbours"]}
    (sources, targets), kinds = SPARSE["edge_index"], SPARSE["edge_type"]
    assert {each["hops"] for each in found.values()} == {0, 1, 2}
    for node, each in found.items():
        nearer = [5] if each["hops"] == 1 else sources[targets == 5] if each["hops"] else []
        expected = np.unique(kinds[(sources == node) & np.isin(targets, nearer)])
        assert each["relations"] == list(map(str, expected))


def every_op(width):
    def forward(x, classes):
        x, both = nn.linear(x, width), nn.edge_features(relations=True)
        x = nn.tanh(nn.aggregate(x, "mean", edges=nn.linear(both, width), weighted=True))
        x = x + nn.attend(x, 3, dropout=0.2, edges=nn.linear(both, 6), relation=["0", "3"])
        x = nn.relu(nn.aggregate_by_relation(x, 10, weighted=True))
        x = x + nn.aggregate(x, "mean", relation="2") + nn.attend(x, 2, relation="0", weighted=True)
        return nn.linear(x, classes)

    return Written(forward)


def with_hubs(seed, edges):
    """Node 0 gets many edges of one relation, and node 1 sends as many."""
    arrays = random_arrays(seed, 40, edges / 20, weighted=True, relations=4, edge_features=2)
    arrays["edge_index"][1, : edges * 9 // 10], arrays["edge_type"][: edges * 9 // 10] = 0, 0
    arrays["edge_index"][0, edges:] = 1
    return arrays


def assert_exact(job, arrays, gradients, loss):
    weights, random = moved_weights(job), np.random.default_rng(0)

    def reference(at):
        return dense.training_loss(job.network, arrays, at)

    assert loss == pytest.approx(reference(weights), 1e-7)
    size = max(np.abs(each).max() for each in gradients.values())
    for name, gradient in gradients.items():
        direction = random.standard_normal(gradient.shape)
        slope = dense.slope(reference, weights, name, direction, step=1e-9)  # ReLU has kinks
        assert (gradient * direction).sum() == pytest.approx(slope, abs=3e-5 * size), name


@pytest.mark.parametrize(
    ("workers", "scheme"),
    [(1, None), (3, Scheme(1, "cover", 2)), (4, Scheme(2, "rows", 3)), (2, Scheme(1, "zeros"))],
)
@pytest.mark.parametrize("width", [6, 81])
def test_every_layout_agrees_with_the_reference(width, workers, scheme):
    arrays = with_hubs(workers, 200)
    graph = gd.from_arrays(**arrays)
    job = make_job(every_op(width), graph, scheme=scheme)
    loss, gradients = Runner(job, graph, 5, workers).gradients(moved_weights(job))
    assert_exact(job, arrays, gradients, loss)


@pytest.mark.parametrize("seed", range(4))
def test_offloading_and_recomputing_change_nothing(seed, monkeypatch):
    arrays = random_arrays(seed, 200, 1.2, train=0.03, weighted=True, relations=4, edge_features=2)
    graph = gd.from_arrays(**arrays)
    job = make_job(every_op(72), graph, members=1 + seed % 2)
    assert len(job.request.graph.subset_sizes) > 2
    _, expected = Runner(with_request(job, rewrites=Rewrite(0)), graph).gradients(
        moved_weights(job)
    )
    choose_at_random(monkeypatch, seed)
    runner = Runner(with_request(job, sliced=True), graph, 3, 1 + seed // 2)
    assert_close(runner.gradients(moved_weights(job))[1], expected, 1e-9)


@pytest.mark.parametrize("model", ["rgcn", "hgn", "gine", "gat --edge-attention"])
def test_plan_and_check(model, tmp_path):
    np.savez(data := tmp_path / "graph.npz", **ARRAYS)
    given = data, "--hidden", 8, "--model", *model.split()
    for place in (["--workers", 2, "--device", "cpu"], ["--gpu", "h100", "--workers", 2]):
        planned = gnndask("plan", *given, *place, "--json")
        assert planned.returncode == 0, planned.stderr
        assert json.loads(planned.stdout)["epoch_seconds"] > 0
    checked = gnndask("check", *given)
    assert checked.returncode == 0, checked.stdout + checked.stderr
    size = "--nodes=9", "--edges=9", "--features=2", "--classes=2"
    by_size = gnndask("plan", *size, *given[1:])
    assert by_size.returncode == 2 and "Give DATA" in by_size.stderr


def test_a_saved_model_is_of_a_version_that_the_release_knows_to_be_newer(tmp_path):
    gd.train(gd.RGCN([4]), gd.from_arrays(**ARRAYS), epochs=1, out=tmp_path)
    with safe_open(tmp_path / "model.safetensors", "numpy") as file:
        assert json.loads(file.metadata()["gnndask"])["version"] == 3


def test_hubs_that_threads_share():
    arrays = with_hubs(0, 40_000)
    graph = gd.from_arrays(**arrays)
    job = make_job(every_op(3), graph)
    loss, gradients = Runner(job, graph, 2, 1, batch_rows=1024).gradients(moved_weights(job))
    assert_exact(job, arrays, gradients, loss)


@pytest.mark.parametrize(("width", "workers", "edges"), [(6, 2, 100), (36, 1, 1200)])
def test_cuda_agrees_with_the_cpu(width, workers, edges, cuda_device):
    graph = gd.from_arrays(**with_hubs(1, edges))
    job = make_job(every_op(width), graph)
    _, expected = Runner(job, graph).gradients(moved_weights(job))
    on_gpu = replace(job, request=replace(job.request, device="cuda"))
    assert_close(Runner(on_gpu, graph, 3, workers).gradients(moved_weights(job))[1], expected, 1e-4)


def test_many_relations_and_many_rows_of_each():
    arrays = random_arrays(2, nodes=3000, degree=4, train=0.9, relations=200)
    arrays["edge_type"][:9000] = 7
    graph = gd.from_arrays(**arrays)
    job = make_job(gd.RGCN([5], dropout=0), graph)
    loss, gradients = Runner(job, graph, batch_rows=1024).gradients(moved_weights(job))
    assert_exact(job, arrays, gradients, loss)


@pytest.mark.parametrize(
    "model", [gd.GCN(), gd.GraphSAGE(), gd.GIN(), gd.GAT(edge_attention=False)]
)
def test_other_models_see_the_merged_graph(model):
    plain = {
        name: array for name, array in ARRAYS.items() if name not in ("edge_type", "edge_attr")
    }
    found, expected = (gd.train(model, gd.from_arrays(**a), epochs=3) for a in (ARRAYS, plain))
    np.testing.assert_array_equal(losses(found.history), losses(expected.history))


def test_gat_reads_the_edge_features_that_were_asked_for(tmp_path):
    np.savez(tmp_path / "graph.npz", **ARRAYS)
    found, asked = gd.load(tmp_path / "graph.npz"), gd.from_arrays(**ARRAYS)

    def reads(graph, **options):
        run = gd.train(gd.GAT(**options), graph, epochs=0, undirected=True)
        return "convs.0.att_edge" in run.weights

    assert [reads(asked), reads(found), reads(found, edge_attention=True)] == [True, False, True]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (gd.RGCN(), "needs relations, and the graph has none"),
        (gd.GINE(), "needs edge features, and the graph has none"),
        (gd.GAT(edge_attention=True), "needs edge features"),
        (gd.SimpleHGN(), "needs relations or edge features"),
        (gd.GIN(aggregation="max", edge_weights=True), "max cannot use the edges' weights"),
        (Written(lambda x, _: nn.aggregate(x, relation="buys")), "has no relations"),
    ],
)
def test_a_plain_graph_is_refused(model, message):
    with pytest.raises(gd.InputError, match=message):
        gd.train(model, gd.from_arrays(**random_arrays(0)), epochs=1)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda x: nn.aggregate(x, relation="7"), "'7', and there is no such relation"),
        (
            lambda x: nn.aggregate(x, edges=nn.edge_features()),
            "width 3 cannot be added to rows of 6",
        ),
        (lambda x: nn.aggregate(x, "max", edges=nn.edge_features()), "one of sum, mean"),
        (lambda x: nn.attend(x, 2, edges=nn.edge_features()), "3 cannot be shared equally"),
        (lambda x: nn.attend(x, edges=x), "made from nn.edge_features"),
        (lambda x: nn.relu(nn.edge_features()), "only go through linear"),
        (lambda x: nn.dropout(nn.edge_features(), 0.5), "only go through linear"),
        (lambda x: nn.edge_features() + x, "only go through linear"),
        (lambda x: nn.aggregate_by_relation(x, 3, bases=0), "bases is a whole number"),
    ],
)
def test_a_mistake_in_a_model_is_named(layer, message):
    with pytest.raises(gd.InputError, match=message):
        gd.train(Written(lambda x, _: layer(x)), gd.from_arrays(**ARRAYS), epochs=1)
