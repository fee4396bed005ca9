import numpy as np
import pytest

from gnndask.backends.cuda.row_tasks import cut_into_tasks
from gnndask.backends.cuda.tuning import Tuning


def offsets_of(lengths):
    return np.cumsum([0, *lengths], dtype=np.int64)


def rows_of(cut):
    rows = cut.tasks["target"].copy()
    rows[rows < 0] = cut.pieces["target"][~rows[rows < 0]]
    return rows


@pytest.mark.parametrize("window", [1, 64, 5000])
def test_every_edge_is_in_one_task_of_its_own_row_and_window(rng, window):
    lengths = np.minimum(rng.zipf(1.5, 1000) - 1, 5000)
    cut = cut_into_tasks(offsets_of(lengths), Tuning(split_edges=64, sort_window=window))
    tasks, rows = cut.tasks, rows_of(cut)

    owners = np.full(lengths.sum(), -1)
    for (first, count, _), row in zip(tasks.tolist(), rows, strict=True):
        owners[first : first + count] = row
    assert tasks["count"].sum() == lengths.sum()
    np.testing.assert_array_equal(owners, np.repeat(np.arange(1000), lengths))

    written = [*tasks["target"][tasks["target"] >= 0], *cut.joins["target"]]
    assert sorted(written) == list(range(1000))

    short = cut.task_of_row >= 0
    assert tasks["target"][cut.task_of_row[short]].tolist() == np.flatnonzero(short).tolist()
    joins = cut.joins[~cut.task_of_row[~short]]
    assert joins["target"].tolist() == np.flatnonzero(~short).tolist()
    for first, count, row in joins.tolist():
        assert cut.pieces["count"][first : first + count].sum() == lengths[row]

    for number, (first, end) in enumerate(
        zip(cut.window_starts, cut.window_starts[1:], strict=False)
    ):
        assert (rows[first:end] // window == number).all()
        assert (np.diff(tasks["count"][first:end]) <= 0).all()


def test_a_hub_is_shared_out():
    cut = cut_into_tasks(offsets_of([1, 1_000_000, 1]), Tuning())
    assert cut.tasks["count"].max() == 1000
    assert cut.joins.tolist() == [(0, 1000, 1)]


def test_pieces_are_few_however_dense_the_graph(rng):
    lengths = rng.integers(0, 40_000, 20_000)
    tuning = Tuning()
    assert 0 < len(cut_into_tasks(offsets_of(lengths), tuning).pieces) <= 2 * tuning.split_share


def test_edges_past_two_to_the_thirty_one():
    cut = cut_into_tasks(offsets_of([2**31 - 1, 2**31 - 1, 5]), Tuning())
    assert cut.tasks["count"].sum(dtype=np.int64) == 2**32 + 3
    assert cut.tasks[cut.tasks["target"] == 2].tolist() == [(2**32 - 2, 5, 2)]
