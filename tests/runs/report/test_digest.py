import pickle

import numpy as np
import pytest

from gnndask.runs.report import partition_scores, units
from gnndask.runs.report.classes import MOST_IN_MATRIX, MOST_ROWS, class_scores
from gnndask.runs.report.curve import MOST_SPANS, Curve
from gnndask.runs.report.digest import MOST_PARTITIONS, Digester, Invocation
from tests.made_up_runs import event, record, summary


def digester(history=(), **options):
    made = Digester("run", Invocation(None, None, {}), summary(**options))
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
    assert sizes[1] < 1.05 * sizes[0] < 170_000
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


@pytest.mark.parametrize(("task", "score"), [("classes", "accuracy"), ("regression", "rmse")])
def test_the_worst_of_many_partitions_comes_first_with_its_past(task, score):
    history = [record(epoch, partitions=300, task=task) for epoch in range(1, 6)]
    for line in history:
        line["partitions"][0]["val"] = {"total": 0}
    found = digester(history, task=task).digest().by_partition
    values = [each["val"][score] for each in history[-1]["partitions"][1:]]
    expected = sorted(values, reverse=task == "regression")[: partition_scores.MOST_ROWS]
    assert [row.scores["val"][score] for row in found.rows] == expected
    assert (found.count, found.rows[0].partition, found.rows[0].worker) == (300, 299, "w299")
    for name in ("loss", score):
        past = [(line["epoch"], line["partitions"][299]["val"][name]) for line in history]
        assert found.curves[name][299] == past


def test_partitions_are_ranked_by_what_the_run_has():
    only_training = digester([record(1, splits=("train",)), record(2, splits=())]).digest()
    assert (only_training.by_partition.split, only_training.by_partition.epoch) == ("train", 1)
    assert digester([record(1, splits=())]).digest().by_partition is None
    recut = digester([record(1, partitions=2), record(2, partitions=3)]).digest().by_partition
    assert [len(recut.curves["loss"][at]) for at in range(3)] == [2, 2, 1]


def test_thousands_of_partitions_and_a_million_epochs_take_bounded_memory():
    line, history = record(1, partitions=4096), partition_scores.PartitionHistory("f1", "classes")
    few = record(1, partitions=9)
    for epoch in range(1, 10**6 + 1):
        last = line if epoch > 800_000 else few
        last["epoch"] = epoch
        history.add(last)
    history.rank(last)
    assert len(pickle.dumps(history)) < 129 * 4096 * 16
    found = history.digest()
    assert len(pickle.dumps(found)) < 100_000
    epochs = [epoch for epoch, _ in found.curves["loss"][4095]]
    assert epochs[-1] == 10**6 and max(np.diff([800_000, *epochs])) < 10**6 / 64
    assert len(pickle.dumps(digester([line]).digest())) < 60_000


def test_a_run_waits_from_its_last_workers_loss_until_another_joins():
    made, seen = digester([record(1), record(2)]), []
    for kind in ("worker-lost", "worker-lost", "waiting", "worker-joined", "recovered"):
        made.event(event(2, kind))
        seen.append((made.digest().state, made.digest().workers))
    assert seen == [("running", 1), ("running", 0), ("waiting", 0), ("running", 1), ("running", 1)]
    made.epochs([record(3, partitions=1)])
    made.event(event(2, "waiting"))  # as when a folder is read: the epochs, and then the events
    assert (made.digest().state, made.digest().workers) == ("running", 1)


@pytest.mark.parametrize(
    ("cause", "state"), [("It was interrupted.", "stopped"), ("The scheduler was lost.", "failed")]
)
def test_a_summary_with_no_error_key_is_judged_by_the_last_event(cause, state):
    made = digester([record(1)], ending="stopped")
    made.event(event(1, "stopped", f"Stopped after epoch 1. {cause}"))
    assert made.digest().state == state


