"""Where parameters start, and which are trained."""

import numpy as np
import pytest

import gnndask as gd
from gnndask.plan.listing import list_stages
from gnndask.training.jobs import make_job
from gnndask.training.settings import Settings
from tests.samples import random_arrays

ARRAYS = random_arrays(0)
MODEL = gd.GCN([8, 8], dropout=0)


@pytest.fixture(scope="module")
def graph():
    return gd.from_arrays(**ARRAYS)


@pytest.fixture(scope="module")
def saved(graph, tmp_path_factory):
    return gd.train(MODEL, graph, epochs=3, seed=9, out=tmp_path_factory.mktemp("saved"))


@pytest.mark.parametrize(
    ("init", "theirs"),
    [
        ("glorot", lambda init, weight: init.xavier_uniform_(weight)),
        ("he", lambda init, weight: init.kaiming_normal_(weight)),
        ("normal", lambda init, weight: init.kaiming_normal_(weight, nonlinearity="linear")),
        ("uniform", lambda init, weight: init.kaiming_uniform_(weight, 5**0.5)),
        ("zeros", lambda init, weight: init.zeros_(weight)),
    ],
)
def test_initialisers_draw_as_pytorchs_do(init, theirs, graph):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    weights = gd.train(gd.GraphSAGE([400, 100], init=init), graph, epochs=0).weights
    expected, points = theirs(torch.nn.init, torch.empty(100, 400)).numpy(), [1, 10, 30, 70, 90, 99]
    found = np.percentile(weights["convs.1.lin_l.weight"], points)
    np.testing.assert_allclose(found, np.percentile(expected, points), atol=0.08 * expected.std())
    assert weights["convs.1.lin_l.bias"].any() == (init == "uniform")


def test_frozen_parameters_stay_and_the_others_move(graph):
    start, end = (
        gd.train(MODEL, graph, epochs=epochs, freeze=["convs.0", "*.2.bias"]).weights
        for epochs in (0, 3)
    )
    stayed = {name for name in start if np.array_equal(start[name], end[name])}
    assert stayed == {"convs.0.lin.weight", "convs.0.bias", "convs.2.bias"}


def test_the_plan_drops_the_gradients_of_frozen_parameters(graph):
    def plan_with(*freeze):
        return make_job(MODEL, graph, Settings(freeze=freeze, eval_every=0))[0].plan(1)

    def aggregations(plan):
        return sum("aggregate" in step for steps in list_stages(plan) for step in steps)

    plan = plan_with("convs.0", "convs.1")
    gradients = {result.name for result in plan.results if result.kind == "gradient"}
    assert gradients == {"convs.2.lin.weight", "convs.2.bias"}
    assert aggregations(plan) < aggregations(plan_with())


@pytest.mark.parametrize("file", ["", "model.safetensors"])
def test_a_run_starts_from_a_saved_one(file, graph, saved):
    run = gd.train(MODEL, graph, epochs=1, init_from=saved.path / file)
    assert run.history[0]["loss"] == pytest.approx(saved.summary["train"]["loss"], rel=1e-6)


def test_every_member_starts_from_a_single_model(graph, saved):
    weights = gd.train(MODEL, graph, epochs=0, members=2, init_from=saved.path).weights
    expected = {f"members.{k}.{name}": each for k in (0, 1) for name, each in saved.weights.items()}
    np.testing.assert_equal(weights, expected)


def test_layers_of_another_shape_start_anew_with_a_warning(saved, caplog):
    other = gd.from_arrays(**random_arrays(1, classes=5), class_names=list("abcde"))
    found = gd.train(MODEL, other, epochs=0, init_from=saved.path).weights
    anew = gd.train(MODEL, other, epochs=0).weights
    np.testing.assert_equal(found, {n: (anew if ".2." in n else saved.weights)[n] for n in anew})
    assert "start anew: convs.2.lin.weight, convs.2.bias" in caplog.text


def test_classes_with_other_names_go_by_position_with_a_warning(saved, caplog):
    other = gd.from_arrays(**ARRAYS, class_names=["a", "b", "c"])
    found = gd.train(MODEL, other, epochs=0, init_from=saved.path).weights
    np.testing.assert_equal(found, saved.weights)
    assert "has '0' where this graph has 'a'" in caplog.text


@pytest.mark.parametrize(
    ("name", "shift", "kept"), [("price", 0.1, True), ("price", 100, False), ("weight", 0.1, False)]
)
def test_saved_units_hold_only_for_the_same_targets_at_a_like_scale(name, shift, kept, tmp_path):
    y = np.linspace(0, 1, 60)[:, None]
    first = gd.from_arrays(**ARRAYS | {"y": y}, target_names=["price"])
    second = gd.from_arrays(**ARRAYS | {"y": y + shift}, target_names=[name])
    gd.train(MODEL, first, epochs=0, out=tmp_path)
    mean = gd.train(MODEL, second, epochs=0, init_from=tmp_path).weights["targets.mean"]
    assert mean.item() == pytest.approx(y[ARRAYS["train_mask"]].mean() + shift * (not kept))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"freeze": "convs.0.bais"}, "--freeze names 'convs.0.bais'.* Did you mean convs.0.bias"),
        ({"freeze": "*"}, "no parameters to train: all are frozen"),
        ({"group_lr": "head=1"}, "--group-lr names 'head'.* There are .*convs.0.lin.weight"),
        ({"group_weight_decay": "head=1"}, "--group-weight-decay names 'head'"),
        ({"init_from": "nowhere"}, "neither a run nor a model's file"),
        ({"init_from": __file__}, "is not a whole gnndask model"),
    ],
)
def test_a_mistake_is_named(options, message, graph):
    with pytest.raises(gd.InputError, match=message):
        gd.train(MODEL, graph, **options)


def test_a_saved_model_with_nothing_in_common_is_refused(graph, saved):
    with pytest.raises(gd.InputError, match="No weights of"):
        gd.train(gd.GraphSAGE(), graph, init_from=saved.path)
