"""What the rewrites make of the usual models: counts and sizes, not answers."""

import numpy as np
import pytest

import gnndask as gd
from gnndask import nn
from gnndask.nn import ops
from gnndask.nn.network import Network
from gnndask.nn.value import ALL_NODES, Nodes
from gnndask.plan.kernel_ops import Fused, PackedMatMul, SpMM
from gnndask.plan.memory import Extent, map_memory
from gnndask.plan.plan import Phase
from gnndask.plan.planner import make_plan
from gnndask.plan.program import Result
from gnndask.plan.request import ALL_REWRITES, GraphFacts, Request, Rewrite
from gnndask.plan.transfer_ops import SendHalo
from tests.samples import Written

NODES, TRAINING_NODES, FEATURES, CLASSES = 100_000, 8_000, 100, 40
ACTIVATION = NODES * 256 * 4


class Batching:
    batch_rows, threads, chunks = 512, 2, 2


def plan_of(model, without=None, sparse=False, symmetric=False, **request):
    facts = GraphFacts(NODES, TRAINING_NODES, (TRAINING_NODES,), symmetric, sparse)
    rewrites = ALL_REWRITES ^ without if without else ALL_REWRITES
    request = Request(facts, rewrites=rewrites, **{"evaluate": False} | request)
    return make_plan(Network.trace(model, FEATURES, CLASSES), request)


def steps(plan, kind=object, phase=Phase.TRAIN):
    stages = (stage for stage in plan.stages if stage.phase is phase)
    return [step for stage in stages for step in stage.steps if isinstance(step.op, kind)]


def widths(plan, kind, phase=Phase.TRAIN):
    return [step.output.width for step in steps(plan, kind, phase)]


def activations(plan):
    """The plan's memory, in matrices of width 256."""
    cuts = {ALL_NODES: (0, NODES), Nodes(0): (0, TRAINING_NODES)}
    return (
        map_memory(plan, Extent(cuts, {}, 4, Batching, {None: Batching.batch_rows})).stored_bytes
        / ACTIVATION
    )


@pytest.mark.parametrize("kind", [gd.GCN, gd.GraphSAGE])
@pytest.mark.parametrize("hidden", [16, 256])
def test_features_beside_learned_rows_stay_sparse(kind, hidden):
    plan = plan_of(kind([hidden], node_embedding=8, input_dropout=0.1), sparse=True)
    assert steps(plan, ops.FeatureMatMul)
    assert not any(isinstance(buffer.op, ops.Features | ops.Join) for buffer in plan.buffers)


def test_identities_and_repeats_are_gone():
    def plain(x, classes):
        return nn.linear(nn.relu(nn.linear(x, 8, name="first")), classes)

    def padded(x, classes):
        hidden = nn.linear(nn.dropout(x, 0) * 4 * 0.25 + 0, 8, name="first")
        nn.sigmoid(nn.linear(hidden, 3, name="unused"))
        return nn.linear(nn.relu(nn.relu(hidden)), classes)

    expected, simplified = (steps(plan_of(Written(model))) for model in (plain, padded))
    assert [step.op for step in simplified] == [step.op for step in expected]


def test_the_features_get_no_gradient():
    plan = plan_of(gd.GCN([256], input_dropout=0.5))
    transposed = [step for step in steps(plan, ops.MatMul) if step.op.transposed]
    assert [step.output.width for step in transposed] == [256]


def test_a_bias_before_batch_norm_has_a_gradient_of_exactly_zero():
    plan = plan_of(gd.GraphSAGE([256], norm="batch"))
    assert plan.results[Result("gradient", "convs.0.lin_l.bias")].op == ops.Filled(1, 256, 0.0)


def test_the_first_aggregation_and_its_halo_are_hoisted():
    plan = plan_of(gd.GCN([16]), workers=2)
    assert widths(plan, SendHalo, Phase.CONSTANTS) == [FEATURES]
    assert widths(plan, SendHalo) == [16, 16]
    dropped = plan_of(gd.GCN([16], input_dropout=0.5), workers=2)
    assert widths(dropped, SendHalo, Phase.CONSTANTS) == []
    assert widths(dropped, SendHalo) == [16] * 4


@pytest.mark.parametrize("model", [gd.GCN, gd.GraphSAGE])
def test_aggregation_is_on_the_narrower_side(model):
    plan = plan_of(model([256, 16, 64], input_dropout=0.5))
    assert widths(plan, SpMM) == [FEATURES, 16, 16, CLASSES, CLASSES, 16, 16]


def test_sparse_features_cost_no_dense_product():
    plan = plan_of(gd.GraphSAGE([256], input_dropout=0.5), sparse=True)
    assert not any(isinstance(s.op, ops.Features) for step in plan.steps for s in step.inputs)
    assert {step.op.rate for step in steps(plan, ops.FeatureMatMul)} == {0.5}


def test_a_map_moves_before_every_aggregation_of_sparse_features():
    model = Written(lambda x, classes: nn.linear(nn.aggregate(nn.aggregate(x)), classes))
    plan = plan_of(model, sparse=True)
    assert widths(plan, ops.FeatureMatMul) == [CLASSES] * 2
    assert widths(plan, SpMM) == [CLASSES] * 4


