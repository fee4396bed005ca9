import pickle

import numpy as np
import pytest

from gnndask.runs.report import units
from gnndask.runs.report.classes import MOST_IN_MATRIX, MOST_ROWS, class_scores
from gnndask.runs.report.curve import MOST_SPANS, Curve
from gnndask.runs.report.digest import MOST_PARTITIONS, Digester, Recipe
from tests.made_up_runs import event, record, summary


def digester(history=(), **options):
    made = Digester("run", Recipe(None, None, {}), summary(**options))
    made.epochs(history)
    return made


@pytest.mark.parametrize(("epochs", "every"), [(1, 1), (MOST_SPANS, 1), (5000, 1), (9000, 7)])
def test_a_thinned_curve_keeps_its_ends_and_its_extremes(epochs, every):
    values = np.random.default_rng(epochs).standard_normal(epochs + 1)
    curve, given = Curve(), {epoch: values[epoch] for epoch in range(1, epochs + 1, every)}
    for epoch, value in given.items():
        curve.add(epoch, value)
    curve.add(epochs + 1, np.nan)
    kept = dict(curve.points())
    assert kept.items() <= given.items() and list(kept) == sorted(kept)
    assert {1, max(given), min(given, key=given.get), max(given, key=given.get)} <= kept.keys()
    assert min(len(given), MOST_SPANS) <= len(kept) <= 2 * MOST_SPANS + 2
    assert max(np.diff(list(kept)), default=0) <= max(every, 4 * epochs / MOST_SPANS)


def test_a_digest_stops_growing():
    made, sizes, records = digester(), [], [record(epoch) for epoch in range(1, 98)]
    for epoch in range(1, 8001):
        made.epochs([records[epoch % 97] | {"epoch": epoch}])
        made.event(event(epoch, "recovered"))
        if epoch in (1990, 7990):
            sizes.append(len(pickle.dumps(made.digest())))
    assert sizes[1] < 1.05 * sizes[0] < 150_000
    digest = made.digest()
    assert digest.recoveries == digest.earlier_events + len(digest.events) == 8000


@pytest.mark.parametrize("task", ["classes", "regression"])
def test_the_best_epoch_is_known_ahead_of_the_summary(task):
    history = [record(epoch, task=task, splits=("val",) * (epoch % 2)) for epoch in range(1, 400)]
    ended = summary(history, task=task)
    best = digester(history, task=task).digest().best
    assert best.epoch == ended["best_epoch"] < 399
    assert best.scores["val"].items() <= ended["val"].items()


def test_loads_are_typical_of_the_present_partitions():
    history = [record(epoch, partitions=5 if epoch < 9 else 3) for epoch in range(1, 12)]
    history[-1]["partitions"][0]["compute_seconds"] = 50
    digest = digester(history).digest()
    times = [[each["compute_seconds"] for each in line["partitions"]] for line in history[-3:]]
    typical = np.median(times, axis=0)
    assert [load.compute_seconds for load in digest.loads] == list(typical)
    assert (digest.partitions, digest.workers, digest.slowest.worker) == (3, 3, "w2")
    assert digest.imbalance == pytest.approx(typical.max() / typical.mean())


def test_of_many_partitions_the_slowest_are_kept():
    digest = digester([record(1, partitions=1000)]).digest()
    assert [load.partition for load in digest.loads] == list(range(1000 - MOST_PARTITIONS, 1000))
    assert digest.partitions == 1000


def test_of_many_classes_the_largest_are_kept_with_all_their_nodes():
    names = [f"c{at}" for at in range(3000)]
    scores = class_scores(summary([record(1)], classes=names))["test"]
    assert [row["name"] for row in scores.rows] == names[-MOST_ROWS:]
    confusion = scores.confusion
    assert (confusion.names, confusion.left_out) == (names[-MOST_IN_MATRIX:], 3000 - MOST_IN_MATRIX)
    nodes = np.sum(confusion.counts, axis=1) + confusion.others
    assert list(nodes) == [row["total"] for row in scores.rows[-MOST_IN_MATRIX:]]
    assert confusion.mistakes[0] == ("c2999", "c0", 3000)


def test_figures_are_rounded_before_their_unit_is_chosen():
    seconds = [0, 0.00123, 0.9996, 99.4, 100, 3590, 7260]
    expected = ["0 ms", "1.23 ms", "1 s", "99.4 s", "1.7 min", "1 h 0 min", "2 h 1 min"]
    assert list(map(units.duration, seconds)) == expected
    assert list(map(units.size, [0, 999, 999_700, 1.25e9])) == ["0 B", "999 B", "1 MB", "1.25 GB"]
