"""The order of the rewrites, from a network to a plan."""

from collections.abc import Callable
from dataclasses import replace

from gnndask.nn import ops
from gnndask.nn.network import Network
from gnndask.nn.value import Value, in_order
from gnndask.plan import linear_maps, passes
from gnndask.plan.constants import constant_values, hoisted_values, mark_frozen
from gnndask.plan.fuse import fuse
from gnndask.plan.horizontal_fusion import join_edge_ops
from gnndask.plan.kernel_ops import BARRIERS, makes_slabs
from gnndask.plan.lower import lower, slice_columns
from gnndask.plan.masked_gradients import mask_gradients
from gnndask.plan.normalised_inputs import skip_norm_gradient
from gnndask.plan.packed_products import pack_in_products
from gnndask.plan.parameters import ParameterLayout
from gnndask.plan.plan import Buffer, Phase, Plan, Stage, Step
from gnndask.plan.precision import multiply_in_bfloat16, store_in_bfloat16
from gnndask.plan.program import Program, merge_repeats, results_of
from gnndask.plan.recompute import all_forward_values, free_to_recompute, recompute
from gnndask.plan.request import Request, Rewrite
from gnndask.plan.restrict import restrict_evaluation, restrict_rows
from gnndask.plan.simplify import simplify
from gnndask.plan.skipped_results import skip_masked_results
from gnndask.plan.sweeps import group_into_stages, swept_rows
from gnndask.plan.transfer_ops import SendMasks

# Which forward values to compute again, given the program and its hoisted values.
RecomputePolicy = Callable[[Program, set[Value]], set[Value]]


def make_plan(
    network: Network, request: Request, recomputed: RecomputePolicy = free_to_recompute
) -> Plan:
    if request.probe:  # these would read the features of every node
        request = replace(request, rewrites=request.rewrites & ~(Rewrite.HOIST | Rewrite.SPARSE))
    if request.recompute_all:
        recomputed = all_forward_values
    on, ensemble = request.rewrites, len(network.members) > 1

    def hoisted(program: Program) -> set[Value]:
        return hoisted_values(program) if Rewrite.HOIST in on else set()

    def optimised(program: Program) -> Program:
        stay = request.train and not request.handed_gradient  # a caller's loop may set any weight
        return _optimise(mark_frozen(program, network) if stay else program, request, ensemble)

    program = optimised(passes.evaluation_forward(network, request))
    if request.train:
        program |= optimised(passes.training_forward(network, request))
    # Evaluation sees the weights that the next training pass starts from.
    share = request.alternate and Rewrite.SHARE in on
    program = merge_repeats(program, among=None if share else hoisted(program))
    if request.train and Rewrite.RECOMPUTE in on:
        program = recompute(program, recomputed(program, hoisted(program)))
    program = fuse(program, hoisted(program), chains=Rewrite.FUSE in on)
    if request.device == "cpu" and Rewrite.SKIP in on:  # cuBLAS cannot skip results
        program = skip_masked_results(program)
    if request.device == "cuda" and Rewrite.FUSE in on:
        program = pack_in_products(program, hoisted(program))

    stages, buffers = _stages(program, hoisted(program), Rewrite.BATCH in on, request.sliced)
    results = {result: buffers[value] for result, value in program.items()}
    if request.precision == "bfloat16":
        narrowed = multiply_in_bfloat16 if request.device == "cuda" else store_in_bfloat16
        stages = narrowed(stages, results.values())
    if request.drop_training:
        stages = [stage for stage in stages if stage.phase not in (Phase.FORWARD, Phase.TRAIN)]
        results = {result: buffer for result, buffer in results.items() if not result.training}
    return Plan(request, ParameterLayout(network.parameters), tuple(stages), results)


def _optimise(program: Program, request: Request, ensemble: bool) -> Program:
    """Rewrite one pass: reorder its forward ops, differentiate, simplify and lower."""
    on, graph = request.rewrites, request.graph
    tidy = simplify if Rewrite.SIMPLIFY in on else merge_repeats
    sparse = graph.sparse_features and Rewrite.SPARSE in on
    program = tidy(program)
    if Rewrite.NARROW in on:
        program = linear_maps.multiply_weights_first(program)
        program = linear_maps.aggregate_on_narrower_side(program, request, sparse)
        program = linear_maps.multiply_features_apart(program)
        if request.device == "cpu":
            program = linear_maps.fold_identities(program)
    if sparse:
        program = linear_maps.multiply_sparse_features(program)

    def constants(program: Program) -> set[Value]:
        return constant_values(program) if Rewrite.HOIST in on else set()

    if results_of(program, "loss") and Rewrite.RESTRICT in on:
        subsets = len(graph.subset_sizes)
        program = restrict_rows(program, subsets, constants(program), not request.probe)
    # In 16 bits the plan decides where rows are rounded, and predictions have to match the scores.
    elif graph.scored_sizes and Rewrite.RESTRICT in on and request.precision == "float32":
        program = restrict_evaluation(program, len(graph.scored_sizes), constants(program))
    program = merge_repeats(mask_gradients(program, request))
    if results_of(program, "loss"):
        program = tidy(passes.differentiate(program, request))
        if request.device == "cpu" and Rewrite.SKIP in on:
            program = tidy(skip_norm_gradient(program, constants(program)))
    if ensemble and Rewrite.HORIZONTAL_FUSION in on:
        program = tidy(join_edge_ops(program, constants(program)))
    return lower(tidy(slice_columns(program)) if request.sliced else program, request)


def _stages(
    program: Program, hoisted: set[Value], batches: bool, eager: bool
) -> tuple[list[Stage], dict[Value, Buffer]]:
    values = in_order(program.values())
    trained = [value for result, value in program.items() if result.training]
    evaluated = [value for result, value in program.items() if not result.training]
    shared = set(in_order(trained)) & set(in_order(evaluated))

    def frontier(inside: set[Value]) -> list[Value]:
        read = {s for value in values if value not in inside for s in value.inputs}
        read.update(program.values())
        return [value for value in values if value in inside and value in read]

    done: set[Value] = set()
    forward = results_of(program, "forward")
    roots = frontier(hoisted), frontier(shared | hoisted), evaluated, forward, trained
    groups = [
        (phase, group)
        for phase, wanted in zip(Phase, roots, strict=True)
        for group in group_into_stages(wanted, done, eager)
    ]

    # The loss is a result for its metric sums, and nobody reads its rows afterwards.
    escapes = {value for result, value in program.items() if result.kind not in ("loss", "metrics")}
    for _, group in groups:
        escapes.update({source for value in group for source in value.inputs} - set(group))
    buffers = {value: _buffer(value, batches and value not in escapes) for value in values}
    stages = [
        Stage(
            phase,
            swept_rows(group[0]),
            tuple(Step(tuple(buffers[s] for s in value.inputs), buffers[value]) for value in group),
        )
        for phase, group in groups
    ]
    return stages, buffers


def _buffer(value: Value, stays_in_sweep: bool) -> Buffer:
    op = value.op
    buffer = Buffer(value.rows, value.width, "stored" if value.inputs else "given", op)
    # Kernels look up a single column, such as a scale for each row, by the row's own number.
    whole = value.width == 1 or isinstance(op, BARRIERS) or makes_slabs(op)
    if stays_in_sweep and value.inputs and value.per_node and not whole:
        buffer.storage = "batch"
    if isinstance(op, ops.AllReduce) or (isinstance(op, ops.ColumnSums) and len(value.inputs) == 2):
        buffer.precision = "float64"
    elif isinstance(op, SendMasks):
        buffer.precision = "int64"
    return buffer
