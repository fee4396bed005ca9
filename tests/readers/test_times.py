"""A split by time holds earlier graphs that no later row can change."""

import json
import shutil
from datetime import date

import numpy as np
import pytest

import gnndask as gd
from gnndask.errors import InputError
from gnndask.graph.graph import NO_LABEL, NO_SPLIT, TEST, TRAIN, VAL
from tests.cli.commands import gnndask
from tests.timed_tables import (
    SPLIT,
    TEST_FROM,
    VAL_FROM,
    timed_graph,
    timed_tables,
    with_another_future,
)

pd = pytest.importorskip("pandas")
EDGES, NODES = timed_tables()


def by_id(graph, values):
    return dict(zip(np.asarray(graph.ids)[graph.input_rows], values.tolist(), strict=True))


def edge_weights(graph):
    ids, edges = np.asarray(graph.ids)[graph.input_rows], graph.incoming
    pairs = zip(ids[edges.neighbours], np.repeat(ids, np.diff(edges.offsets)), strict=True)
    return dict(zip(pairs, edges.weights if graph.weighted else [1] * graph.edges, strict=True))


def fingerprints(graph):
    return [each.fingerprint for each in (*graph.earlier, graph)]


def test_the_earlier_graphs_hold_the_earlier_rows():
    edges = EDGES.assign(day=EDGES.day - 20, weight=np.arange(len(EDGES)) % 3 + 1.0)
    graph, day = timed_graph(edges, NODES), NODES.set_index("id").day
    for each, end in zip((*graph.earlier, graph), (VAL_FROM, TEST_FROM, np.inf), strict=True):
        latest = np.max([edges.day, day[edges.source], day[edges.target]], axis=0)
        seen = edges[(latest < end) & (edges.source != edges.target)]
        assert edge_weights(each) == seen.groupby(["source", "target"]).weight.sum().to_dict()
        periods = (day >= VAL_FROM).astype(int) + (day >= TEST_FROM)
        assert by_id(each, each.splits[:, 0]) == periods[day < end].to_dict()


def test_features_are_fitted_on_the_training_period():
    graph, early = timed_graph(EDGES, NODES), NODES[NODES.day < VAL_FROM]
    age = NODES.age.fillna(early.age.median())
    wanted = (age - age[early.index].mean()) / age[early.index].std(ddof=0)
    found = by_id(graph, graph.features[:, graph.feature_names.index("age")])
    np.testing.assert_allclose([found[name] for name in NODES.id], wanted, atol=1e-6)
    assert "day" not in graph.feature_names
    assert "day" in timed_graph(EDGES, NODES, features=["day", "age"]).feature_names


def regression(nodes):
    far = np.where(nodes.id.str.startswith("new"), 0, 1.7e9) + nodes.signal.fillna(0)
    return nodes.assign(label=far, stamp=far + 0.5).drop(columns="signal")


