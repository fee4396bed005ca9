"""What a model can learn to predict for a node. It imports no NumPy, so `--help` is instant."""

from abc import ABC, abstractmethod
from typing import Any

from gnndask.graph.kinds import TaskName


class Task(ABC):
    """A kind of prediction, with its loss kernel and its default loss and metric."""

    name: TaskName
    output: str  # what one of the model's outputs stands for
    title: str  # of a list of them
    truth: str  # the shard's array that the loss compares them with
    kernel: str  # the backend's method for every loss of this task
    metric_blocks: int  # of a number for each output; see `backends/protocol.py`
    loss: str  # the default
    metric: str  # the default, which a partition's metric sums alone give too
    exclusive = False  # whether a node has exactly one of the outputs
    continuous = False  # whether the outputs are numbers in the user's units, and not logits

    @abstractmethod
    def outputs(self, logits: Any) -> Any:
        """The probabilities or values, from a NumPy array with the outputs in its last axis."""


class Classes(Task):
    """One class for each node."""

    name, output, title, truth, exclusive = "classes", "class", "Classes", "labels", True
    kernel, metric_blocks, loss, metric = "softmax_cross_entropy", 3, "cross-entropy", "accuracy"

    def outputs(self, logits: Any) -> Any:
        from scipy.special import softmax

        return softmax(logits, axis=-1)


class MultiLabel(Task):
    """Any number of labels for each node."""

    name, output, title, truth = "multi-label", "label", "Labels", "targets"
    kernel, metric_blocks, loss, metric = "binary_cross_entropy", 3, "cross-entropy", "f1"

    def outputs(self, logits: Any) -> Any:
        from scipy.special import expit

        return expit(logits)


class Regression(Task):
    """One or more numbers for each node."""

    name, output, title, truth, continuous = "regression", "target", "Targets", "targets", True
    kernel, metric_blocks, loss, metric = "squared_error", 4, "mse", "rmse"

    def outputs(self, logits: Any) -> Any:
        return logits


class Links(Task):
    """Which pairs of nodes are linked. The outputs are rows for `runtime/links/` to decode."""

    name, output, title, metric_blocks, loss, metric = (
        "links",
        "link",
        "Links",
        0,
        "softmax",
        "roc-auc",
    )

    def outputs(self, logits: Any) -> Any:
        return logits


TASKS: dict[str, Task] = {each.name: each() for each in (Classes, MultiLabel, Regression, Links)}
LINKS = (Links.name,)
CLASSIFICATION, REGRESSION = (Classes.name, MultiLabel.name), (Regression.name,)
