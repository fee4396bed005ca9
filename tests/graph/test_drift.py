"""The warning of features that lie far from where they did in training."""

import numpy as np
import pytest

import gnndask as gd

pd = pytest.importorskip("pandas")


def table(seed, nodes):
    random = np.random.default_rng(seed)
    days = pd.to_timedelta(365 * seed + random.integers(300, size=nodes), "D")
    columns = {
        "normal": random.normal(5, 2, nodes),
        "skewed": random.lognormal(0, 2, nodes),
        "tailed": random.standard_cauchy(nodes),
        "sparse": random.exponential(size=nodes) * (random.random(nodes) < 0.2),
        "count": random.poisson(2, nodes),
        "far": 1.7e9 + 50 * random.random(nodes),
        "flag": random.random(nodes) < 0.5,
        "rare": random.random(nodes) < 0.002,
        "gapped": np.where(random.random(nodes) < 0.3, np.nan, random.random(nodes)),
        "day": pd.Timestamp("2020-01-01") + days,
        "shop": random.choice(["a", "b", f"new {seed}"], nodes),
        "label": np.arange(nodes) % 2,
    }
    return pd.DataFrame(columns).rename_axis("id").reset_index()


def graph_of(nodes, **options):
    return gd.from_tables(pd.DataFrame({"source": [0], "target": [1]}), nodes, **options)


def warnings_of(run, nodes, caplog):
    graph = graph_of(nodes, recipe=run.feature_recipe)
    caplog.clear()
    run.predict(graph)
    return caplog.text


@pytest.fixture(
    scope="module", params=[{}, {"standardize": True}, {"quantile": ["skewed"]}], ids=str
)
def run(request, tmp_path_factory):
    graph, out = (
        graph_of(table(0, 2000), categorical="shop", **request.param),
        tmp_path_factory.mktemp("r"),
    )
    return gd.load_run(gd.train(gd.GCN([4]), graph, epochs=0, out=out).path)


@pytest.mark.parametrize("nodes", [6, 25, 150, 12000])
def test_fresh_data_raise_no_alarm(nodes, run, caplog):
    assert not warnings_of(run, table(nodes % 7 + 1, nodes), caplog)


@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("skewed", lambda x: 1000 * x),
        ("tailed", lambda x: 1000 * x),
        ("sparse", lambda x: 1000 * x),
        ("count", lambda x: x / 1000),
        ("normal", lambda x: x + 10),
        ("far", lambda x: x + 1000),
        ("gapped", lambda x: x * np.nan),
    ],
)
def test_a_column_that_has_moved_is_named_alone(column, change, run, caplog):
    nodes = table(1, 500)
    said = warnings_of(run, nodes.assign(**{column: change(nodes[column])}), caplog)
    assert f"The feature {column!r} has drifted far" in said and said.count("drifted") == 1


def test_the_values_are_given_in_the_columns_units(run, caplog):
    nodes = table(1, 500)
    said = warnings_of(run, nodes.assign(count=1000 * nodes["count"]), caplog)
    assert "it is 0 to 6000 (median 2000), and in training was 0 to 7 (median 2)." in said


def test_a_feature_is_compared_among_the_types_that_have_it(caplog):
    def typed(users, scale=1):
        random, types = np.random.default_rng(users), ["user"] * users + ["item"] * (600 - users)
        x = {
            "user": scale * random.normal(50, 1, (users, 1)),
            "item": random.random((600 - users, 2)),
        }
        names = {"user": ["age"], "item": ["size", "price"]}
        return gd.from_arrays(
            [[0], [1]], x, np.arange(600) % 2, node_type=types, feature_names=names
        )

    run = gd.train(gd.GCN([4]), typed(500), epochs=0)
    run.predict(typed(30))
    assert "drifted" not in caplog.text
    run.predict(typed(30, scale=12))
    assert "'user[age]' has drifted far" in caplog.text
