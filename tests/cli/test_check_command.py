import sys

import pytest

from gnndask.nn import ops
from tests.cli.commands import gnndask

MODELS = """
from dataclasses import dataclass
from gnndask import nn
from widths_of_the_user import WIDTH

@dataclass
class Mine(nn.Model):
    width: int = WIDTH

    def forward(self, x, classes):
        x = nn.sigmoid(nn.linear(x, self.width, name="first"))
        return nn.aggregate(nn.linear(x, classes, name="last"), "mean")

narrow = Mine(2)
"""


@pytest.fixture
def models(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.chdir(tmp_path)
    (tmp_path / "widths_of_the_user.py").write_text("WIDTH = 8")
    (tmp_path / "models.py").write_text(MODELS)
    (tmp_path / "broken.py").write_text("def (")


@pytest.mark.parametrize("name", ["Mine", "narrow"])
def test_a_model_from_a_file_passes(models, name, tmp_path):
    done = gnndask("check", "demo", "--module", f"models.py:{name}", "--device=cpu")
    assert done.returncode == 0 and "first.weight" in done.stdout, done.stderr
    assert done.stdout.endswith("All gradients agree.\n") and not (tmp_path / "runs").exists()


def test_a_wrong_rule_exits_with_one(models, monkeypatch):
    monkeypatch.setattr(ops.Sigmoid, "gradient", lambda op, value, given: [value * given])
    done = gnndask("check", "demo", "--module", "models.py:Mine", "--device=cpu")
    marked = {line.split()[0] for line in done.stdout.splitlines() if "MISMATCH" in line}
    assert done.returncode == 1 and marked == {"first.weight", "first.bias"}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--module=models.py"], "a file and a name"),
        (["--module=absent.py:Mine"], "not a file"),
        (["--module=models.py:mine"], "Did you mean Mine?"),
        (["--module=broken.py:Mine"], "SyntaxError"),
        (["--module=models.py:Mine", "--hidden=8"], "--hidden is for the built-in models"),
        (["--heads=2"], "--heads is for --model gat"),
    ],
)
def test_mistakes_exit_with_two(models, flags, words):
    done = gnndask("check", "demo", *flags)
    assert done.returncode == 2 and words in done.stderr and not done.stdout
