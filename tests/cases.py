"""Which of a test's cases also run where time is short."""

import pytest


def further_after(count, cases):
    """For `parametrize`: all cases, with those after the first `count` marked as `further`."""
    cases = [case if isinstance(case, tuple) else (case,) for case in cases]
    marks = [()] * count + [pytest.mark.further] * len(cases)
    return [pytest.param(*case, marks=mark) for case, mark in zip(cases, marks, strict=False)]
