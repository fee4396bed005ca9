import pytest

import gnndask as gd
from gnndask.nn import ops
from gnndask.plan import planner, recompute
from gnndask.plan.program import rewrite
from tests.samples import RandomModel, Written, random_arrays
from tests.training.cases import CASES

GATED = Written(
    lambda x, classes: gd.nn.linear(
        gd.nn.sigmoid(gd.nn.dropout(gd.nn.linear(x, 8, name="first"), 0.5)), classes, name="last"
    )
)


@pytest.fixture(scope="module")
def graph():
    return gd.from_arrays(**random_arrays(0))


@pytest.mark.parametrize("name", CASES)
def test_the_built_in_models_pass(name):
    case = CASES[name]
    result = gd.check(case.model, case.graph(), device="cpu", partitions=2, **case.options)
    assert result and max(result.norms.values()) > 1e-3, result.errors


@pytest.mark.parametrize("seed", range(8))
def test_random_models_pass(seed):
    graph = gd.from_arrays(**random_arrays(seed, types=seed % 3, sparse=seed % 4 == 0))
    result = gd.check(RandomModel(seed), graph, device="cpu", seed=seed)
    assert result, result.errors


def test_rounding_that_batch_norm_magnifies_is_no_mismatch():
    """Two biases have a gradient of zero here, and short steps measure only noise."""
    graph = gd.from_arrays(**random_arrays(179, degree=3.5, types=2))
    result = gd.check(RandomModel(179), graph, device="cpu", seed=179)
    assert result and min(result.norms.values()) < 1e-12


def test_the_options_of_train_apply(graph, device):
    options = {"freeze": ["convs.1"], "balance_classes": True, "accumulate": 3, "device": device}
    result = gd.check(gd.GCN(hidden=[8]), graph, precision="bfloat16", **options)
    assert result and result.errors.keys() == {"convs.0.lin.weight", "convs.0.bias"}


@pytest.mark.parametrize("factor", [1.01, 0.0, -1.0, 1e38])
def test_a_wrong_rule_fails_for_the_parameters_behind_it(graph, monkeypatch, factor):
    right = ops.Sigmoid.gradient
    monkeypatch.setattr(ops.Sigmoid, "gradient", lambda *of: [right(*of)[0] * factor])
    result = gd.check(GATED, graph, device="cpu", members=2)
    assert not result
    assert result.failed == [name for name in result.errors if ".first." in name]


def test_a_recomputed_value_that_differs_fails(graph, monkeypatch):
    def with_a_slip(program, chosen):
        again = recompute.recompute(program, chosen)
        kept = recompute.all_forward_values(again, set())
        late = lambda old, new: (  # noqa: E731
            new * 1.001 if isinstance(old.op, ops.Sigmoid) and old not in kept else None
        )
        return rewrite(again, late)

    monkeypatch.setattr(planner, "recompute", with_a_slip)
    errors = gd.check(GATED, graph, device="cpu").errors
    assert errors["last.weight"].recomputed == pytest.approx(1e-3, rel=0.01)