def test_the_last_layer_is_computed_on_training_rows_alone():
    plan = plan_of(gd.GCN([256]))
    forward, backward = (step.op.edges for step in steps(plan, SpMM))
    assert (forward.source_hops, forward.target_hops) == (None, 0)
    assert (backward.source_hops, backward.target_hops) == (0, None)
    assert steps(plan, ops.Loss)[0].output.rows == Nodes(0)


def test_a_layer_is_finished_by_the_kernel_that_aggregates_it():
    first = steps(plan_of(gd.GCN([64], input_dropout=0.5)), SpMM)[0]
    assert [type(op) for op in first.op.epilogue] == [ops.Multiply, ops.Add, ops.Relu, ops.Dropout]


def test_a_product_is_told_what_the_gate_will_zero():
    (backward,) = (s for s in steps(plan_of(gd.GCN([256])), ops.MatMul) if s.op.transposed)
    assert isinstance(backward.inputs[2].op.epilogue[-1], ops.Dropout)


def test_a_symmetric_graph_needs_one_list_of_edges():
    model = gd.GCN([256, 256])
    assert len(plan_of(model, Rewrite.RESTRICT, symmetric=True).edge_sets) == 1
    assert len(plan_of(model, Rewrite.RESTRICT).edge_sets) == 2


def test_memory_is_a_few_activations():
    model = gd.GCN([256, 256], norm="batch")
    assert activations(plan_of(model)) < 4.5
    for rewrite in (Rewrite.REUSE, Rewrite.RECOMPUTE):
        assert activations(plan_of(model, rewrite)) > activations(plan_of(model)) + 0.5
    assert activations(plan_of(model, Rewrite.BATCH)) > activations(plan_of(model))
    assert activations(plan_of(model, precision="bfloat16")) < 0.55 * activations(plan_of(model))


def test_each_further_layer_keeps_one_activation():
    shallow, deep = (activations(plan_of(gd.GCN([256] * n, norm="batch"))) for n in (4, 12))
    assert deep - shallow == pytest.approx(8, abs=0.1)


def test_evaluation_shares_the_first_layer_with_the_next_training_pass():
    plan = plan_of(gd.GCN([256]), evaluate=True)
    assert widths(plan, ops.MatMul, Phase.SHARED) == [256]
    assert widths(plan, ops.MatMul, Phase.EVALUATE) == [CLASSES]
    rarely = plan_of(gd.GCN([256]), evaluate=True, alternate=False)
    assert steps(rarely, phase=Phase.SHARED) == []


def test_local_edges_are_summed_between_sending_a_halo_and_reading_it():
    plan = plan_of(gd.GraphSAGE([64, 64]), workers=2)
    order = [(type(step.op), bool(step.op.route)) for step in steps(plan, SpMM | SendHalo)]
    assert order == [(SendHalo, True), (SpMM, False), (SpMM, True)] * 4


def test_in_bfloat16_halos_are_narrow_and_sums_are_not():
    plan = plan_of(gd.GCN([256, 256]), workers=2, precision="bfloat16")
    assert {step.output.precision for step in steps(plan, SendHalo)} == {"bfloat16"}
    for step in plan.steps:
        if not isinstance(step.op, Fused | SendHalo):
            assert "bfloat16" not in {each.precision for each in (*step.inputs, step.output)}
        if getattr(step.op, "unfinished", False):
            assert step.output.precision == "working"


def test_parameters_are_views_of_one_array():
    layout = plan_of(gd.GCN([5], norm="batch")).parameters
    flat = np.zeros(layout.size)
    for number, view in enumerate(layout.named(flat).values(), 1):
        assert not view.any()
        view[...] = number
    assert np.count_nonzero(flat) == 100 * 5 + 5 * 40 + 40 + 5 * 5
    assert all("running" not in name for name in layout.named(flat[: layout.trained_size]))


def test_a_very_deep_model_is_planned():
    assert len(steps(plan_of(gd.GCN([8] * 100, norm="batch")), SpMM)) == 200


@pytest.mark.parametrize("model", [gd.GCN([256, 256], norm="batch"), gd.GraphSAGE([256, 256])])
def test_a_gpu_multiplies_bfloat16_rows_as_they_are(model):
    plain, plan = (plan_of(model, device="cuda", precision=p) for p in ("float32", "bfloat16"))
    for step in steps(plan, ops.MatMul | ops.WeightGradient):
        from_loss = isinstance(step.inputs[0].op, ops.Loss)  # its few columns go as TF32
        assert {each.precision for each in step.inputs} == {"working" if from_loss else "bfloat16"}
    assert {step.output.precision for step in steps(plan, ops.WeightGradient)} == {"working"}
    assert {step.inputs[0].precision for step in steps(plan, ops.Loss)} == {"working"}

    def wide_passes(plan):
        return sum(s.output.rows == ALL_NODES and s.output.width == 256 for s in steps(plan))

    assert wide_passes(plan) == wide_passes(plain)


@pytest.mark.parametrize("model", [gd.GCN([256, 256], norm="batch"), gd.GraphSAGE([256, 256])])
def test_a_gpus_products_write_the_slabs_that_are_aggregated(model):
    assert widths(plan_of(model, device="cuda"), PackedMatMul) == [256, CLASSES]
    assert widths(plan_of(model), PackedMatMul) == []


def test_gradients_are_made_in_the_flat_array_and_not_in_the_arena():
    plan = plan_of(gd.GraphSAGE([256]))
    assert set(plan.gradients.values()) == set(plan.parameters.spans)
