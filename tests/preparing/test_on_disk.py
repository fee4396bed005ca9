"""Preparing on disk, alone or on workers, gives the graph that preparing in memory does."""

import shutil
from itertools import pairwise
from pathlib import Path

import duckdb
import numpy as np
import pytest
from distributed import Client

import gnndask as gd
from gnndask.errors import InputError
from gnndask.graph import rows
from gnndask.graph.spill import Spill
from gnndask.preparing import shuffle
from tests.cli.commands import gnndask
from tests.graph.content import EXAMPLE, assert_sound, content, edges_of, random_arrays
from tests.readers import writers
from tests.shop_tables import BUYS, OPTIONS, shop_tables

NODES = 300


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(shuffle, "MOST_EDGES", 1500)
    monkeypatch.setattr(rows, "BLOCK_VALUES", 700)


@pytest.fixture(scope="module")
def client():
    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    options = {"n_workers": 2, "threads_per_worker": 1, "processes": False}
    with Client(**options, **loopback, set_as_default=False) as client:
        yield client


def write_tables(folder, weights=None, mirrored=False, parts=1):
    """With repeats, self loops, edges in both directions, a hub and nodes without edges."""
    random = np.random.default_rng(0)
    ends = random.integers(NODES - 20, size=(2, 1500))
    ends[1, :200], ends[:, 200:400], ends[1, 400:420] = 7, ends[::-1, 500:700], ends[0, 400:420]
    edges = {"u": ends[0], "v": ends[1], "w": random.choice(weights or [1], 1500)}
    if mirrored:
        edges = {a: np.append(edges[a], edges[b]) for a, b in ("uv", "vu", "ww")}
    database = duckdb.connect()
    database.execute(f"""COPY (SELECT 'n' || n AS id, 1.7e9 + n * n % 97 AS time,
        nullif(n % 5, 0) AS age, [n % 3, n / 2] AS pair, n % 4 AS label FROM range({NODES}) t(n))
        TO '{folder}/nodes.parquet'""")
    (folder / "edges").mkdir()
    for part, (start, stop) in enumerate(pairwise(np.linspace(0, len(edges["u"]), parts + 1))):
        database.register("e", {name: a[int(start) : int(stop)] for name, a in edges.items()})
        database.execute(f"""COPY (SELECT 'n' || u AS source, 'n' || v AS target
            {", w AS weight" * bool(weights)} FROM e) TO '{folder}/edges/{part}.parquet'""")
    return edges, (folder / "edges", folder / "nodes.parquet")


def assert_same(found, expected):
    assert_sound(found)
    assert (found.fingerprint, found.symmetric) == (expected.fingerprint, expected.symmetric)
    assert (content(found), found.notes) == (content(expected), expected.notes)


@pytest.mark.parametrize(
    ("weights", "mirrored", "both_ways"),
    [
        (None, False, None),
        (None, True, None),
        (None, False, "max"),
        (None, False, "sum"),
        ([0, 0.5, 3], False, None),
        ([0, 0.5, 3], True, None),
        ([0, 0.5, 3], False, "max"),
        ([0, 0.5, 3], False, "sum"),
    ],
)
def test_a_budget_changes_no_graph(weights, mirrored, both_ways, tmp_path):
    edges, tables = write_tables(tmp_path, weights, mirrored, parts=2)
    options = {"undirected": True, "undirected_weights": both_ways} if both_ways else {}
    graph = gd.from_tables(*tables, **options, memory_budget="1GB")
    assert_same(graph, gd.from_tables(*tables, **options))

    dense, present = np.zeros((2, NODES, NODES))
    np.add.at(dense, (edges["u"], edges["v"]), edges["w"])
    present[edges["u"], edges["v"]] = 1
    dense = dense if weights else present
    if both_ways:
        joined = np.maximum(dense, dense.T) if both_ways == "max" else dense + dense.T
        dense, present = np.where(np.eye(NODES), dense, joined), present + present.T
    assert edges_of(graph) == {(u, v): dense[u, v] for u, v in np.argwhere(present).tolist()}


@pytest.mark.parametrize("parts", [1, 9])
def test_workers_share_the_parts_or_the_rows_of_one(parts, client, tmp_path):
    _, tables = write_tables(tmp_path, [1, 2], parts=parts)
    graph = gd.from_tables(*tables, client=client, out=tmp_path / "store")
    assert_same(graph, gd.from_tables(*tables))
    assert graph.location and not list(tmp_path.glob(".*"))


