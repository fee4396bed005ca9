"""The one estimate of a run's time left, for the terminal and the page."""

from typing import Any

# The mean looks back over about so many epochs or seconds, whichever is longer.
EPOCHS, SECONDS = 200, 120.0


class TimeLeft:
    """A moving mean of the epochs' times, which starts again when the number of workers changes."""

    def __init__(self) -> None:
        self.epoch_seconds: float | None = None
        self._epochs = 0
        self._workers: int | None = None

    def add(self, record: dict[str, Any]) -> None:
        workers = len({each["worker"] for each in record.get("partitions", ())})
        if workers != self._workers:  # their first epoch loads the kernels, so it says nothing
            self.epoch_seconds, self._epochs, self._workers = None, 0, workers
            return
        seconds, mean = record["train_seconds"] + record["eval_seconds"], self.epoch_seconds or 0.0
        self._epochs += 1
        span = min(self._epochs, max(EPOCHS, SECONDS / mean if mean else 0))
        self.epoch_seconds = mean + (seconds - mean) / span