VARIANTS = {
    "tables": (lambda e, n: (e, n), {}),
    "undirected": (lambda e, n: (e, n), {"undirected": True, "undirected_weights": "sum"}),
    "on disk": (lambda e, n: (e, n), {"memory_budget": "1GB"}),
    "degrees": (lambda e, n: (e, n), {"features": [], "categorical": [], "quantile": []}),
    "few categories": (lambda e, n: (e, n), {"max_categories": 2}),
    "shifts": (lambda e, n: (e, regression(n)), {"standardize": False}),
    "lists": (lambda e, n: (e, n.assign(label=n.label + ";" + n.channel)), {"task": "multi-label"}),
    "types": (lambda e, n: (e, n.assign(kind=n.channel == "web")), {"type_column": "kind"}),
    "edges alone": (lambda e, n: (e, n.drop(columns="day")), {}),
    "gephi": (lambda e, n: (e.assign(Type=np.where(e.weight == 1, "Undirected", "")), n), {}),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_no_later_row_changes_an_earlier_graph(variant):
    change, options = VARIANTS[variant]
    edges, nodes = EDGES, NODES
    if variant == "edges alone":  # where a node's first edge is later than its row says
        nodes = nodes.assign(day=nodes.id.map(first_edges(edges)))
    first = timed_graph(*change(edges, nodes), **options)
    for same, start in enumerate((VAL_FROM, TEST_FROM), 1):
        other = timed_graph(*change(*with_another_future(edges, nodes, start)), **options)
        equal = np.equal(fingerprints(other), fingerprints(first)).tolist()
        assert equal == [True] * same + [False] * (3 - same)
        assert other.feature_recipe == first.feature_recipe
        assert (other.class_names, other.target_shifts) == (first.class_names, first.target_shifts)
    assert bool(first.target_shifts) == ("shifts" in first.feature_recipe) == (variant == "shifts")


def first_edges(edges):
    return edges.melt("day", ["source", "target"]).groupby("value").day.min()


@pytest.mark.parametrize("options", [{}, {"memory_budget": "1GB"}])
def test_a_node_with_no_time_appears_with_its_first_edge(options):
    nodes = pd.DataFrame(
        [("ann", "user", 10), ("bob", "user", 60), ("pen", "item", None), ("ink", "item", None),
         ("cup", "item", None), ("hat", "item", None)],
        columns=["id", "kind", "day"],
    ).assign(label=[0, 1, 1, 0, 1, 0])  # fmt: skip
    edges = pd.DataFrame(
        [("ann", "pen", 90), ("pen", "ann", 20), ("bob", "ink", 20), ("ann", "cup", 75)],
        columns=["source", "target", "day"],
    )
    graph = gd.from_tables(edges, nodes, type_column="kind", **SPLIT, **options)
    assert by_id(graph, graph.splits[:, 0]) == {
        "ann": TRAIN, "bob": VAL, "pen": TRAIN, "ink": VAL, "cup": TEST, "hat": NO_SPLIT
    }  # fmt: skip
    assert [(each.nodes, each.edges) for each in graph.earlier] == [(2, 1), (4, 2)]


def test_an_edge_with_no_time_is_as_old_as_its_later_end():
    day = NODES.set_index("id").day
    edges = EDGES.assign(day=np.maximum(day[EDGES.source].to_numpy(), day[EDGES.target].to_numpy()))
    bare = timed_graph(edges.drop(columns="day"), NODES)
    assert fingerprints(bare) == fingerprints(timed_graph(edges, NODES))


def test_a_class_that_training_lacks_is_left_out_with_a_note():
    edges, nodes = with_another_future(EDGES, NODES, VAL_FROM)
    graph = timed_graph(edges, nodes)
    named = np.array([*graph.class_names, "abuse"])[graph.labels]
    assert by_id(graph, named) == nodes.set_index("id").label.to_dict()
    assert set(graph.splits[graph.labels == NO_LABEL, 0]) == {NO_SPLIT}
    assert any("'abuse'" in note and "Left 40 such labels" in note for note in graph.notes)
    assert any("'zelle'" in note for note in graph.notes)


@pytest.mark.parametrize("first", ["1,5;0,5", "1,5;2", "1,500;0,5"])
def test_later_targets_have_the_decimal_comma_of_the_training_period(first, tmp_path):
    rows = ["id;day;price;size", f"0;1;{first}", "1;2;3;4", "2;60;1,250;3", "3;80;2,125;1"]
    (tmp_path / "nodes.csv").write_text("\n".join(rows))
    edges, when = pd.DataFrame({"source": [0], "target": [1]}), {"val_from": 50, "test_from": 75}
    graph = gd.from_tables(
        edges, tmp_path / "nodes.csv", label="price", task="regression", time="day", **when
    )
    assert graph.targets[np.argsort(graph.input_rows), 0].tolist() == [1.5, 3, 1.25, 2.125]


def as_dates(days):
    return pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(days, "D")


DATES = {
    "typed": as_dates,
    "in a zone": lambda days: as_dates(days).dt.tz_convert("Asia/Tokyo"),
    "days": lambda days: as_dates(days).dt.date,
    "text": lambda days: as_dates(days).dt.strftime("%Y/%m/%d"),
    "offsets": lambda days: as_dates(days).dt.tz_convert("America/Lima").astype(str),
}


@pytest.mark.parametrize("form", DATES)
def test_dates_in_any_form_and_under_two_names(form):
    edges = EDGES.assign(sent=DATES[form](EDGES.day)).drop(columns="day")
    nodes = NODES.assign(joined=DATES[form](NODES.day)).drop(columns="day")
    times = {"val_from": date(2024, 2, 20), "test_from": "2024-03-16T01:00+01:00"}
    graph = timed_graph(edges, nodes, time="Joined,sent", **times)
    assert fingerprints(graph) == fingerprints(timed_graph(EDGES, NODES))


def test_a_time_in_float32_is_not_before_itself():
    edges, nodes = (each.assign(day=(each.day / 100).astype("float32")) for each in (EDGES, NODES))
    graph = timed_graph(edges, nodes, val_from=0.7, test_from=0.9)
    assert graph.for_training.nodes == (NODES.day < 70).sum() < (NODES.day <= 70).sum()


def spoiled(table, cell):
    return table.assign(day=table.day.astype(str).mask(table.index == 4, cell))


@pytest.mark.parametrize(
    ("edges", "nodes", "options", "message"),
    [
        (EDGES, NODES, {"test_from": None}, "also needs --test-from"),
        (EDGES, NODES, {"time": None}, "also needs --time"),
        (EDGES, NODES, {"time": "day,dya"}, "No table has a column 'dya'"),
        (EDGES, NODES, {"val_from": 80}, "--val-from 80 is later than --test-from 75"),
        (EDGES, NODES, {"val_from": "01/02/2024"}, "--val-from is a number, or a date"),
        (EDGES, NODES, {"val_from": "2024-01-02"}, "two dates or two numbers"),
        (EDGES, NODES, {"val_from": "2024-1-2", "test_from": "2024-02-01"}, "not a date like"),
        (EDGES, NODES, {"val_from": -1}, "has no node before -1"),
        (EDGES, NODES, {"split_column": "channel"}, "each give the split"),
        (spoiled(EDGES, ""), NODES, {}, "data row 5: the time column 'day' is empty"),
        (spoiled(EDGES, "soon"), NODES, {"memory_budget": "1GB"}, "row 5: .* holds 'soon'"),
        (EDGES, spoiled(NODES, "NaN"), {}, r"\(node 'n4'\): the time column 'day' is empty"),
        (EDGES, NODES.assign(kind=NODES.day > 90), {"type_column": "kind"}, "of the type 'true'"),
        (EDGES, NODES.assign(label=NODES.label.where(NODES.day > 60)), {}, "no labelled node"),
    ],
)
def test_refusals(edges, nodes, options, message):
    with pytest.raises(InputError, match=message):
        timed_graph(edges, nodes, **options)


def test_a_store_keeps_its_earlier_graphs(tmp_path):
    EDGES.to_csv(tmp_path / "edges.csv", index=False)
    NODES.assign(split="train").to_csv(tmp_path / "nodes.csv", index=False)
    flags = ["--time", "day", "--val-from", "50", "--test-from", "75"]
    assert gnndask("prepare", tmp_path, *flags, "--out", tmp_path / "s").returncode == 0
    graph, wanted = gd.load(tmp_path / "s"), gd.from_tables(EDGES, NODES, **SPLIT)
    assert fingerprints(graph) == fingerprints(wanted)
    assert fingerprints(gd.load(f"file://{tmp_path}/s")) == fingerprints(wanted)
    assert any("by time, and not by 'split'" in note for note in graph.notes)
    shown = json.loads(gnndask("info", tmp_path / "s", "--json").stdout)["time"]
    assert shown["val"].items() >= {"before": "75", "nodes": (NODES.day < 75).sum()}.items()

    shutil.rmtree(tmp_path / "s" / "train")
    shutil.copytree(tmp_path / "s" / "val", tmp_path / "s" / "train")
    with pytest.raises(InputError, match="train or val folder is another store's"):
        gd.load(tmp_path / "s")


def test_a_store_made_undirected_is_as_if_prepared_so(tmp_path):
    """Here the whole graph is symmetric already, and the earlier ones are not."""
    reverse = EDGES.rename(columns={"source": "target", "target": "source"}).assign(day=200)
    tables = pd.concat([EDGES, reverse]), regression(NODES).assign(label=1.7e9 + NODES.day**3 + 0.5)
    assert timed_graph(*tables, standardize=False, out=tmp_path / "s").symmetric
    wanted = timed_graph(*tables, standardize=False, undirected=True)
    assert fingerprints(gd.load(tmp_path / "s", undirected=True)) == fingerprints(wanted)
