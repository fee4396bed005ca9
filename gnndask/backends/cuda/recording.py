"""Launches that are packed once, and then replayed."""

from collections.abc import Callable

Call = Callable[[], object]


class Recording:
    """Captures the calls that `work` makes when first called, and replays them from then on."""

    def __init__(self, work: Call, capture: Callable[[Call], list[Call]]) -> None:
        self._work, self._capture = work, capture
        self._calls: list[Call] | None = None

    def __call__(self) -> None:
        if self._calls is None:
            self._calls = self._capture(self._work)
        for call in self._calls:
            call()

    def forget(self) -> None:
        """Drop the captured calls, because memory that they point to has moved."""
        self._calls = None
