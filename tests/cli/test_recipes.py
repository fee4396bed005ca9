"""The recipes in datasets/, and the benchmark that scores them."""

import sys

import numpy as np
import pytest

import gnndask as gd
from benchmarks import accuracy
from tests.cli.commands import gnndask
from tests.samples import random_arrays


@pytest.fixture
def data(tmp_path):
    np.savez(tmp_path / "cora.npz", **random_arrays(0, classes=2, relations=3))
    return tmp_path / "cora.npz"


@pytest.mark.parametrize("name", accuracy.REPEATS)
def test_a_recipe_is_a_config(name, data, tmp_path):
    recipe = accuracy.RECIPES / f"{name}.toml"
    result = gnndask("train", data, "--config", recipe, "--epochs=1", "--out", tmp_path / "run")
    assert result.returncode == 0, result


@pytest.mark.parametrize("flags", [[], ["--validation"]])
def test_the_benchmark_shows_a_test_score_only_if_asked(flags, data, tmp_path, monkeypatch, capsys):
    (config := tmp_path / "trial.toml").write_text("epochs = 3")
    options = f"--data={tmp_path}", f"--config={config}", "--runs=2"
    monkeypatch.setattr(sys, "argv", ["accuracy", "cora", *options, *flags])
    accuracy.main()
    shown = capsys.readouterr().out
    runs = [gd.train(gd.GCN(), data, epochs=3, seed=seed) for seed in range(2)]
    scores = [100 * run.summary["val"]["accuracy"] for run in runs]
    assert f"| {np.mean(scores):.2f} ± {np.std(scores, ddof=1):.2f} |" in shown
    assert ("test" in shown) != bool(flags)
