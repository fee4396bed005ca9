"""Missing values, dates, ranks and categories with many values."""

import json
from datetime import UTC, datetime

import numpy as np
import pytest

import gnndask as gd
from gnndask.errors import InputError
from gnndask.graph.graph import TRAIN
from gnndask.graph.recipe import check_feature_recipe
from gnndask.graph.store import write_store
from tests.cli.commands import gnndask
from tests.graph.content import by_row, content


def columns_of(graph):
    return dict(zip(graph.feature_names, by_row(graph, graph.features).T.tolist(), strict=True))


def saved(graph):
    check_feature_recipe(recipe := json.loads(json.dumps(graph.feature_recipe)))
    return recipe


def table(**columns):
    ids = ["a", "b", *map(str, range(len(next(iter(columns.values()))) - 2))]
    rows = [["id", *columns], *zip(ids, *columns.values(), strict=True)]
    return "".join(";".join(map(str, row)) + "\n" for row in rows)


SPLIT = {"label": [0, 1, 0, 1, 0], "split": ["train"] * 3 + ["test"] * 2}


@pytest.mark.parametrize("gap", ["", "NaN", "NA", "null"])
def test_an_empty_number_becomes_the_training_median_and_is_marked(gap, read):
    nodes = table(age=[10, gap, 30, 900, gap], size=[1, 2, 9, 50, 60], **SPLIT)
    assert columns_of(read(nodes)) == {
        "age": [10, 20, 30, 900, 20],
        "age is missing": [0, 1, 0, 0, 1],
        "size": [1, 2, 9, 50, 60],
    }
    with pytest.raises(InputError, match=r"data row 2 \(node 'b'\): feature column 'age'"):
        read(nodes, missing="refuse")


def test_a_drawn_split_is_what_the_median_is_fitted_on(read):
    values = np.random.default_rng(0).random(60).round(3)
    graph = read(table(f=["", *values[1:]], label=np.arange(60) % 2))
    train = by_row(graph, graph.splits)[1:, 0] == TRAIN
    assert columns_of(graph)["f"][0] == np.float32(np.median(values[1:][train]))


def test_prediction_fills_a_column_that_was_whole_in_training(read):
    nodes = table(size=[1, 2, 9, 50, 60], pair=["[1, 2]"] * 5, **SPLIT)
    new = table(size=["", 7], pair=["[3, 4]", ""])
    graph = read(new, recipe=saved(read(nodes)))
    assert columns_of(graph) == {"size": [2, 7], "pair[0]": [3, 1], "pair[1]": [4, 2]}
    assert "2 empty cells" in " ".join(graph.notes)
    with pytest.raises(InputError, match="is empty"):
        read(new, recipe=saved(read(nodes, missing="refuse")))


def test_a_store_with_other_medians_is_refused_only_if_it_used_them(read, tmp_path):
    write_store(read(table(f=[5, 7, ""])), tmp_path / "filled")
    with pytest.raises(InputError, match="other features"):
        gd.load(tmp_path / "filled", recipe=saved(read(table(f=[1, 2, ""]))))


def test_gaps_in_typed_columns_and_within_a_node_type():
    pandas = pytest.importorskip("pandas")
    nodes = {
        "id": list("abcd"),
        "kind": ["user", "user", "user", "shop"],
        "age": pandas.array([10, None, 30, None], "Int64"),
        "vector": [[1.0, 2.0], [3.0, 6.0], None, [5.0, 7.0]],
        "nothing": [np.nan] * 4,
    }
    edges = pandas.DataFrame({"source": ["a"], "target": ["b"]})
    assert columns_of(gd.from_tables(edges, pandas.DataFrame(nodes), type_column="kind")) == {
        "age": [10, 20, 30, 0],
        "age is missing": [0, 1, 0, 0],
        "vector[0]": [1, 3, 3, 5],
        "vector[1]": [2, 6, 6, 7],
        "vector is missing": [0, 0, 1, 0],
    }


DATES = ["2024-01-01 06:00:00", "2024-07-04T18:30:00+02:00", "2023-12-25", "2030-01-01", ""]


