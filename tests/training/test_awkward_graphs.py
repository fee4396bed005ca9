"""Small graphs on which other tools have gone wrong."""

import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy.sparse import csr_array, eye_array
from scipy.special import log_softmax, softmax

import gnndask as gd
from gnndask import nn
from gnndask.graph.partition import Partitioning
from tests.harness import Runner, assert_close, make_job, moved_weights
from tests.histories import losses, read_metrics
from tests.reference import dense
from tests.samples import Written, random_arrays

GCN, SAGE = gd.GCN(hidden=[4], dropout=0), gd.GraphSAGE(hidden=[4], dropout=0)


def arrays_of(nodes, edges, train=None, **more):
    return {
        "edge_index": np.array(edges, int).reshape(-1, 2).T,
        "x": np.random.default_rng(0).standard_normal((nodes, 3)).astype(np.float32),
        "y": np.arange(nodes) % 2,
        "train_mask": np.isin(np.arange(nodes), train or range(nodes)),
    } | more


def a_worker_each(*cuts):
    return Partitioning(cuts, tuple(range(len(cuts))))


def check(model, arrays, device, partitions=1, reference=None, **options):
    """The loss and gradients against finite differences on the dense `reference` graph."""
    graph = gd.from_arrays(**arrays, reorder=False, **options)
    job = make_job(model, graph, device=device)
    weights = moved_weights(job)
    loss, gradients = Runner(job, graph, partitions, dtype=np.float32).gradients(weights)

    def dense_loss(weights):
        return dense.training_loss(job.network, reference or arrays, weights)

    def slopes(name, shape):
        directions = np.eye(np.prod(shape)).reshape(-1, *shape)
        return np.reshape([dense.slope(dense_loss, weights, name, at) for at in directions], shape)

    assert loss == pytest.approx(dense_loss(weights), rel=1e-5)
    assert_close(gradients, {name: slopes(name, at.shape) for name, at in gradients.items()}, 1e-5)
    return gradients


def test_the_mean_over_no_edges_is_zero(device):
    gradients = check(SAGE, arrays_of(2, []), device)
    assert not gradients["convs.0.lin_l.weight"].any() and gradients["convs.0.lin_r.weight"].any()


def test_a_node_that_no_edge_names_is_trained_on(device):
    arrays = arrays_of(3, [(0, 1)])
    check(GCN, arrays, device)
    run = gd.train(GCN, gd.from_arrays(**arrays), epochs=1, device=device)
    assert run.history[0]["train"]["total"] == 3


@pytest.mark.parametrize("model", [GCN, SAGE])
def test_repeated_edges_count_once(model, device):
    once, both_ways = [(0, 1), (2, 1)], [(0, 1), (1, 0), (2, 1), (1, 2)]
    check(model, arrays_of(3, [(0, 1)] * 4 + once), device, reference=arrays_of(3, once))
    given = arrays_of(3, [(1, 0), *once])
    check(model, given, device, reference=arrays_of(3, both_ways), undirected=True)


def test_weights_of_repeats_add_up_and_the_larger_direction_is_kept(device):
    given = arrays_of(3, [(0, 1), (0, 1), (1, 0)], edge_weight=[2.0, 3.0, 4.0])
    check(GCN, given, device)
    merged = arrays_of(3, [(0, 1), (1, 0)], edge_weight=[5.0, 5.0])
    check(GCN, given, device, reference=merged, undirected=True)


def test_a_gcn_has_exactly_one_self_loop_on_each_node(device):
    check(GCN, arrays_of(2, [(0, 0), (0, 1)]), device, reference=arrays_of(2, [(0, 1)]))


@pytest.mark.parametrize("model", [GCN, SAGE])
def test_directed_edges_that_are_cut_use_in_degrees_and_the_transpose(model, device):
    check(model, arrays_of(3, [(0, 2), (1, 2)]), device, a_worker_each(0, 2, 3))


def test_a_negative_weight_is_refused_naming_its_row():
    with pytest.raises(gd.InputError, match=r"(?s)(?=.*-2)(?=.*\b1\b)"):
        gd.from_arrays(**arrays_of(3, [(0, 2), (2, 0)], edge_weight=[3, -2]))


@pytest.mark.parametrize("partitions", [1, 2, a_worker_each(0, 2, 4)])
@pytest.mark.parametrize("trained", [0, 1, 3])
def test_a_path_with_one_training_node(trained, partitions, device):
    path = [(0, 1), (1, 2), (2, 3), (1, 0), (2, 1), (3, 2)]
    check(GCN, arrays_of(4, path, train=[trained]), device, partitions)


