import json
import os
import re
import subprocess
import sys

import pytest

import gnndask as gd
from gnndask.cli.flags import TRAIN_OPTIONS
from gnndask.options import declared_options, flag
from tests.cli.commands import PATIENCE, gnndask, started, wait_for_epochs
from tests.histories import read_metrics, without_times


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def settings_of(*flags):
    result = gnndask("train", "demo", "--epochs=0", "--out=run", *flags)
    assert result.returncode == 0, result
    return gd.load_run("run").summary["settings"]


def test_flags_and_keywords_give_the_same_run(tmp_path):
    flags = (
        "--model sage --hidden 8,4 --norm layer --dropout 0.1 --input-dropout 0.2 --epochs 4 "
        "--optimizer sgd --lr 0.1 --momentum 0.5 --weight-decay 1e-3 --seed 7 --eval-every 2 "
        "--metric f1 --normalize-features --partitions 2 --threads 1 --device cpu --out run"
    )
    result = gnndask("train", "demo", *flags.split())
    model = gd.GraphSAGE(hidden=[8, 4], norm="layer", dropout=0.1, input_dropout=0.2)
    options = {"optimizer": "sgd", "lr": 0.1, "momentum": 0.5, "weight_decay": 1e-3, "seed": 7}
    options |= {"eval_every": 2, "metric": "f1", "normalize_features": True, "partitions": 2}
    run = gd.train(model, "demo", epochs=4, device="cpu", **options)
    assert without_times(read_metrics(tmp_path / "run")) == without_times(run.history)
    best, test = run.summary["best_epoch"], run.summary["test"]
    *_, last_epoch, scores, trivial, wrote = result.stdout.splitlines()
    assert last_epoch.startswith(f"epoch 4/4  loss {run.history[-1]['loss']:.4f}  train accuracy")
    assert scores.startswith(f"Best epoch {best}: val accuracy")
    assert scores.endswith(f"test accuracy {test['accuracy']:.1%} f1 {test['f1']:.4f}")
    assert trivial.startswith("Trivial:      val accuracy")
    assert (wrote, result.stderr) == ("Wrote run", f"Warning: {run.summary['warning']}\n")


