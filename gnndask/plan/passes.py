"""Builds a network's programs for training and for evaluation."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import reduce

from gnndask.errors import InputError
from gnndask.nn import ops
from gnndask.nn.losses import LossOptions
from gnndask.nn.network import Network
from gnndask.nn.tasks import TASKS
from gnndask.nn.value import ALL_NODES, Value, in_order
from gnndask.plan.program import Program, Result, descendants, results_of, rewrite
from gnndask.plan.request import Request


def training_only(network: Network, names: Collection[str]) -> Network:
    """The network with these parameters trained, and all others frozen."""
    return with_parameters(network, lambda op: replace(op, trained=op.name in names))


def with_parameters(network: Network, change: Callable[[ops.Parameter], ops.Parameter]) -> Network:
    def rule(_: Value, value: Value) -> Value | None:
        return change(value.op)() if isinstance(value.op, ops.Parameter) else None

    (logits,) = rewrite({Result("output"): network.logits}, rule).values()
    return replace(network, logits=logits)


def training_forward(network: Network, request: Request) -> Program:
    scale = 1.0 if request.summed_loss else 1 / max(1, request.graph.training_nodes)
    loss = ops.Loss(None, scale) if request.handed_gradient else _loss(request, scale)
    program = {
        Result("loss", member=member): replace(loss, member=member)(logits)
        for member, logits in enumerate(network.members)
    }
    return rewrite(program, _as_evaluated if request.probe else _unmarked)


def differentiate(program: Program, request: Request) -> Program:
    """Add the gradient of each trained parameter, and the update of each running statistic."""
    seeds = results_of(program, "loss")
    program = dict(program)

    def is_wanted(value: Value) -> bool:
        if isinstance(value.op, ops.Parameter):
            return value.op.trained
        return request.probe and isinstance(value.op, ops.Features)

    learns = descendants(program, is_wanted)
    # The last member first, so that the walk backwards meets them in their own order.
    forward = in_order(seed.inputs[0] for seed in reversed(seeds))
    norms = (value for value in forward if isinstance(value.op, ops.BatchNorm))
    for running, update in ops.running_updates(norms, request.graph.nodes).items():
        assert isinstance(running.op, ops.Parameter)
        program[Result("update", running.op.name)] = update
    if request.handed_gradient:
        program |= {Result("forward", member=at): seed.inputs[0] for at, seed in enumerate(seeds)}

    gradients = {seed.inputs[0]: seed for seed in seeds}
    for value in reversed(forward):
        op = value.op
        if value not in learns or value not in gradients:
            continue
        if isinstance(op, ops.Parameter):
            program[Result("gradient", op.name)] = gradients[value]
        elif isinstance(op, ops.Features):
            program[Result("feature_gradient", features=op)] = gradients[value]
        else:
            parts = op.gradient(value, gradients[value])
            for source, part in zip(value.inputs, parts, strict=True):
                if part is not None and source in learns:
                    gradients[source] = gradients[source] + part if source in gradients else part
    return program


def evaluation_forward(network: Network, request: Request) -> Program:
    """The program that scores each member, and an ensemble's mean prediction after them."""
    task, members = request.graph.task, network.members
    pooled = network.logits
    if len(members) > 1 and TASKS[task].continuous:
        pooled = reduce(ops.Add(), members) * (1 / len(members))
    elif len(members) > 1:
        pooled = ops.PoolMembers(len(members), TASKS[task].exclusive)(network.logits)

    program = {}
    for member, logits in enumerate(dict.fromkeys([*members, pooled]) if request.evaluate else ()):
        predicts = logits is pooled and TASKS[task].exclusive
        scoring = replace(_loss(request, None), member=member, predicts=predicts)
        program[Result("metrics", member=member)] = scoring(logits)
    for name in request.outputs:
        rows = {"logits": network.logits, "pooled": pooled}.get(name)
        program[Result("output", name)] = rows or _embeddings(network)
    return rewrite(program, _as_evaluated)


def _loss(request: Request, scale: float | None) -> ops.Loss:
    task = request.graph.task
    form = request.loss_form or LossOptions().loss_form(task)
    return ops.Loss(task, scale, weights=request.loss_weights, form=form)


def _unmarked(_: Value, value: Value) -> Value | None:
    return value.inputs[0] if isinstance(value.op, ops.Embedding) else None


def _as_evaluated(_: Value, value: Value) -> Value | None:
    """Rewrite an op for evaluation: no dropout, and batch norm by running statistics."""
    match value.op:
        case ops.Dropout() | ops.Embedding():
            return value.inputs[0]
        case ops.Attend() as op:
            return replace(op, rate=0.0, numbers=(0,))(*value.inputs)
        case ops.BatchNorm() as op:
            return op.expanded(*value.inputs, running=True)
    return None


def _embeddings(network: Network) -> Value:
    def of(logits: Value) -> Value:
        values = [value for value in reversed(in_order([logits])) if value.rows == ALL_NODES]
        for kinds in (ops.Embedding, ops.Relu | ops.Sigmoid):
            if found := next((value for value in values if isinstance(value.op, kinds)), None):
                return found
        raise InputError("This model has no hidden layer, and so no embeddings.")

    first, *others = map(of, network.members)
    return ops.Join()(first, *others) if others else first
