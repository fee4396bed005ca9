"""The ways in which one try can fail, sorted by what the runner does about them."""

from gnndask.errors import InputError, TrainingError


class RetryableError(TrainingError):
    """An error that another try may not repeat."""

    address: str | None = None  # of the worker that raised it


class FatalError(InputError):
    """A worker cannot do what it was given, and would say so again."""

    address: str | None = None


class WorkersLost(TrainingError):
    def __init__(self, causes: dict[str, str]) -> None:
        """A sentence for each address."""
        super().__init__(" ".join(causes.values()))
        self.causes = causes


class WorkersCutOff(WorkersLost):
    """They are alive, but their links to some of the others are cut."""
