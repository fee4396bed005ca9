import json
import shlex

import pytest

import gnndask as gd
from gnndask.training.invocation import invocation_of
from tests.cli.commands import gnndask
from tests.readers import writers
from tests.samples import Written, random_arrays


def settings_of(run):
    return json.loads((run / "summary.json").read_text())["settings"]


def repeated(first, tmp_path):
    """The command in the report of the run that `first` makes, after checking what it does."""
    runs = tmp_path / "first", tmp_path / "second"
    assert not gnndask(*first, "--out", runs[0]).returncode
    command = invocation_of(settings_of(runs[0])).command
    assert not gnndask(*shlex.split(command)[1:], "--out", runs[1]).returncode
    one_try = {"out": None, "resume": None}
    assert settings_of(runs[0]) | one_try == settings_of(runs[1]) | one_try
    assert len({(run / "model.safetensors").read_bytes() for run in runs}) == 1
    return command


def test_the_command_repeats_the_run_and_leaves_out_defaults(tmp_path):
    flags = "--model sage --hidden 8,4 --epochs 2 --lr 0.003 --undirected"
    given = f"train demo {flags} --dropout 0.5 --resume".split()
    assert repeated(given, tmp_path) == f"gnndask train demo {flags}"


def test_lists_and_mappings_are_written_as_they_are_typed(tmp_path):
    flags = "--freeze 'convs.0,*.0.bias' --epochs 1 --group-lr convs.1=0.5"
    command = repeated(shlex.split(f"train demo {flags}"), tmp_path)
    assert command == f"gnndask train demo --model gcn {flags}"


def test_a_roc_run_is_repeated_with_its_own_flags(tmp_path):
    writers.roc(tmp_path, random_arrays(0))
    flags = "-layers 6-4-3 -e 2 -wd 0.1 -decay-rate 0.5 -ds 1 --undirected --partitions 2"
    command = repeated(["roc", "-file", tmp_path / "g", *flags.split()], tmp_path)
    assert command.startswith(f"gnndask roc -file {tmp_path / 'g'} -layers 6-4-3 -e 2 ")


def test_what_came_from_python_is_said_to_have_no_command():
    graph = gd.from_arrays(**random_arrays(0))
    invocation = invocation_of(gd.train(gd.GCN(), graph, epochs=0).summary["settings"])
    assert invocation.command == "gnndask train DATA --model gcn --epochs 0"
    assert "graph was made in Python" in invocation.note
    own = Written(lambda x, classes: gd.nn.linear(x, classes))
    invocation = invocation_of(gd.train(own, graph, epochs=0).summary["settings"])
    assert invocation.command is None and "model was written in Python" in invocation.note


@pytest.mark.parametrize(
    ("data", "shown"),
    [
        ("s3://key:se@cret@bucket/a@b", "s3://bucket/a@b"),
        ("https://host/graph.npz?signature=secret", "https://host/graph.npz"),
        ("/home/me@work/why?", "/home/me@work/why?"),
    ],
)
def test_a_url_loses_its_secrets(data, shown):
    invocation = invocation_of({"data": data, "model": "gcn"})
    assert invocation.settings["data"] == shlex.split(invocation.command)[2] == shown
