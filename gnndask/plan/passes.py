"""From a network to the programs of its two passes."""

from gnndask.errors import InputError
from gnndask.nn import batch_statistics, ops
from gnndask.nn.gradients import RULES
from gnndask.nn.network import Network
from gnndask.nn.value import Value, in_order
from gnndask.plan.program import Program, Result, descendants, rewrite
from gnndask.plan.request import Request

LOSS = Result("loss")
TALLY = Result("tally")


def training_forward(network: Network, request: Request) -> Program:
    scale = 1.0 if request.summed_loss else 1 / request.graph.training_nodes
    return {LOSS: ops.SoftmaxCrossEntropy(scale)(network.logits)}


def differentiate(program: Program, nodes: int) -> Program:
    """Add the gradient of each trained parameter, and the update of each running statistic."""
    seed = program[LOSS]
    program = dict(program)
    learns = descendants(
        program, lambda value: isinstance(value.op, ops.Parameter) and value.op.trained
    )
    forward = in_order(seed.inputs)
    norms = (value for value in forward if isinstance(value.op, ops.BatchNorm))
    for running, update in batch_statistics.running_updates(norms, nodes).items():
        assert isinstance(running.op, ops.Parameter)
        program[Result("update", running.op.name)] = update

    gradients = {seed.inputs[0]: seed}
    for value in reversed(forward):
        op = value.op
        if value not in learns or value not in gradients:
            continue
        if isinstance(op, ops.Parameter):
            program[Result("gradient", op.name)] = gradients[value]
            continue
        for source, part in zip(
            value.inputs, RULES[type(op)](op, value, gradients[value]), strict=True
        ):
            if part is not None and source in learns:
                gradients[source] = gradients[source] + part if source in gradients else part
    return program


def evaluation_forward(network: Network, request: Request) -> Program:
    """With no dropout, and batch norm by its running statistics."""
    program = {TALLY: ops.SoftmaxCrossEntropy(None)(network.logits)} if request.evaluate else {}
    for name in request.outputs:
        program[Result("output", name)] = (
            network.logits if name == "logits" else _embeddings(network)
        )

    def rule(_: Value, value: Value) -> Value | None:
        if isinstance(value.op, ops.Dropout):
            return value.inputs[0]
        if isinstance(value.op, ops.BatchNorm):
            return batch_statistics.normalise(value, *value.inputs[3:])
        return None

    return rewrite(program, rule)


def _embeddings(network: Network) -> Value:
    """The result of the model's last activation."""
    for value in reversed(in_order([network.logits])):
        if value.per_node and isinstance(value.op, ops.Relu | ops.Sigmoid):
            return value
    raise InputError("This model has no hidden layer, and so no embeddings.")