def test_dasks_frames_are_never_collected(client, tmp_path, monkeypatch):
    pandas, frames = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
    edges, nodes = (pandas.read_csv(EXAMPLE / f"{name}.csv") for name in ("edges", "nodes"))
    expected = content(gd.from_tables(edges, nodes))
    lazy_edges, lazy_nodes = (frames.from_pandas(each, npartitions=11) for each in (edges, nodes))
    monkeypatch.setattr(frames.DataFrame, "compute", None)
    indexed = frames.from_pandas(nodes.set_index("id"), npartitions=3)
    assert content(gd.from_tables(lazy_edges, indexed, client=client)) == expected
    assert content(gd.from_tables(edges, lazy_nodes, client=client)) == expected
    with pytest.raises(InputError, match=r"partition 0, data row \d+: the \w+ 'm001' is not an id"):
        gd.from_tables(lazy_edges, lazy_nodes[lazy_nodes.id != "m001"])


def test_the_command_sorts_arrays_and_text_on_its_own_workers(tmp_path):
    arrays = random_arrays(0, nodes=200, edges=3000) | {"edge_weight": np.arange(3000.0)}
    for data, place in (
        (writers.array_folder(tmp_path, arrays), ["--memory-budget", "1GB"]),
        (EXAMPLE, ["--workers", 2, "--scratch", tmp_path / "scratch"]),
    ):
        done = gnndask("prepare", data, *place, "--out", store := tmp_path / place[0].strip("-"))
        assert not done.returncode and "Sorting the edges" in done.stderr, done.stderr
        assert_same(gd.load(store), gd.load(data))
    assert not list((tmp_path / "scratch").iterdir())


def test_a_graph_with_no_edges(read, tmp_path):
    tables = "id\na\nb\n", "source,target\n"
    assert_same(read(*tables, memory_budget="1GB"), read(*tables))
    np.save(tmp_path / "edge_index", np.empty((2, 0), int))
    done = gnndask("prepare", tmp_path, "--memory-budget", "1GB", "--out", tmp_path / "store")
    assert "0" in done.stdout and not done.returncode, done.stderr


def test_a_tight_budget_samples_fewer_neighbours_for_the_same_graph(tmp_path, monkeypatch):
    _, tables = write_tables(tmp_path)
    monkeypatch.setattr("gnndask.preparing.edges_on_disk.LEAST_SAMPLED", 1200)
    monkeypatch.setattr(Spill, "spare", lambda *_: 0)
    graph = gd.from_tables(*tables, memory_budget="1GB")
    assert "by 4 neighbours" in " ".join(graph.notes)
    assert content(graph) == content(gd.from_tables(*tables))


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ("u,v\na,b\nb,x\n", r"edges.csv, data row 2: the target 'x'"),
        ("u,v,weight\na,b,1\nb,a,-2\n", "data row 2: .* negative"),
        ("u,v,weight\na,b,3e38\na,b,3e38\n", "past float32"),
        ("u,v\n" + "a,b\n" * 300 + "a,b,c,d,e\n", "too many cells"),
    ],
    ids=range(4),
)
def test_a_refusal_leaves_nothing_behind(edges, message, client, read, tmp_path):
    with pytest.raises(InputError, match=message):
        read("id\na\nb\n", edges, client=client, out=tmp_path / "store")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["edges.csv", "nodes.csv"]


def test_disk_space_is_checked_before_it_is_used(tmp_path, monkeypatch):
    _, tables = write_tables(tmp_path)
    usage = shutil.disk_usage(tmp_path)._replace(free=20_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InputError, match=r"Sorting .* needs about 41 KiB .* --scratch"):
        gd.from_tables(*tables, memory_budget="1GB")
    with pytest.raises(InputError, match=r"Writing .* needs about"):
        gd.from_tables(*tables, out=tmp_path / "store")
    assert not list(tmp_path.glob("*store*"))


def test_a_worker_that_cannot_see_the_scratch_folder_is_named(client, read, monkeypatch):
    is_dir = Path.is_dir
    monkeypatch.setattr(Path, "is_dir", lambda path: "partial" not in path.name and is_dir(path))
    with pytest.raises(InputError, match=r"worker at .* cannot see .* --scratch"):
        read("id\na\nb\n", client=client)


def test_a_scratch_folder_that_cannot_be_made_is_named(read, tmp_path):
    with pytest.raises(InputError, match=r"Cannot write in .*edges\.csv.*--scratch"):
        read("id\na\nb\n", scratch=tmp_path / "edges.csv" / "below")


@pytest.mark.parametrize("on_workers", [False, True])
@pytest.mark.parametrize("option", ["reverse_relations", "undirected"])
def test_relations_and_edge_features_are_the_same_on_disk(option, on_workers, client, tmp_path):
    edges, nodes = shop_tables(orders=900)
    (tmp_path / "orders").mkdir()
    for part in range(3):
        edges[BUYS][300 * part :][:300].to_parquet(tmp_path / f"orders/{part}.parquet")
    place = {"client": client} if on_workers else {"memory_budget": "1GB"}
    edges[BUYS], place["out"] = tmp_path / "orders", tmp_path / "store"
    expected = gd.from_tables(edges, nodes, **OPTIONS, **{option: True})
    assert_same(gd.from_tables(edges, nodes, **OPTIONS, **{option: True}, **place), expected)
