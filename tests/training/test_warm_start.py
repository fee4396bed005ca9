"""A warm start predicts as the saved model does on the same tables, or says why it cannot."""

from functools import cache

import numpy as np
import pytest

import gnndask as gd
from gnndask import nn
from gnndask.graph.store import write_store
from tests.samples import Written, random_arrays

pd = pytest.importorskip("pandas")
NODES = 120
EDGES = pd.DataFrame(random_arrays(0, NODES)["edge_index"].T, columns=["source", "target"])
MODELS = {
    "gcn": gd.GCN([8]),
    "gcn of one layer": gd.GCN([], input_layer=True),
    "sage": gd.GraphSAGE([8], residual=True, norm="batch"),
    "sage sum": gd.GraphSAGE([8], aggregation="sum", output_layer=True, node_embedding=2),
    "gat": gd.GAT([8], heads=2),
    "gat of one layer": gd.GAT([], heads=2),
    "gin": gd.GIN([8], norm="batch"),
    "gcnii": gd.GCNII([8, 8]),
    "standardised": gd.GraphSAGE([8], input_norm=True),
}


def table(seed, channels=("irc", "pos", "web"), classes="bcd"):
    random = np.random.default_rng(seed)
    columns = {
        "id": range(NODES),
        "amount": random.normal(4 + seed, 2 + seed, NODES),
        "age": np.where(random.random(NODES) < 0.2, np.nan, random.normal(seed, 1, NODES)),
        "joined": pd.Timestamp("2020-01-01")
        + pd.to_timedelta(random.integers(400, size=NODES), "D"),
        "sizes": random.normal(seed, 1, (NODES, 2)).tolist(),
        "channel": random.choice(channels, NODES),
        "label": random.choice(list(classes), NODES),
    }
    return pd.DataFrame(columns)


def graph_of(nodes, **options):
    return gd.from_tables(EDGES, nodes, **{"categorical": "channel"} | options)


def changed(nodes):
    """In the reverse order, with one more column, and one in other letters."""
    nodes = nodes.assign(extra=np.arange(NODES) % 7).rename(columns={"amount": "Amount"})
    return nodes[nodes.columns[::-1]]


def saved_run(model, graph, **options):
    return gd.train(model, graph, **{"epochs": 4, "eval_every": 0, "lr": 0.05} | options)


def assert_predicts_as(saved, started, nodes, edges=EDGES):
    expected = saved.predict(gd.from_tables(edges, nodes, recipe=saved.feature_recipe))
    found = started.predict()
    shared = found.mean[:, [list(found.classes).index(name) for name in expected.classes]]
    if found.task == "classes":
        assert found["prediction"].tolist() == expected["prediction"].tolist()
        shared = shared / shared.sum(axis=1, keepdims=True)
    assert expected.mean.std(axis=0).max() > 0.005
    np.testing.assert_allclose(shared, expected.mean, 1e-4, 1e-4)


@cache
def graphs(standardize):
    old, new = standardize
    nodes = changed(table(1, ("irc", "pos", "web", "atm"), classes="abcd"))
    return graph_of(table(0), standardize=old), graph_of(nodes, standardize=new), nodes


@pytest.mark.parametrize("standardize", [(True, True), (False, True), (True, False)], ids=str)
@pytest.mark.parametrize("name", MODELS)
def test_reordered_added_and_rescaled_columns_and_a_new_class_change_nothing(
    name, standardize, caplog
):
    first, second, nodes = graphs(standardize)
    saved = saved_run(MODELS[name], first)
    started = gd.train(MODELS[name], second, epochs=0, init_from=saved)
    assert "the feature 'extra', 'channel=atm'" in caplog.text and "the class 'a'" in caplog.text
    assert len(caplog.records) == 2
    assert_predicts_as(saved, started, nodes)


def test_a_category_that_is_gone_shifts_no_other(device):
    model, nodes = MODELS["gcn"], table(0, ("pos", "web", "zelle"))
    saved = saved_run(model, graph_of(table(0)), members=2)
    started = gd.train(
        model, graph_of(nodes), epochs=2, lr=0, members=2, init_from=saved, device=device
    )
    assert_predicts_as(saved, started, nodes)


def test_a_rate_of_0_leaves_the_running_statistics_even_if_resumed(tmp_path):
    model, nodes = gd.GraphSAGE([8], norm="batch", input_norm=True), table(1)
    saved, graph = saved_run(model, graph_of(table(0))), graph_of(nodes)
    options = {"lr": 0, "accumulate": 2, "out": tmp_path, "resume": True}
    assert_predicts_as(saved, gd.train(model, graph, epochs=1, init_from=saved, **options), nodes)
    resumed = gd.train(model, graph, epochs=3, **options)
    assert len({line["val"]["loss"] for line in resumed.history}) == 1
    fresh = gd.train(model, graph, epochs=2, lr=0)
    assert len({line["val"]["loss"] for line in fresh.history}) == 2


