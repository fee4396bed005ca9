"""The ops at a model's end: the loss, and an ensemble's mean prediction."""

from gnndask.graph.kinds import TaskName
from gnndask.nn.operands import Launch, Operands
from gnndask.nn.tasks import TASKS
from gnndask.nn.value import Op, Shape, Value


class Loss(Op):
    """Adds to each split's metric sums. Its value seeds the backward pass: `scale` times
    the gradient of a training node's loss, and zero for other nodes.

    With no scale it only sums, and has no columns, or one with the class that it predicts.
    With no task, the loss is the caller's, who hands over its gradient.
    """

    task: TaskName | None
    scale: float | None
    member: int = 0  # whose metric sums; an ensemble's own comes after its members'
    weights: tuple[float, ...] | None = None  # of the classes or outputs; see the protocol
    form: tuple[float, ...] = ()  # which of the task's losses; see `nn/losses.py`
    predicts: bool = False

    def shape(self, *inputs: Value) -> Shape:
        return Shape(inputs[0].rows, int(self.predicts) if self.scale is None else inputs[0].width)

    def launches(self, step: Operands) -> list[Launch]:
        (logits,), out = step.inputs, step.output
        if self.task is None:
            return [Launch("map", (step.handed_gradient(), out, step.epilogue(empty=True), 0))]
        task, gradient = TASKS[self.task], None if self.scale is None else out
        known = step.node_array(task.truth), step.node_array("splits")
        weights = step.constant(self.weights or (1.0,) * logits.width)
        given = self.scale or 0.0, gradient, step.metric_sums(), weights, self.form
        return [Launch(task.kernel, (logits, *known, *given, *[out] * self.predicts))]


class PoolMembers(Op):
    """From the members' logits side by side, the logits of their mean probabilities."""

    members: int
    exclusive: bool

    def shape(self, *inputs: Value) -> Shape:
        return Shape(inputs[0].rows, inputs[0].width // self.members)

    def launches(self, step: Operands) -> list[Launch]:
        return [Launch("pool_members", (*step.inputs, step.output, self.exclusive))]
