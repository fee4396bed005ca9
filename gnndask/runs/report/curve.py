"""A figure by epoch, in bounded memory."""

import math

MOST_SPANS = 250

Point = tuple[int, float]


class Curve:
    """Keeps the first and last point, and the lowest and highest of each span of epochs.

    The spans double in length as the run grows. Taking every n-th point would lose the spikes.
    """

    def __init__(self) -> None:
        self._width = 1
        self._spans: dict[int, tuple[Point, Point]] = {}
        self._ends: tuple[Point, ...] = ()

    def add(self, epoch: int, value: float) -> None:
        if not math.isfinite(value):
            return
        point = int(epoch), float(value)
        self._ends = (self._ends[0] if self._ends else point), point
        self._keep(point)
        while len(self._spans) > MOST_SPANS:
            points = self.points()
            self._width, self._spans = 2 * self._width, {}
            for point in points:
                self._keep(point)

    def points(self) -> list[Point]:
        return sorted({*self._ends, *(point for span in self._spans.values() for point in span)})

    def _keep(self, point: Point) -> None:
        span = point[0] // self._width
        low, high = self._spans.get(span, (point, point))
        self._spans[span] = (
            point if point[1] < low[1] else low,
            point if point[1] > high[1] else high,
        )