def test_a_new_category_stands_where_the_rare_ones_did():
    first = graph_of(table(0, ("irc", "irc", "pos", "pos", "web")), max_categories=2)
    nodes, saved = table(1, ("atm", "pos", "web")), saved_run(MODELS["gcn"], first)
    assert_predicts_as(
        saved, gd.train(MODELS["gcn"], graph_of(nodes), epochs=0, init_from=saved), nodes
    )


def test_node_types_and_a_maximum_take_a_new_scaling():
    def typed(seed):
        nodes = table(seed).drop(columns="age").assign(kind=np.tile(["user", "shop"], NODES // 2))
        return nodes.assign(amount=nodes["amount"].where(nodes["kind"] == "user"))

    nodes = changed(typed(1))
    for model, options in (
        (gd.GCN([8]), {"type_column": "kind"}),
        (gd.GCN([8], input_norm=True), {"type_column": "kind"}),
        (gd.GraphSAGE([8], aggregation="min"), {"features": ["sizes", "joined"]}),
    ):
        saved = saved_run(model, graph_of(typed(0), standardize=True, **options))
        graph = graph_of(nodes, standardize=True, **options)
        assert_predicts_as(saved, gd.train(model, graph, epochs=0, init_from=saved), nodes)


@pytest.mark.parametrize("task", ["multi-label", "regression"])
def test_labels_and_targets_go_by_name_and_a_new_one_starts_neutral(task):
    values = np.random.default_rng(5).normal(3, 2, (3, NODES))
    columns = dict(zip("xyz", values if task == "regression" else (values > 3) * 1, strict=True))
    nodes, model = table(0).drop(columns="label").assign(**columns), MODELS["gat"]
    saved = saved_run(model, graph_of(nodes.drop(columns="z"), label=["x", "y"], task=task))
    started = gd.train(model, graph_of(nodes, label=[*"zyx"], task=task), epochs=0, init_from=saved)
    assert_predicts_as(saved, started, nodes)
    neutral = started.weights["targets.mean"][0, 0] if task == "regression" else 1 / (1 + np.exp(4))
    np.testing.assert_allclose(started.predict().mean[:, 0], neutral, 1e-5)


def test_named_arrays_go_by_name_through_a_file(tmp_path):
    arrays, names = random_arrays(0), list("abcdef")
    saved = saved_run(MODELS["gin"], gd.from_arrays(**arrays, feature_names=names), out=tmp_path)
    other = gd.from_arrays(**arrays | {"x": arrays["x"][:, ::-1]}, feature_names=names[::-1])
    started = gd.train(MODELS["gin"], other, epochs=0, init_from=tmp_path)
    np.testing.assert_allclose(started.predict().mean, saved.predict().mean, atol=1e-5)


def test_what_is_new_is_learned():
    first, _, nodes = graphs((True, True))
    nodes = nodes.assign(label=np.where(nodes["extra"] > 3, "a", "b"))
    model = gd.GraphSAGE([16], dropout=0)
    run = gd.train(
        model,
        graph_of(nodes, standardize=True),
        init_from=saved_run(model, first),
        lr=0.03,
        epochs=80,
    )
    assert run.summary["val"]["accuracy"] > 0.85


@pytest.mark.parametrize("stored", [False, True])
def test_a_recentred_run_resumes_and_predicts_from_its_folder(stored, tmp_path, caplog):
    first, graph, nodes = graphs((True, False))
    model, data = MODELS["gcn"], tmp_path / "data"
    if stored:
        write_store(graph, data)
    else:
        data.mkdir()
        nodes.to_parquet(data / "nodes.parquet")
        EDGES.to_parquet(data / "edges.parquet")
    options = {"init_from": saved_run(model, first), "undirected": True}
    expected = gd.train(model, data, epochs=4, **options)
    assert expected.feature_recipe["shifts"]
    gd.train(model, data, epochs=2, out=tmp_path / "run", **options)
    caplog.clear()
    gd.train(model, data, epochs=4, out=tmp_path / "run", resume=True, undirected=True)
    assert not caplog.text
    for given in (None, data):
        found = gd.load_run(tmp_path / "run").predict(given)
        np.testing.assert_array_equal(found.mean, expected.predict().mean)


def test_a_loop_of_ones_own_and_the_check_take_a_run():
    first, second, nodes = graphs((True, True))
    saved = saved_run(MODELS["gcn"], first)
    with gd.steps(MODELS["gcn"], second, init_from=saved) as steps:
        assert_predicts_as(saved, steps.to_run(), nodes)
    assert gd.check(MODELS["gcn"], second, init_from=saved)


def edge_table(seed, kinds):
    random = np.random.default_rng(seed)
    amounts, ways = random.normal(seed, 1 + seed, len(EDGES)), random.choice([*"xy"], len(EDGES))
    return EDGES.assign(kind=random.choice(kinds, len(EDGES)), paid=amounts, way=ways)


@pytest.mark.parametrize(
    "model",
    [
        gd.RGCN([8]),
        gd.RGCN([], bases=3),
        gd.GINE([8], output_layer=True),
        gd.GAT([8], heads=2),
        gd.SimpleHGN([8], heads=2),
    ],
    ids=["rgcn", "bases", "gine", "gat", "hgn"],
)
def test_relations_and_edge_features_go_by_name_too(model, caplog):
    options = {"edge_type_column": "kind", "standardize": True, "categorical": "channel"}
    nodes = changed(table(1, classes="abcd").drop(columns="age"))
    edges = edge_table(1, ["follows", "pays"]).assign(fee=np.arange(len(EDGES)) % 3)
    first = edge_table(0, ["blocks", "follows", "pays"]), table(0).drop(columns="age")
    saved = saved_run(model, gd.from_tables(*first, edge_features=["paid", "way"], **options))
    graph = gd.from_tables(edges, nodes, edge_features=["way", "fee", "paid"], **options)
    started = gd.train(model, graph, epochs=0, init_from=saved)
    assert "start anew" not in caplog.text and "no weight can" not in caplog.text
    assert_predicts_as(saved, started, nodes, edges)


def test_a_model_of_links_scores_pairs_as_before():
    options = {"task": "links", "standardize": True, "categorical": "channel"}
    first, nodes = table(0).drop(columns="label"), changed(table(1).drop(columns="label"))
    saved = saved_run(MODELS["gcn"], gd.from_tables(EDGES, first, **options))
    graph = gd.from_tables(EDGES, nodes, **options)
    started, pairs = gd.train(MODELS["gcn"], graph, epochs=0, init_from=saved), EDGES[:20]
    as_saved = gd.from_tables(EDGES, nodes, task="links", recipe=saved.feature_recipe)
    expected = saved.predict(as_saved, pairs=pairs)["score"]
    np.testing.assert_allclose(started.predict(pairs=pairs)["score"], expected, 1e-4, 1e-4)


def test_tables_of_several_types_go_by_name_in_any_order():
    def shop(seed, order, **options):
        users, items = table(seed), table(seed + 1)[["id", "amount"]]
        nodes = dict([("user", users[users.columns[::order]]), ("item", items)][::order])
        return gd.from_tables({("item", "suits", "user"): EDGES}, nodes, **options)

    options = {"label": "user.label", "categorical": "user.channel", "standardize": True}
    saved = saved_run(gd.RGCN([8]), shop(0, 1, **options))
    found = gd.train(gd.RGCN([8]), shop(1, -1, **options), epochs=0, init_from=saved).predict()
    expected = saved.predict(shop(1, -1, recipe=saved.feature_recipe))
    found, expected = (each.mean[each["type"] == "user"] for each in (found, expected))
    np.testing.assert_allclose(found, expected, 1e-4, 1e-4)


BENT = Written(lambda x, classes: nn.linear(nn.sigmoid(x), classes))


@pytest.mark.parametrize(
    ("model", "reading", "change", "options", "message"),
    [
        (None, {}, lambda t: t.drop(columns="amount"), {}, "used the feature 'amount', which"),
        (None, {}, lambda t: t.replace({"d": "c"}), {}, "lacks the class 'd'"),
        (None, {}, lambda t: t.assign(amount=1000 * t["amount"]), {}, "'amount' has drifted far"),
        (None, {"quantile": "age"}, None, {}, "'age' has other quantiles"),
        (
            None,
            {"max_categories": 1},
            lambda t: t.replace({"irc": "atm", "pos": "atm"}),
            {},
            "rare",
        ),
        (None, {}, None, {"normalize_features": True}, "no weight can make up for that"),
        (None, {}, None, {"memory_budget": "4GB"}, "centres 'amount'"),
        (BENT, {}, None, {}, "no weight can make up for exactly"),
        (gd.GraphSAGE([8], aggregation="max"), {}, None, {}, "no weight can make up for exactly"),
        (gd.GIN([8], norm="layer"), {}, lambda t: table(0, classes="abcd"), {}, "as wide as the"),
    ],
)
def test_what_cannot_be_exact_is_warned_of(
    model, reading, change, options, message, tmp_path, caplog
):
    model, nodes = model or MODELS["gcn"], change(table(1)) if change else table(1)
    saved = saved_run(model, graph_of(table(0), standardize=True, **reading), epochs=0)
    store = write_store(graph_of(nodes, standardize=True, **reading), tmp_path)
    gd.train(model, store, epochs=0, init_from=saved, **options)
    assert message in caplog.text
