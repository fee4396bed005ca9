"""The ways in which one try can fail, sorted by what the runner does about them."""

from gnndask.errors import InputError, TrainingError


class RetryableError(TrainingError):
    """An error that another try may not repeat."""

    address: str | None = None  # of the worker that raised it


class FatalError(InputError):
    """A worker cannot do what it was given, and would say so again."""

    address: str | None = None


class WorkersLost(TrainingError):
    """Workers died or fell silent. `causes` has a sentence for each one's address."""

    def __init__(self, causes: dict[str, str]) -> None:
        super().__init__(" ".join(causes.values()))
        self.causes = causes


class WorkersCutOff(WorkersLost):
    """Workers are alive, but cannot reach some of their peers."""
