from typing import NamedTuple

import numpy as np
import pytest
from safetensors.numpy import load_file

import gnndask as gd
from gnndask.runs import checkpoint
from gnndask.runs.checkpoint import Checkpoint, read_checkpoint, write_checkpoint


class OtherState(NamedTuple):
    epoch: int
    score: float | None
    arrays: np.ndarray | None
    ending: str | None = None


@pytest.fixture(autouse=True)
def any_fields(monkeypatch):
    monkeypatch.setattr(checkpoint, "State", OtherState)


@pytest.mark.parametrize(
    "array",
    [
        None,
        np.array([np.nan, -np.inf, -0.0], np.float32),
        np.zeros((0, 3)),
        np.array(7),
        np.array([True, False]),
        np.arange(12, dtype=np.uint8).reshape(3, 4).T,
        np.arange(12, dtype=np.float16)[::2],
    ],
    ids=repr,
)
def test_a_state_of_any_fields_comes_back_exactly(array, tmp_path):
    states = OtherState(np.int64(2**60 + 1), 0.1 + 0.2, array, "end"), OtherState(3, np.nan, array)
    write_checkpoint(Checkpoint(states[0], {"graph": "é"}, 4, states[1]), tmp_path / "file")
    found = read_checkpoint(tmp_path / "file")
    assert (found.identity, found.recoveries, found.state.ending) == ({"graph": "é"}, 4, "end")
    np.testing.assert_equal((found.state, found.before_last), states)
    if array is not None:
        np.testing.assert_array_equal(found.state.arrays, array, strict=True)
        by_library = load_file(tmp_path / "file")["state.arrays"]
        np.testing.assert_array_equal(by_library, array, strict=True)


def test_every_cut_and_every_changed_byte_is_refused(tmp_path):
    path, state = tmp_path / "file", OtherState(5, 0.5, np.arange(4, dtype=np.float32))
    write_checkpoint(Checkpoint(state, {}), path)
    whole = path.read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(gd.InputError, match=r"not a whole gnndask checkpoint|of version"):
                read_checkpoint(path)


def test_another_version_is_named(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "CHECKPOINT_VERSION", 99)
        write_checkpoint(Checkpoint(OtherState(0, None, None), {}), tmp_path / "file")
    with pytest.raises(gd.InputError, match="is a checkpoint of version 99"):
        read_checkpoint(tmp_path / "file")