def test_a_date_gives_its_time_and_its_place_in_each_cycle(read):
    graph = read(table(joined=DATES, **SPLIT), features=["joined"])
    found = columns_of(graph)
    times = [datetime.fromisoformat(text) for text in DATES[:4]]
    times = [time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC) for time in times]
    seconds = np.array([time.timestamp() for time in times])
    expected = (seconds - seconds[:3].mean()) / seconds[:3].std()
    np.testing.assert_allclose(found["joined"], [*expected, expected[0]], 1e-6)
    assert found["joined is missing"] == [0, 0, 0, 0, 1]
    shares = {
        "day": [(time.hour + time.minute / 60) / 24 for time in times],
        "week": [((time.weekday() - 3) + time.hour / 24) / 7 for time in times],  # from Thursday
        "year": [time.timetuple().tm_yday / 365 for time in times],
    }
    for cycle, share in shares.items():
        for name, wave in (("sin", np.sin), ("cos", np.cos)):
            wanted = [*wave(2 * np.pi * np.array(share)), 0]
            np.testing.assert_allclose(found[f"joined: {name}({cycle})"], wanted, atol=0.03)
    assert content(read(table(joined=DATES, **SPLIT), recipe=saved(graph))) == content(graph)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_typed_dates_equal_written_ones(zone, read):
    pandas = pytest.importorskip("pandas")
    dates = pandas.to_datetime(DATES, format="ISO8601", utc=True).tz_convert(zone)
    nodes = pandas.DataFrame({"id": list("ab012"), "joined": dates, **SPLIT})
    graph = gd.from_tables(pandas.DataFrame({"u": ["a"], "v": ["b"]}), nodes, features=["joined"])
    assert content(graph) == content(read(table(joined=DATES, **SPLIT), features=["joined"]))


@pytest.mark.parametrize("gap", ["", "never"])
def test_a_date_that_only_some_nodes_have_is_left_out_unless_it_is_named(gap, read):
    graph = read(table(joined=DATES[:3], left=[*DATES[:2], gap], level_1=[3, 1, 2]))
    assert {name.split(":")[0] for name in graph.feature_names} == {"joined", "level_1"}
    assert "may give the label away" in " ".join(graph.notes)


def test_a_date_whose_order_is_unsure_is_not_guessed(read):
    nodes = table(joined=["01/02/2024", "03/04/2024"], f=[1, 2])
    assert read(nodes).feature_names == ("f",)
    with pytest.raises(InputError, match="write dates as 2024-01-31"):
        read(nodes, features=["joined"])
    with pytest.raises(InputError, match="'2024-02-30', not a date"):
        read(table(joined=["2024-02-03", "2024-02-30"]))


def test_ranks_follow_scikit_learn(read):
    scalers = pytest.importorskip("sklearn.preprocessing")
    income = np.random.default_rng(0).lognormal(8, 2, 900).round(2)
    income[::4] = 0
    graph = read(table(income=income, label=np.arange(900) % 2), quantile="income")
    train = by_row(graph, graph.splits)[:, 0] == TRAIN
    expected = scalers.QuantileTransformer(n_quantiles=256).fit(income[train, None])
    found = np.array(columns_of(graph)["income"])
    above = income > np.quantile(income, 0.3)
    np.testing.assert_allclose(found[above], expected.transform(income[above, None])[:, 0], 1e-5)
    assert found[0] == pytest.approx(0.125, abs=0.02)  # ties share their mean rank
    new = read(table(income=[-5, 1e12]), recipe=saved(graph))
    assert columns_of(new)["income"] == [found[0], 1]


def test_many_categories_are_capped_and_never_dense(read):
    towns = [f"t{row % 1500}" for row in range(2500)]
    graph = read(table(town=towns, f=np.arange(2500) % 7), categorical="town")
    assert graph.features.shape == (2500, 1002) and graph.features.nnz <= 5000
    found = columns_of(graph)
    assert sum(found["town=t999"]) == 2 and sum(found["town is another"]) == 500

    few = read(table(town=list("xxyyz")), categorical="town", max_categories=2)
    new = read(table(town=["y", "q", ""]), recipe=saved(few))
    assert columns_of(new) == {"town=x": [0] * 3, "town=y": [1, 0, 0], "town is another": [0, 1, 0]}


def test_a_model_keeps_what_was_fitted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nodes = table(age=[10, "", 30, 900, 4], joined=DATES, town=list("xxyyz"), **SPLIT)
    (tmp_path / "nodes.csv").write_text(nodes)
    (tmp_path / "edges.csv").write_text("a,b\n")
    tables = ["--edges", "edges.csv", "--nodes", "nodes.csv"]
    options = ["--quantile", "age", "--categorical", "town", "--max-categories", 1, "--standardize"]
    for command in (
        ["prepare", *tables, *options, "--out", "store"],
        ["train", "store", "--epochs", 2, "--out", "run"],
        ["predict", "run", "--out", "own.csv"],
        ["predict", "run", *tables, "--out", "again.csv"],
    ):
        done = gnndask(*command)
        assert not done.returncode, done.stderr
    assert (tmp_path / "own.csv").read_text() == (tmp_path / "again.csv").read_text()