def test_empty_partitions_and_workers_are_harmless(device):
    arrays = arrays_of(3, [(0, 1), (1, 2)], train=[0, 1], val_mask=[False, False, True])
    model, graph = gd.GCN(hidden=[4], norm="batch"), gd.from_arrays(**arrays)
    runs = [gd.train(model, graph, epochs=3, partitions=n, device=device) for n in (1, 2, 7)]
    assert len(runs[2].history[0]["partitions"]) == 7
    for run in runs[1:]:
        np.testing.assert_allclose(losses(run.history), losses(runs[0].history), rtol=1e-5)
    check(GCN, arrays, device, a_worker_each(0, 0, 1, 1, 3, 3))


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True
)
def test_a_hub_with_a_million_edges(device):
    nodes = 1_000_001
    leaves, hub = np.arange(1, nodes), np.zeros(nodes - 1, int)
    arrays = arrays_of(nodes, [], edge_index=np.hstack([[leaves, hub], [hub, leaves]]))
    arrays["x"] += 1  # so that the hub's terms pile up, and do not cancel
    arrays["train_mask"][10:] = False
    graph = gd.from_arrays(**arrays, reorder=False)

    def layers(x, classes):
        x = nn.sigmoid(nn.linear(x, classes, bias=False, name="only"))
        return nn.aggregate(nn.aggregate(x, "mean") * 3, "mean")

    job = make_job(Written(layers), graph, device=device)
    weights = moved_weights(job)
    linked = csr_array((np.ones(2 * nodes - 2), tuple(arrays["edge_index"][::-1])))
    mean = (eye_array(nodes) / linked.sum(axis=1)).tocsr() @ linked
    x, wanted = arrays["x"].astype(np.float64), np.eye(2)[arrays["y"][:10]]
    hidden = 1 / (1 + np.exp(-x @ weights["only.weight"]))
    logits = mean[:10] @ (3 * mean @ hidden)
    back = 3 * mean.T @ (mean[:10].T @ (softmax(logits, axis=1) - wanted) / 10)
    for workers in (1, 2):
        runner = Runner(job, graph, workers, workers, np.float32, batch_rows=4096)
        loss, gradients = runner.gradients(weights)
        assert loss == pytest.approx(-(log_softmax(logits, axis=1) * wanted).sum() / 10, rel=1e-5)
        assert_close(gradients, {"only.weight": x.T @ (back * hidden * (1 - hidden))}, 1e-4)


@pytest.mark.parametrize("partitions", [2, a_worker_each(0, 2, 4)])
def test_batch_norm_takes_the_whole_graphs_statistics(partitions, device):
    arrays = arrays_of(4, [], x=np.float32([[0], [0], [10], [10]]), y=np.array([0, 1, 1, 1]))
    model = Written(
        lambda x, classes: nn.linear(
            nn.batch_norm(nn.linear(x, 2), epsilon=1.0, name="norm"), classes
        )
    )
    assert check(model, arrays, device, partitions)["norm.weight"].all()  # by partition it is 0


@pytest.mark.parametrize("missing", [["val"], ["test"], ["val", "test"]])
@pytest.mark.parametrize("metric", ["f1", "roc-auc"])
def test_scores_of_an_empty_split_are_absent(missing, metric, tmp_path):
    arrays = random_arrays(0) | {f"{split}_mask": None for split in missing}
    run = gd.train(GCN, gd.from_arrays(**arrays), epochs=3, metric=metric, out=tmp_path)
    for record in [*read_metrics(tmp_path), run.summary]:
        assert {"train", "val", "test"} - record.keys() == set(missing)
    assert "val" not in missing or run.summary["best_epoch"] == 3


def test_logits_of_ten_thousand_give_a_finite_loss(device):
    arrays = arrays_of(2, [], x=np.float32([[1e4, -1e4], [1e4, -1e4]]))
    model = Written(lambda x, classes: x + nn.parameter(1, 2, init="zeros"))
    run = gd.train(model, gd.from_arrays(**arrays), epochs=2, device=device)
    assert run.history[0]["loss"] == 1e4  # the mean of 0 and 20,000
    assert run.history[1]["train"]["loss"] == pytest.approx(1e4, abs=0.1)


@pytest.mark.parametrize("eval_every", [0, 1, 4])
def test_a_loss_that_turns_nan_stops_the_run_at_the_last_good_model(eval_every, device, tmp_path):
    model = Written(lambda x, classes: nn.linear(nn.batch_norm(nn.linear(x, 4)), classes))
    graph = gd.from_arrays(**random_arrays(0))
    # Each step multiplies the weights by about -1000.
    options = {"optimizer": "sgd", "lr": 1, "weight_decay": 1000, "device": device}
    with pytest.raises(gd.TrainingError, match="NaN or infinite") as caught:
        gd.train(model, graph, epochs=50, eval_every=eval_every, out=tmp_path / "run", **options)
    run = gd.load_run(tmp_path / "run")
    done, best = len(read_metrics(run.path)), run.summary["best_epoch"]
    assert 1 < done < 50 and f"in epoch {done + 1}." in str(caught.value)
    assert (run.summary["ending"], run.summary["epochs"]) == ("diverged", done)
    gd.train(model, graph, epochs=best, eval_every=0, out=tmp_path / "short", **options)
    kept, expected = (load_file(tmp_path / name / "model.safetensors") for name in ("run", "short"))
    assert_close(kept, expected, 1e-6)
    assert all(np.isfinite(array).all() for array in kept.values())
