"""The manual's examples run as they are written."""

import re

import numpy as np
import pytest

import gnndask as gd
from tests.histories import ROUNDING, difference
from tests.manual import ROOT, run_example
from tests.samples import random_arrays


@pytest.mark.parametrize("page", ["README.md", "docs/models.md"])
def test_the_python_example_on_the_demo_learns(page):
    assert run_example(page, '"demo"')["run"].summary["test"]["accuracy"] > 0.7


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


def test_links_between_pages_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("datasets/*.md")):
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
