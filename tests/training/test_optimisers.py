"""Each setting that shapes a step, against PyTorch."""

import numpy as np
import pytest

import gnndask as gd
from tests.reference.pytorch import TorchSage, torch
from tests.samples import random_arrays

ARRAYS, EPOCHS = random_arrays(1), 8
schedules = torch.optim.lr_scheduler


def both(dropout=0.0, layers=None, **options):
    """Our run, and PyTorch's model at its start."""
    graph, layers = gd.from_arrays(**ARRAYS), layers or {}
    model = gd.GraphSAGE([8], dropout=dropout, **layers)
    start = gd.train(model, graph, epochs=0).weights
    run = gd.train(model, graph, epochs=EPOCHS, eval_every=0, **options)
    return run, TorchSage(ARRAYS, start, dropout, layers.get("residual"))


def test_adamw_with_groups_where_the_last_pattern_holds(device):
    run, peer = both(
        optimizer="adamw",
        weight_decay=0.3,
        group_lr={"convs.0": 0.05, "convs.0.lin_r.weight": 0.002},
        group_weight_decay={"*.bias": 0},
        device=device,
    )
    rates = {"convs.0.lin_l.weight": 0.05, "convs.0.lin_l.bias": 0.05}
    rates["convs.0.lin_r.weight"] = 0.002
    groups = [
        {"params": [each], "lr": rates.get(name, 0.01), "weight_decay": 0.3 * ("bias" not in name)}
        for name, each in peer.weights.items()
    ]
    peer.assert_followed_by(run, peer.train(EPOCHS, torch.optim.AdamW(groups))[0])


def warmed(steps, epochs, after):
    rise = schedules.LinearLR(steps, 1 / epochs, total_iters=epochs - 1)
    return schedules.SequentialLR(steps, [rise, after], [epochs])


@pytest.mark.parametrize(
    ("options", "schedule"),
    [
        ({"lr_schedule": "cosine"}, lambda steps: schedules.CosineAnnealingLR(steps, EPOCHS)),
        ({"lr_schedule": "linear"}, lambda steps: schedules.LinearLR(steps, 1, 0, EPOCHS)),
        (
            {"lr_schedule": "step", "lr_decay": 0.3, "lr_decay_every": 3},
            lambda steps: schedules.StepLR(steps, 3, 0.3),
        ),
        ({"warmup": 4}, lambda steps: schedules.LinearLR(steps, 1 / 4, total_iters=3)),
        (
            {"lr_schedule": "cosine", "warmup": 3},
            lambda steps: warmed(steps, 3, schedules.CosineAnnealingLR(steps, EPOCHS - 3)),
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:The epoch parameter")
def test_schedules(options, schedule):
    run, peer = both(optimizer="adamw", weight_decay=0.1, **options)
    steps = torch.optim.AdamW(peer.weights.values(), 0.01, weight_decay=0.1)
    losses, rates = peer.train(EPOCHS, steps, schedule=schedule(steps))
    np.testing.assert_allclose([line["lr"] for line in run.history], rates)
    peer.assert_followed_by(run, losses)


@pytest.mark.parametrize("clip", [0.2, 100])
def test_clipping_comes_after_accumulation_and_before_weight_decay(clip, device):
    keywords = {"lr": 0.2, "momentum": 0.5, "weight_decay": 0.1}
    run, peer = both(0.4, optimizer="sgd", clip=clip, accumulate=3, device=device, **keywords)
    steps = torch.optim.SGD(peer.weights.values(), **keywords)
    peer.assert_followed_by(run, peer.train(EPOCHS, steps, clip=clip, accumulate=3)[0])


def test_frozen_parameters_are_neither_decayed_nor_counted_in_the_norm(device):
    keywords = {"lr": 0.2, "weight_decay": 0.1}
    run, peer = both(optimizer="sgd", freeze="convs.0.lin_l", clip=0.1, device=device, **keywords)
    trained = [each for name, each in peer.weights.items() if "convs.0.lin_l" not in name]
    losses, _ = peer.train(EPOCHS, torch.optim.SGD(trained, **keywords), clip=0.1)
    peer.assert_followed_by(run, losses)


def test_a_residual_and_an_output_layer():
    run, peer = both(0.4, {"residual": True, "output_layer": True})
    losses, _ = peer.train(EPOCHS, torch.optim.Adam(peer.weights.values(), 0.01))
    peer.assert_followed_by(run, losses)