def test_each_run_gets_a_folder_and_a_failed_start_leaves_none(tmp_path):
    assert gnndask("train", "nowhere").returncode == 2
    assert not list(tmp_path.iterdir())
    for _ in range(2):
        gnndask("train", "demo", "--epochs=0")
    assert sorted(path.name for path in (tmp_path / "runs").iterdir()) == ["demo", "demo-2"]
    result = gnndask("train", "demo", "--out=runs/demo")
    assert result.returncode == 2 and "never overwritten" in result.stderr
    assert gd.load_run("runs/demo").summary["epochs"] == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model gpt", "--model is one of gcn, sage, "),
        ("--hidden 16,x", "--hidden is whole numbers with commas between, not '16,x'."),
        ("--hidden 16,0", "--hidden is at least 1, not 0."),
        ("--hidden 999999999", "--hidden is at most 65,536, not 999999999."),
        ("--dropout 1", "--dropout is below 1, not 1.0."),
        ("--lr nan", "--lr is a number, not nan."),
        ("--lr -1", "--lr is at least 0, not -1.0."),
        ("--epochs -1", "--epochs is at least 0, not -1."),
        ("--seed -1", "--seed is at least 0, not -1."),
        ("--workers 0", "--workers is at least 1, not 0."),
        ("--split 3", "There is no --split 3: the graph has only split 0."),
        ("--momentum 0.9", "--momentum is for --optimizer sgd."),
        ("--patience 3 --eval-every 0", "--patience needs validation scores"),
        ("--workers 2 --scheduler-file s.json", "--workers and --scheduler-file each name a"),
        ("--workers 3 --partitions 2", "3 workers need at least as many partitions, not 2."),
        ("--device cuda", "A GPU run needs CuPy"),
        ("--config none.toml", "Cannot read the config none.toml: No such file or directory."),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(flags, message, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    result = gnndask("train", "demo", *flags.split())
    assert result.returncode == 2
    assert result.stderr.startswith(f"Error: {message}") and result.stderr.count("\n") == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("flags", ["--epoch 3", "--epochs many"])
def test_a_flag_that_cannot_be_parsed_gets_status_2(flags):
    result = gnndask("train", "demo", *flags.split())
    assert result.returncode == 2 and "epochs" in result.stderr


def test_a_run_that_diverges_gets_status_1():
    result = gnndask("train", "demo", "--optimizer=sgd", "--lr=1e30")
    assert result.returncode == 1
    assert re.fullmatch(r"Error: The loss turned NaN .* in epoch \d+\..*\n", result.stderr)


def test_a_config_is_read_and_flags_win(tmp_path):
    (tmp_path / "c.toml").write_bytes(
        b"\xef\xbb\xbflr = 0.5\r\nseed = 3\r\nnormalize_features = true\r\nout = 'other'\r\n"
        b"[model]\r\nmodel = 'SAGE'\r\nhidden = [8, 4]\r\ninput-dropout = 0.25\r\n"
    )
    found = settings_of("--config=c.toml", "--seed=0", "--no-normalize-features")
    expected = {"lr": 0.5, "model": "sage", "hidden": [8, 4], "input_dropout": 0.25}
    assert found.items() >= (expected | {"seed": 0, "normalize_features": False}).items()


def test_a_flag_that_names_a_cluster_wins_over_any_in_the_config(tmp_path):
    (tmp_path / "c.toml").write_text("workers = 2")
    result = gnndask("train", "demo", "--config=c.toml", "--scheduler=pigeon://127.0.0.1:port")
    assert result.stderr.startswith("Error: Cannot reach the scheduler at pigeon")


def test_the_settings_of_a_run_repeat_it_as_a_config(tmp_path):
    settings = settings_of("--hidden=", "--lr=1e-5", "--metric=roc-auc", "--undirected")
    given = {key: value for key, value in settings.items() if value is not None and key != "data"}
    (tmp_path / "run").rename("first")
    (tmp_path / "c.toml").write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in given.items()))
    assert settings_of("--config=c.toml") == settings and settings["hidden"] == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"epochs = ", "Cannot read the config c.toml: Invalid value"),
        pytest.param(b"#" * 2**21, "c.toml: it is longer than 1 MB", id="huge"),
        (b"\xff\xfee\x00", "Cannot read the config c.toml"),
        (b"weigth_decay = 1", "no setting 'weigth_decay' in c.toml. Did you mean weight_decay?"),
        (b"config = 'c.toml'", "no setting 'config' in c.toml"),
        (b"lr = 1\n[training]\nlr = 2", "c.toml sets lr twice"),
        (b"lr = '0.01'", "--lr is a number, not '0.01'"),
        (b"hidden = [1.5]", "--hidden is a whole number, not 1.5"),
        (b"undirected = 1", "--undirected is true or false, not 1"),
    ],
)
def test_a_mistake_in_a_config_is_named(text, message, tmp_path):
    (tmp_path / "c.toml").write_bytes(text)
    result = gnndask("train", "demo", "--config=c.toml")
    assert result.returncode == 2 and message in result.stderr


def test_help_shows_every_option_and_loads_nothing_heavy():
    script = (
        "import atexit, sys; from gnndask.cli.main import main; "
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main()"
    )
    result = subprocess.run(
        [sys.executable, "-c", script, "train", "--help"],
        env=os.environ | {"COLUMNS": "80", "TERM": "dumb"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert {flag(each.name) for each in declared_options(*TRAIN_OPTIONS)} <= {
        *result.stdout.split()
    }
    assert not {"numba", "distributed", "scipy", "duckdb"} & {*result.stderr.split()}


def test_sigterm_saves_a_run_with_no_cluster(tmp_path):
    with started("train", "demo", "--epochs=1000000000", "--out=run") as process:
        wait_for_epochs(process, tmp_path / "run")
        process.terminate()
        assert process.communicate(timeout=PATIENCE)[1] == "" and process.returncode == 143
    run = gd.load_run("run")
    assert (run.summary["ending"], run.summary["epochs"]) == ("stopped", len(run.history))


@pytest.mark.parametrize("command", ["train", "submit", "plan", "check"])
@pytest.mark.parametrize("flags", [["--label", "y"], ["--type-column=element"]])
def test_a_flag_for_tables_points_to_prepare(command, flags):
    done = gnndask(command, "demo", *flags)
    assert done.returncode == 2
    assert f"gnndask prepare with it, and give the store to gnndask {command}." in done.stderr