def test_the_time_left_holds_through_a_slow_spell_and_follows_a_lost_worker():
    made, means = digester(), []
    for epoch in range(1, 3001):
        seconds = 30 if epoch == 1 else 0.04 if epoch > 2900 else 0.02
        made.epochs([record(1) | {"epoch": epoch, "train_seconds": seconds, "eval_seconds": 0}])
        means += [made.digest().mean_epoch_seconds] if epoch in (2, 2900, 3000) else []
    assert means == pytest.approx([0.02, 0.02, 0.02], rel=0.04)
    made.epochs([record(1, 1) | {"epoch": 3001 + at, "train_seconds": 9 - at} for at in range(2)])
    assert made.digest().mean_epoch_seconds == pytest.approx(8.04)


def test_of_many_classes_the_worst_are_kept_and_those_with_no_nodes_come_last():
    names = [f"c{at}" for at in range(3000)]
    made = summary([record(1)], classes=names)
    rows = made["per_class"]["test"]
    rows[5]["f1"], rows[7]["f1"] = 0.0, 0.1
    rows[6] |= {"f1": 0.0, "total": 0}
    scores = class_scores(made)["test"]
    assert [row["name"] for row in scores.rows[:3]] == ["c5", "c7", "c2999"]
    assert (len(scores.rows), scores.left_out) == (MOST_ROWS, 3000 - MOST_ROWS)
    confusion = scores.confusion
    assert {"c5", "c6", "c7", "c8"} < {*confusion.names}  # with those that they are taken for
    assert (len(confusion.names), confusion.left_out) == (MOST_IN_MATRIX, 3000 - MOST_IN_MATRIX)
    nodes = np.sum(confusion.counts, axis=1) + confusion.others
    assert list(nodes) == [11 * (int(name[1:]) + 1) for name in confusion.names]
    assert confusion.mistakes[0] == ("c2999", "c0", 3000)
    last = class_scores({"per_class": {"test": rows[4:8]}})["test"].rows[-1]
    assert (last["name"], last["f1"], last["recall"]) == ("c6", None, None)


def test_a_matrix_of_many_classes_starts_with_the_worst_and_is_not_padded():
    made = summary([record(1)], classes=[f"c{at}" for at in range(120)])
    rows, right = made["per_class"]["test"], [[at, at, 9] for at in range(120)]
    rows[110]["f1"], rows[70]["f1"] = 0.1, 0.2
    made["confusion"]["test"] = [*right, [70, 3, 20], [110, 90, 50], [110, 1, 2]]
    confusion = class_scores(made)["test"].confusion
    assert (confusion.names, confusion.left_out) == (["c110", "c90", "c70", "c3"], 116)
    assert confusion.counts == [[9, 50, 0, 0], [0, 9, 0, 0], [0, 0, 9, 20], [0, 0, 0, 9]]
    assert confusion.others == [2, 0, 0, 0]
    made["confusion"]["test"] = right
    assert class_scores(made)["test"].confusion is None


@pytest.mark.parametrize(
    ("first", "others", "flagged"), [(0.92, 0.65, False), (92, 65, True), (1050, 1000, False)]
)
def test_a_partition_is_slowest_only_by_a_lead_that_matters(first, others, flagged):
    line = record(1, partitions=4)
    for entry in line["partitions"]:
        entry["compute_seconds"] = (others if entry["partition"] else first) / 1000
    assert digester([line]).digest().is_uneven == flagged


def test_scores_keep_their_whole_digits():
    values = [26911.3, 9999.7, 1234.567, 0.5, 0.0012345, 0, -1.7e9, 3e-7, 1e30]
    expected = "26,911 10,000 1,234.57 0.5000 0.001234 0.0000 -1,700,000,000 3.000e-07 1.000e+30"
    assert " ".join(map(units.number, values)) == expected


def test_figures_are_rounded_before_their_unit_is_chosen():
    seconds = [0, 0.00123, 0.9996, 99.4, 100, 3590, 7260]
    expected = ["0 ms", "1.23 ms", "1 s", "99.4 s", "1.7 min", "1 h 0 min", "2 h 1 min"]
    assert list(map(units.duration, seconds)) == expected
    assert list(map(units.size, [0, 999, 999_700, 1.25e9])) == ["0 B", "999 B", "1 MB", "1.25 GB"]
