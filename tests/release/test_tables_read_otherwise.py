"""Runs of release 19777a2 on tables that today's defaults read otherwise.

Each is made by reading as the release did, and has that release's recipe and fingerprint.
"""

import json
from dataclasses import replace

import numpy as np
import pytest

import gnndask as gd

MODEL, NODES = gd.GCN([4]), 1100
CASES = {  # a column of the node table, and the options that read it as the release did
    "unknown": ("label", ["0", "1", "unknown"], {"unlabelled": []}),
    "dash": ("label", ["0.0", "1.0", "-"], {"unlabelled": []}),
    "dates": ("day", ["2020-01-31", "2021-05-06"], {"features": ["x"]}),
    "bad dates": ("day", ["2020-01-31", "2021-05-06", "2020-13-45"], {"features": ["x"]}),
}
FINGERPRINTS = {
    "unknown": "8090616490cc42a3607b3b0970b483e8",
    "dash": "6338f55bd4b1aaa529535e2d260c7a4e",
    "dates": "4235e1e3cfb7ebf4df340d33c6989282",
    "bad dates": "4235e1e3cfb7ebf4df340d33c6989282",
}


def write_tables(folder, name, cells):
    folder.mkdir()
    columns = {"id": range(NODES), "x": np.arange(NODES) % 11, "label": np.arange(NODES) % 2}
    columns |= {"split": ["train", "val", "test", "train", "train"] * NODES, name: cells * NODES}
    rows = [columns, *zip(*columns.values(), strict=False)]
    (folder / "nodes.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    edges = (f"{node},{7 * node % NODES}" for node in range(NODES))
    (folder / "edges.csv").write_text("\n".join(["source,target", *edges]))
    return folder / "edges.csv", folder / "nodes.csv"


def as_the_release_read(tables, **options):
    graph = gd.from_tables(*tables, **options)
    recipe = graph.feature_recipe | {"version": 1}
    recipe["columns"] = [
        {key: each[key] for key in ("name", "categories") if key in each}
        for each in recipe["columns"]
    ]
    recipe.pop("unlabelled", None)
    return replace(graph, feature_recipe=recipe)


@pytest.mark.parametrize("case", CASES)
def test_a_run_on_a_folder_predicts_is_scored_and_resumes(case, tmp_path):
    *column, options = CASES[case]
    data, out = tmp_path / "data", tmp_path / "run"
    graph = as_the_release_read(write_tables(data, *column), **options)
    assert graph.fingerprint == FINGERPRINTS[case]
    first, longer = gd.train(MODEL, graph, epochs=2, out=out), gd.train(MODEL, graph, epochs=4)
    summary = first.summary | {"settings": first.summary["settings"] | {"data": str(data)}}
    (out / "summary.json").write_text(json.dumps(summary))
    np.testing.assert_array_equal(gd.load_run(out).predict().mean, first.predict().mean)
    assert gd.load_run(out).evaluate(data)["confusion"] == summary["confusion"]
    gd.train(MODEL, data, epochs=4, out=out, resume=True)
    np.testing.assert_array_equal(gd.load_run(out).predict().mean, longer.predict().mean)


def test_a_run_on_over_1000_categories_says_how_to_read_them_again(tmp_path):
    tables = write_tables(tmp_path / "data", "shop", [f"s{number}" for number in range(1050)])
    graph = as_the_release_read(tables, categorical="shop", max_categories=2000)
    options = {"out": tmp_path / "run", "resume": True}
    gd.train(MODEL, graph, epochs=1, **options)
    with pytest.raises(gd.InputError, match=r"recipe=gd.load_run\(out\).feature_recipe"):
        gd.train(MODEL, gd.from_tables(*tables, categorical="shop"), epochs=2, **options)
    again = gd.from_tables(*tables, recipe=gd.load_run(options["out"]).feature_recipe)
    assert len(gd.train(MODEL, again, epochs=2, **options).history) == 2
