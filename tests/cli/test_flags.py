"""Flags of names and numbers, as they are typed and as they are written in TOML."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.cli.commands import gnndask
from tests.samples import random_arrays

EXPECTED = {
    "freeze": ["convs.0.bias", "input.0"],
    "group_lr": {"convs.0": 0.5, "*.bias": 1.0},
    "class_weights": {"1": 2.0},
    "member_features": {"3": 1},
    "batch_rows": {"0": 9},
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("graph.npz", **random_arrays(0, types=2))


def train(*flags):
    return gnndask("train", "graph.npz", "--epochs=0", "--out=run", *flags)


@pytest.mark.parametrize(
    "flags",
    [
        ["--freeze=convs.0.bias,input.0", "--group-lr=convs.0=0.5,*.bias=1"],
        ["--freeze= convs.0.bias , input.0,", "--group-lr=convs.0 = .5, *.bias = 1e0"],
        [
            "--freeze=convs.0.bias",
            "--freeze=input.0",
            "--group-lr=convs.0=.5",
            "--group-lr=*.bias=1",
        ],
    ],
)
def test_lists_may_be_spaced_or_repeated(flags):
    others = "--members=2", "--class-weights=1=2", "--member-features=3=1", "--batch-rows=0=9"
    result = train(*flags, *others)
    assert result.returncode == 0, result
    assert json.loads(Path("run/summary.json").read_text())["settings"].items() >= EXPECTED.items()


@pytest.mark.parametrize(
    "text",
    [
        'freeze = "convs.0.bias,input.0"\ngroup-lr = "convs.0=0.5,*.bias=1"',
        'freeze = ["convs.0.bias", "input.0"]\ngroup_lr = {"convs.0" = 0.5, "*.bias" = 1}',
        'freeze = ["convs.0.bias", "input.0"]\n[group-lr]\nconvs.0 = 0.5\n"*".bias = 1',
        '[model]\nfreeze = "convs.0.bias,input.0"\n[train.group-lr]\nconvs.0 = 0.5\n"*.bias" = 1',
    ],
)
def test_tables_may_take_any_form_of_toml(text):
    others = "members = 2\nclass-weights = {1 = 2}\nmember-features = ['3=1']\nbatch-rows.0 = 9\n"
    Path("c.toml").write_text(others + text)
    assert (result := train("--config=c.toml")).returncode == 0, result
    assert json.loads(Path("run/summary.json").read_text())["settings"].items() >= EXPECTED.items()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--heads 2", "--heads is for --model gat or hgn."),
        ("--aggregation max", "--aggregation is for --model sage or gin or rgcn or gine."),
        ("--model gat --heads 3", "--hidden 64 cannot be shared among --heads 3."),
        ("--model gat --attention-dropout 1", "--attention-dropout is below 1"),
        ("--init xavier", "--init is one of glorot, he, normal, uniform, zeros, not 'xavier'."),
        ("--members 65", "--members is at most 64, not 65."),
        ("--class-weights 1,10", "--class-weights is names and numbers, as in a=1,b=2, not '1,10'"),
        ("--class-weights 1=-2", "--class-weights is at least 0, not -2.0."),
        ("--class-weights 1=nan", "--class-weights is a number, not nan."),
        ("--class-weights 1=2 --class-weights 1=3", "--class-weights gives a name twice"),
        ("--class-weights 1=2 --balance-classes", "--class-weights and --balance-classes each"),
        ("--batch-rows 0=1.5", "--batch-rows is names and whole numbers"),
        ("--batch-rows 0=0", "--batch-rows is at least 1, not 0."),
        ("--member-features 3=0 --normalize-features", "--normalize-features would mix"),
        ("--lr-decay 0.1", "--lr-decay and --lr-decay-every are for --lr-schedule step."),
        ("--clip 0", "--clip is above 0, not 0.0."),
        ("--accumulate 0", "--accumulate is at least 1, not 0."),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(flags, message):
    result = train(*flags.split())
    assert result.returncode == 2
    assert result.stderr.startswith(f"Error: {message}") and result.stderr.count("\n") == 1
    assert not Path("run").exists()
