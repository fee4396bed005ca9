import re
import shlex

import numpy as np
import pytest
from safetensors.numpy import load_file
from typer.testing import CliRunner

import gnndask as gd
from gnndask.cli.main import app
from gnndask.training.roc import with_roc_gpus
from gnndask.training.settings import Placement
from tests.readers import writers
from tests.reference.roc import DenseRoc
from tests.samples import random_arrays

ARRAYS = random_arrays(5, nodes=150)  # directed
SCORE = r" {}_accuracy: (\d+\.\d\d)%\((\d+)/(\d+)\)"
LINE = r" \[INFER\]\[(\d+)\] train_loss: (\d+\.\d{4})"
LINE += "".join(map(SCORE.format, ["train", "val", "test"]))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    writers.roc(tmp_path, ARRAYS)
    monkeypatch.chdir(tmp_path)


def roc(flags, status=0):
    result = CliRunner().invoke(app, shlex.split(f"roc -file g {flags}"), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def initial_weights(layers, seed=1):
    roc(f"-layers {layers} -seed {seed} -e 0 --out start")
    return load_file("start/model.safetensors")


TUNED = {"lr": 0.02, "decay": 0.5, "dropout": 0.3, "decay_rate": 0.5, "decay_step": 4, "seed": 7}
LONG = "-epoch 18 -lr 0.02 -decay 0.5 -dropout 0.3 -decay-rate 0.5 -decay-step 4 -seed 7"
SHORT = "-e 18 -lr 0.02 -wd 0.5 -dr 0.3 -decay-rate 0.5 -ds 4 -seed 7"


@pytest.mark.parametrize(
    ("layers", "flags", "settings"),
    [
        ("6-3", "-e 18", {}),
        ("6-16-3", "-e 18", {}),
        ("6-16-3", "-e 18 -dr 0 --partitions 3", {"dropout": 0}),
        ("6-16-8-3", LONG, TUNED),
        ("6-4-16-8-5", f"{SHORT} --workers 2", TUNED),
    ],
)
def test_log_lines_are_those_of_the_dense_reference(layers, flags, settings):
    weights = initial_weights(layers, settings.get("seed", 1))
    expected = DenseRoc(ARRAYS, weights, layers.count("-"), **settings).train(18)
    lines = roc(f"-layers {layers} {flags}").stdout.splitlines()
    assert [epoch for epoch, _, _ in expected] == [1, 6, 11, 16]
    for line, (epoch, loss, counts) in zip(lines, expected, strict=True):
        found = re.fullmatch(LINE, line).groups()
        assert (int(found[0]), float(found[1])) == (epoch, pytest.approx(loss, abs=1e-4))
        scores = [(f"{100 * right / total:.2f}", str(right), str(total)) for right, total in counts]
        assert found[2:] == sum(scores, ())


def test_on_each_device(device):
    ((_, loss, _),) = DenseRoc(ARRAYS, initial_weights("6-8-4-3"), 3).train(1)
    line = roc(f"-layers 6-8-4-3 --device {device}").stdout
    assert float(re.match(LINE, line)[2]) == pytest.approx(loss, abs=1e-3)


def test_weights_start_glorot_uniform_with_no_bias():
    weights = initial_weights("6-300-200-3")
    assert sorted(weights) == [f"{kind}.{n}.weight" for kind in ("layers", "skips") for n in "012"]
    for array in weights.values():
        assert 0.98 < np.abs(array).max() / np.sqrt(6 / sum(array.shape)) <= 1


def test_rocs_machine_flags_are_accepted_and_one_epoch_is_the_default():
    plain = roc("-layers 6-16-3 --device cpu").stdout
    assert re.fullmatch(LINE + "\n", plain)
    machine = "-ll:gpu 2 -ng 2 -ll:cpu 4 -ll:fsize 12000 -ll:zsize 30000 -v -verbose --device cpu"
    assert roc(f"{machine} -layers 6-16-3").stdout == plain


@pytest.mark.parametrize(
    ("asked", "present", "given", "expected", "warning"),
    [
        (2, 4, Placement(), Placement(workers=2), ""),
        (1, 4, Placement(), Placement(), ""),
        (8, 4, Placement(), Placement(workers=4), "This machine has 4"),
        (2, 0, Placement(), Placement(), "Training on the CPU"),
        (0, 4, Placement(), Placement(device="cpu"), ""),
        (2, 4, Placement(workers=3), Placement(workers=3), ""),
    ],
)
def test_the_count_of_gpus(asked, present, given, expected, warning, monkeypatch, caplog):
    monkeypatch.setattr("gnndask.training.roc.gpus_here", lambda required: present)
    assert with_roc_gpus(given, asked) == expected
    assert warning in caplog.text and bool(warning) == bool(caplog.text)


def test_a_run_predicts_with_classes_that_no_label_names():
    roc("-layers 6-16-8-5 -e 11 --out run")
    run = gd.load_run("run")
    predictions = run.predict()
    expected = DenseRoc(ARRAYS, load_file("run/model.safetensors"), 3).forward()[0]
    np.testing.assert_allclose(predictions.probabilities, expected, atol=1e-6)
    right = (predictions["prediction"] == ARRAYS["y"])[ARRAYS["test_mask"]]
    assert right.mean() == run.summary["test"]["accuracy"]


def test_a_split_with_no_nodes_is_left_out(tmp_path):
    writers.roc(tmp_path, ARRAYS | {"val_mask": np.zeros(150, bool)})
    assert re.fullmatch(LINE.replace(SCORE.format("val"), "") + "\n", roc("-layers 6-3").stdout)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-layers 7-16-3", "starts with 7, but g has 6 features"),
        ("-layers 6-16-2", "the label is 2, but the last layer has 2 classes"),
        ("-layers 6-16-1", "at least 2"),
        ("-layers 6-0-3", "hidden widths"),
        ("-layers 6", "like 602-256-41"),
        ("-layers 6,16,3", "like 602-256-41"),
        ("-layers 6-3 -file other", r"other.add_self_edge.lux is missing"),
        ("-layers 6-3 --out .", "never overwritten"),
    ],
)
def test_refusals(flags, message):
    with pytest.raises(gd.InputError, match=message):
        roc(flags)


@pytest.mark.parametrize("flag", ["-dr 1", "-lr nan", "-wd -1", "-ds 0", "-decay-rate 2", "-e -1"])
def test_a_number_out_of_range_is_refused_by_rocs_name_for_it(flag):
    assert f"'{flag.split()[0]}'" in roc(f"-layers 6-3 {flag}", status=2).stderr
