"""The examples of docs/gradients.md run as they are written."""

import re
import shlex

import pytest

from tests.cli.commands import ROOT, gnndask


def test_the_examples_run(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    page, names = (ROOT / "docs/gradients.md").read_text(encoding="utf-8"), {}
    for block in re.findall(r"```python\n(.*?)```", page, re.S):
        exec(block, names)
    assert names["run"].summary["test"]["accuracy"] > 0.7
    assert names["j"].features.shape[2] == len(names["j"].neighbours)

    shown = re.findall(r"```console\n\$ gnndask (.*?)\n(.*?)```", page, re.S)
    assert len(shown) == 2
    for command, printed in shown:
        done = gnndask(*shlex.split(command))
        assert done.returncode == 0, done.stderr
        assert done.stdout.count("\n") == printed.count("\n")
