"""A run whose folder is moved away never touches the run that takes its name."""

import itertools
import shutil
import threading

import pytest

import gnndask as gd
from gnndask.runs.folder import RunFolder
from gnndask.runtime.runner import LocalRunner
from tests.histories import without_times
from tests.samples import random_arrays

GRAPH = gd.from_arrays(**random_arrays(0))


def train(out, **options):
    return gd.train(gd.GCN([4]), GRAPH, out=out, **{"epochs": 2, "checkpoint_every": 0} | options)


def files(folder):
    return {
        path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


@pytest.fixture(autouse=True)
def rounds_of_one_epoch(monkeypatch):
    monkeypatch.setattr(LocalRunner, "round_seconds", 0)


def test_a_run_stops_and_is_resumed_under_its_new_name(tmp_path):
    pytest.importorskip("tensorboardX")
    out, others = tmp_path / "run", {}

    def replace(line):
        out.rename(tmp_path / "old")
        train(out, seed=1, tensorboard=True)
        others.update(files(out))

    with pytest.raises(gd.TrainingError, match="run was moved or removed"):
        train(out, on_epoch=replace, tensorboard=True)
    assert files(out) == others
    resumed = train(tmp_path / "old", resume=True)
    assert without_times(resumed.history) == without_times(train(None).history)


def test_a_removed_folder_is_not_made_again(tmp_path):
    with pytest.raises(gd.TrainingError, match="moved or removed"):
        train(tmp_path / "run", on_epoch=lambda _: (tmp_path / "run").rename(tmp_path / "gone"))
    assert not (tmp_path / "run").exists()


def test_the_folder_may_be_replaced_just_after_any_check(tmp_path, monkeypatch):
    train(tmp_path / "other", seed=1)
    others, guard = files(tmp_path / "other"), RunFolder.guard
    monkeypatch.setattr(
        "gnndask.training.recording.monitors.write_report", lambda *_: None
    )  # it is slow
    for moment in itertools.count():
        out, checks = tmp_path / str(moment), itertools.count()

        def guard_and_replace(self, moment=moment, checks=checks):
            guard(self)
            if threading.current_thread() is threading.main_thread() and next(checks) == moment:
                self.path.rename(f"{self.path}.old")
                shutil.copytree(tmp_path / "other", self.path)

        monkeypatch.setattr(RunFolder, "guard", guard_and_replace)
        try:
            train(out, epochs=1)
        except gd.TrainingError as error:
            assert "moved or removed" in str(error)
            assert files(out) == others
        else:
            break
    assert moment > 20 and not out.with_suffix(".old").exists()
