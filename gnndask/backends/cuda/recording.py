"""Launches that are packed once, and then replayed."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Call(NamedTuple):
    function: Callable[..., object]
    arguments: tuple[Any, ...]


class Recording:
    """Calling it does what `work` does, by the calls that `capture(work)` lists the first time."""

    def __init__(
        self, work: Callable[[], object], capture: Callable[[Callable[[], object]], list[Call]]
    ) -> None:
        self._work, self._capture = work, capture
        self._calls: list[Call] | None = None

    def __call__(self) -> None:
        if self._calls is None:
            self._calls = self._capture(self._work)
        for function, arguments in self._calls:
            function(*arguments)

    def forget(self) -> None:
        """For when memory that the calls point to has moved."""
        self._calls = None
