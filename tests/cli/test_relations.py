"""The commands on a table for each type and relation."""

import json

import pytest

import gnndask as gd
from tests.cli.commands import gnndask
from tests.shop_tables import OPTIONS, saved, shop_tables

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
