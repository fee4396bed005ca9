"""The commands on links, beginning with those of the manual."""

import csv
import json
import shlex

import pytest

from tests.cli.commands import gnndask
from tests.manual import ROOT, code_blocks, run_example


def rows_of(path):
    with open(path, newline="") as file:  # noqa: PTH123
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("links")
    (folder / "datasets").symlink_to(ROOT / "datasets")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for line in "".join(code_blocks("docs/links.md", "sh")).replace("\\\n", "").splitlines():
            done = gnndask(*shlex.split(line)[1:])
            assert not done.returncode, f"{line}\n{done.stderr}"
    return folder / "runs"


def test_the_manuals_commands(folder):
    top, scores = rows_of(folder / "top.csv"), rows_of(folder / "scores.csv")
    rows = {row.pop("id"): [*map(float, row.values())] for row in rows_of(folder / "rows.csv")}
    assert list(top[0]) == ["source", "rank", "target", "score"] and len(top) == 10 * len(rows)
    for listed, scored in zip(top, scores, strict=True):
        pair = listed["source"], listed["target"]
        product = pytest.approx(sum(map(float.__mul__, *map(rows.get, pair))), abs=1e-4)
        assert (scored["source"], scored["target"]) == pair
        assert float(listed["score"]) == product and float(scored["score"]) == product
    assert "recall@10" in (folder / "friends/report.html").read_text()
    links = json.loads(gnndask("info", folder / "friends.store", "--json").stdout)["links"]
    summary = json.loads((folder / "friends/summary.json").read_text())
    assert summary["test"]["total"] == links["test"] and summary["test"]["roc_auc"] > 0.6


def test_the_manuals_recommendations_beat_popularity(folder):
    summary, top = (
        json.loads((folder / "films/summary.json").read_text()),
        rows_of(folder / "films.csv"),
    )
    assert summary["test"]["recall@20"] > 2 * summary["rivals"]["popularity"]["test"]["recall@20"]
    assert len(top) == 300 * 20 and {(r["source"][0], r["target"][0]) for r in top} == {("u", "f")}


def test_the_manuals_labels_on_edges(folder, tmp_path):
    orders, found = rows_of(ROOT / "datasets/shop/orders.csv"), rows_of(folder / "orders.csv")
    assert list(found[0]) == ["source", "target", "score", "prediction", "p_buys", "p_returns"]
    assert [row["source"] for row in found] == [row["user_id"] for row in orders]
    assert "labelled edges: 2,004" in gnndask("info", folder / "orders.store").stdout
    done = gnndask(
        "evaluate", folder / "orders", "--edges", ROOT / "datasets/shop/orders.csv", "--json"
    )
    assert json.loads(done.stdout)["all"]["total"] == len(orders)


def test_recommendations_on_newer_tables(folder, tmp_path):
    watched = (ROOT / "datasets/films/watched.csv").read_text()
    (tmp_path / "new.csv").write_text(watched + "newcomer,f1\nnewcomer,f2\n")
    flags = "--edges", tmp_path / "new.csv", "--top", 200, "--out", tmp_path / "top.csv"
    assert not gnndask("recommend", folder / "films", *flags).returncode
    listed = {(row["source"], row["target"]) for row in rows_of(tmp_path / "top.csv")}
    known = {(row["user"], row["film"]) for row in rows_of(tmp_path / "new.csv")}
    assert not listed & known and len(listed | known) == 301 * 160
    expected, renamed = (tmp_path / "top.csv").read_text(), tmp_path / "renamed.csv"
    renamed.write_text((tmp_path / "new.csv").read_text().replace("user,film", "viewer,film"))
    flags = "--edges", renamed, "--source", "viewer", *flags[2:]
    assert not gnndask("recommend", folder / "films", *flags).returncode
    assert (tmp_path / "top.csv").read_text() == expected


def test_the_manuals_python():
    found = run_example("docs/links.md", '"demo"')
    assert found["run"].summary["test"]["roc_auc"] > 0.6
    assert found["best"]["source"].tolist() == [0] * 5 + [1] * 5 and len(found["scores"]) == 2


def test_the_report_has_the_partitions_scores(folder, tmp_path):
    flags = "--metric=hits@20", "--epochs=2", "--partitions=3"
    done = gnndask("train", folder / "friends.store", *flags, "--out", tmp_path)
    assert "val hits@20" in done.stdout and not done.stderr
    page = (tmp_path / "report.html").read_text()
    assert "Val hits@20<th" in page and "<th>MRR<th>Links" in page
    assert page.count(">popularity<td>") == page.count(">common neighbours<td>") == 2


@pytest.mark.parametrize(
    "text", ["m007\nm002\n", "id\nm007\nm002\n", "n;Source\r\n1;m007\r\n2;m002"]
)
def test_a_table_of_sources(folder, tmp_path, text):
    (sources := tmp_path / "sources.csv").write_text(text)
    flags = "--sources", sources, "--top", 2, "--out", tmp_path / "top.csv"
    assert not gnndask("recommend", folder / "friends", *flags).returncode
    assert [row["source"] for row in rows_of(tmp_path / "top.csv")] == ["m007"] * 2 + ["m002"] * 2


@pytest.mark.parametrize(
    ("text", "out", "message"),
    [
        ("m001,m002\nm001,nobody\n", "out.csv", "row 2: 'nobody' is no target in the graph"),
        ("source,a,b\nm001,m002,m003\n", "out.csv", "needs a column named source and one named"),
        ("source,target\nm001,m002\nm001\n", "out.csv", "data row 2 does not have"),
        ("source,target,score\nm001,m002,1\n", "pairs.csv", "is an input, and is never"),
        (None, "out.csv", "Name them with --pairs"),
    ],
)
def test_pairs_that_are_refused(folder, tmp_path, text, out, message):
    (tmp_path / "pairs.csv").write_text(text or "")
    flags = ["--pairs", tmp_path / "pairs.csv"] * bool(text)
    done = gnndask("predict", folder / "friends", *flags, "--out", tmp_path / out)
    assert done.returncode == 2 and message in done.stderr
    assert (tmp_path / "pairs.csv").read_text() == (text or "") and len([*tmp_path.iterdir()]) == 1
