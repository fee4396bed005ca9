"""The manual's examples run as they are written."""

import csv
import re
import runpy
import shlex
import shutil
from contextlib import nullcontext

import numpy as np
import pytest

import gnndask as gd
from tests.cli.commands import gnndask
from tests.emulation import emulated_cupy
from tests.histories import ROUNDING, difference
from tests.manual import ROOT, code_blocks, run_example
from tests.samples import random_arrays


@pytest.mark.parametrize("page", ["README.md", "docs/models.md"])
def test_the_python_example_on_the_demo_learns(page):
    assert run_example(page, '"demo"')["run"].summary["test"]["accuracy"] > 0.7


def test_the_guides_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # so that what --module adds is undone
    for folder in ("datasets", "launch"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    (tmp_path / "mine.py").write_text(*code_blocks("docs/guide.md", "python"))
    for line in "".join(code_blocks("docs/guide.md", "sh")).replace("\\\n", "").splitlines():
        with emulated_cupy() if "--device cuda" in line else nullcontext():
            done = gnndask(*shlex.split(line)[1:])
        assert not done.returncode, f"{line}\n{done.stderr}"
    tuned, again = gd.load_run("runs/fraud"), gd.load_run("runs/again")
    assert tuned.summary["test"]["pr_auc"] > 4 * tuned.summary["trivial"]["test"]["pr_auc"]
    assert again.summary["test"] == tuned.summary["test"] and not tuned.summary["warning"]
    for run in ("two", "gpu", "budget", "mine"):
        assert gd.load_run(f"runs/{run}").summary["test"]["accuracy"] > 0.8
    with (tmp_path / "runs/tomorrow.csv").open() as file:
        scores = {row["id"]: float(row["p_yes"]) for row in csv.DictReader(file)}
    assert list(scores) == [f"a{number}" for number in range(1001, 1013)]
    assert max(scores, key=scores.get) in ("a1004", "a1009")  # the two that were made as frauds


def test_the_shop_is_what_its_script_writes_and_its_guide_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "datasets/shop", "datasets/shop", ignore=shutil.ignore_patterns("*.csv"))
    runpy.run_path("datasets/shop/make.py", run_name="__main__")
    for table in (ROOT / "datasets/shop").glob("*.csv"):
        assert (tmp_path / "datasets/shop" / table.name).read_text() == table.read_text()
    for line in "".join(code_blocks("docs/relations.md", "sh")).replace("\\\n", "").splitlines():
        done = gnndask(*shlex.split(line)[1:])
        assert not done.returncode, f"{line}\n{done.stderr}"
    for run in (gd.load_run("runs/shop"), run_example("docs/relations.md", "GINE")["run"]):
        assert run.summary["test"]["accuracy"] > 0.8  # 0.7 of the users are honest


def appnp_in_pyg(layers, x, edges, linear, _):
    return layers.APPNP(K=10, alpha=0.1)(linear(linear(x, "input").relu(), "output"), edges)


def gcnii_in_pyg(layers, x, edges, linear, weights):
    x = first = linear(x, "input").relu()
    for layer in range(1, 17):
        convolution = layers.GCN2Conv(64, alpha=0.1, theta=0.5, layer=layer)
        del convolution.weight1
        convolution.weight1 = weights[f"convs.{layer - 1}.weight"]
        x = convolution(x, first, edges).relu()
    return linear(x, "output")


@pytest.mark.parametrize(("name", "in_pyg"), [("APPNP", appnp_in_pyg), ("GCNII", gcnii_in_pyg)])
def test_the_manuals_models_follow_pygs(name, in_pyg):
    torch, layers = pytest.importorskip("torch"), pytest.importorskip("torch_geometric.nn")
    model, arrays = (
        run_example("docs/models.md", f"class {name}")[name](dropout=0),
        random_arrays(0),
    )
    start, run = (gd.train(model, gd.from_arrays(**arrays), epochs=n, lr=0.001) for n in (0, 8))
    weights = {
        key: torch.tensor(each).double().requires_grad_() for key, each in start.weights.items()
    }
    x, y = torch.tensor(arrays["x"]).double(), torch.tensor(arrays["y"])
    edges, rows = torch.tensor(np.unique(arrays["edge_index"], axis=1)), arrays["train_mask"]

    def linear(x, name):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    steps, expected = torch.optim.Adam(weights.values(), 0.001), []
    for _ in range(8):
        steps.zero_grad()
        logits = in_pyg(layers, x, edges, linear, weights)
        (loss := torch.nn.functional.cross_entropy(logits[rows], y[rows])).backward()
        steps.step()
        expected.append(loss.item())
    assert difference(np.array([line["loss"] for line in run.history]), expected) < ROUNDING


def test_the_built_in_gcnii_is_the_manuals():
    graph = gd.from_arrays(**random_arrays(0))
    written = run_example("docs/models.md", "class GCNII")["GCNII"](hidden=8, layers=3)
    built_in = gd.GCNII([8] * 3, dropout=0.6, input_dropout=0.6)
    found, expected = (gd.train(model, graph, epochs=3).weights for model in (built_in, written))
    np.testing.assert_equal(found, expected)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_links_between_pages_lead_somewhere():
    folders = ("", "docs/", "datasets/", "launch/")
    for page in (page for folder in folders for page in ROOT.glob(f"{folder}*.md")):
        text = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {file}#{anchor}"
