"""The commands on a table for each type and relation."""

import json

import numpy as np
import pytest

import gnndask as gd
from tests.cli.commands import gnndask
from tests.shop_tables import FOLLOWS, OPTIONS, pd, saved, shop_tables

FLAGS = ["--label", "user.fraud", "--edge-features", "amount,channel", "--edge-features", "trust"]


def test_prepare_and_info(tmp_path):
    (folder := tmp_path / "day=1").mkdir()
    tables, store = saved(folder, *shop_tables()), tmp_path / "store"
    done = gnndask("prepare", *tables, *FLAGS, "--reverse-relations", "--out", store)
    assert "item:rev_buys:user: edges 150" in done.stdout, done.stderr
    found = json.loads(gnndask("info", store, "--json", "--verify").stdout)
    assert found["relations"][1] == {"name": "user:follows:user", "edges": 60}
    expected = gd.from_tables(*shop_tables(), **OPTIONS, reverse_relations=True)
    assert (found["edge_features"], found["fingerprint"]) == (4, expected.fingerprint)


def test_any_graph_can_be_given_reverse_relations(tmp_path):
    gnndask("prepare", "demo", "--reverse-relations", "--out", tmp_path)
    assert gd.load(tmp_path).relations == ("edges", "rev_edges")


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--nodes", "shops.csv"], "each table needs a name, as in --nodes user=FILE"),
        (["--nodes", "user=more.csv"], "names 'user' twice"),
        (["--nodes", "shop=none.csv"], "none.csv does not exist"),
    ],
)
def test_mistakes_in_naming_the_tables(more, message, tmp_path):
    done = gnndask("prepare", *saved(tmp_path, *shop_tables()), *more, "--out", tmp_path / "store")
    assert done.returncode == 2 and message in done.stderr


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with a run, and the flags that name its tables."""
    folder = tmp_path_factory.mktemp("shop")
    tables, more = saved(folder, *shop_tables()), ["--reverse-relations", "--standardize"]
    gnndask("prepare", *tables, *FLAGS, *more, "--out", folder / "store")
    done = gnndask(
        "train", folder / "store", "--model", "hgn", "--epochs", 2, "--out", folder / "run"
    )
    assert done.returncode == 0, done.stderr
    return folder / "run", tables


def predicted(run, out, *flags):
    done = gnndask("predict", run, "--out", out, *flags)
    assert done.returncode == 0, done.stderr
    return pd.read_parquet(out) if "--parts" in flags else pd.read_csv(out)


def test_predictions_name_each_nodes_type(trained, tmp_path):
    run, tables = trained
    whole = predicted(run, out := tmp_path / "p.csv", "--embeddings", tmp_path / "e.csv")
    assert list(whole.columns[:3]) == ["id", "type", "prediction"]
    assert list(whole.type + whole.id.astype(str))[39:41] == ["user39", "item3"]
    assert pd.read_csv(tmp_path / "e.csv").iloc[:, :2].equals(whole.iloc[:, :2])
    assert predicted(run, out, *tables).equals(whole)
    parts = predicted(run, tmp_path / "parts", "--parts").set_index("row").sort_index()
    assert list(parts.type) == list(whole.type) and np.allclose(parts.p_1, whole.p_1)

    whole.iloc[[44, 7, 30], :2].to_csv(tmp_path / "ids.csv", index=False)
    for flags in (
        ["--ids", tmp_path / "ids.csv"],
        ["--node", "item:7", "--node", "user:7", "--node", "30"],
    ):
        some = predicted(run, out, *flags)
        assert list(some.type) == ["item", "user", "user"]
        assert np.allclose(some.p_1, whole.p_1[[44, 7, 30]], atol=1e-6)
    scores = json.loads(gnndask("evaluate", run, *tables, "--json").stdout)
    assert scores["test"]["accuracy"] == gd.load_run(run).summary["test"]["accuracy"]


def test_an_absent_relation_is_fine_and_a_new_one_is_named(trained, tmp_path):
    edges, nodes = shop_tables(seed=1)
    tables = saved(tmp_path, {FOLLOWS: edges[FOLLOWS]}, {"user": nodes["user"]})
    assert set(predicted(trained[0], tmp_path / "p.csv", *tables).type) == {"user"}
    tables[1] = tables[1].replace("follows=", "x=").replace(":follows:", ":sues:")
    done = gnndask("predict", trained[0], *tables, "--out", tmp_path / "p.csv")
    assert done.returncode == 2 and "not trained on: 'user:sues:user'" in done.stderr


def test_explain_takes_and_gives_types(trained):
    run = gd.load_run(trained[0])
    found = run.explain(("item", 7), top=52)
    assert (found["node"], found["type"]) == ("7", "item")
    assert {"user", "item"} == {each["type"] for each in found["neighbours"]}
    assert "Node user:7: " in gnndask("explain", trained[0], "--node", "user:7").stdout
    for node, message in {7: "Write 'user:7' or 'item:7'", "item:30": "ids are 'user:0'"}.items():
        with pytest.raises(gd.InputError, match=message):
            run.explain(node)
