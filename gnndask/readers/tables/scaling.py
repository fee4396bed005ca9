"""Fits and applies what a recipe does to one column of numbers: fill, rank and standardise."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gnndask.graph.recipe import Record

QUANTILES = 256
DAY = 86_400
CYCLES = {"year": 365.2425 * DAY, "week": 7 * DAY, "day": DAY}  # in seconds


@dataclass(frozen=True)
class Fitting:
    """What to fit to a column. All but standardising a number see the training rows alone."""

    median: bool = False
    quantiles: bool = False
    standardize: bool = False


def fit(record: Record, fitting: Fitting, values: np.ndarray, train: np.ndarray) -> None:
    """Add a column's statistics to its record; for a list, those of the next item.

    `values` hold NaN for an empty cell. Where no training row is filled, the others stand in.
    """
    known = ~np.isnan(values)
    seen = values[known & train if np.any(known & train) else known].astype(np.float64)
    if fitting.median:
        record.setdefault("median", []).append(float(np.median(seen)))
    if fitting.quantiles:
        shares = np.linspace(0, 1, min(QUANTILES, len(seen)))
        record["quantiles"] = np.quantile(seen, shares).tolist()
    if fitting.standardize or "cycles" in record:
        scaled = ranked(record, seen if "cycles" in record else filled(record, -1, values))
        deviation = scaled.std(dtype=np.float64) if np.ptp(scaled) > 0 else 1
        if "cycles" in record and not fitting.quantiles and np.ptp(scaled) == 0:
            deviation = CYCLES["year"]  # other rows may have other dates
        record.setdefault("mean", []).append(float(scaled.mean(dtype=np.float64)))
        record.setdefault("deviation", []).append(float(deviation))


def filled(record: Record, item: int, values: np.ndarray) -> np.ndarray:
    """`values` with the median in place of NaN."""
    empty = np.isnan(values)
    return np.where(empty, np.float64(record["median"][item]), values) if empty.any() else values


def ranked(record: Record, values: np.ndarray) -> np.ndarray:
    """The share of training rows below each value, if the record has quantiles."""
    if "quantiles" not in record:
        return values
    knots, first, ties = np.unique(record["quantiles"], return_index=True, return_counts=True)
    return np.interp(values, knots, (first + (ties - 1) / 2) / max(1, ties.sum() - 1))


def standardized(record: Record, item: int, values: np.ndarray) -> np.ndarray:
    if "mean" not in record:
        return values
    return (values - np.float64(record["mean"][item])) / record["deviation"][item]


def waves(record: Record, seconds: np.ndarray) -> list[np.ndarray]:
    """For a date, the sine and cosine of its place in each of the record's cycles."""
    angles = (2 * np.pi * (seconds / CYCLES[cycle] % 1) for cycle in record.get("cycles", ()))
    return [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
