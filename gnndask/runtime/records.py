"""Combines what the workers measured in an epoch into its line of `metrics.jsonl`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gnndask.graph.graph import SPLITS
from gnndask.graph.kinds import TaskName
from gnndask.runtime.job import Report
from gnndask.runtime.scores import TOTAL, Scores, scores

Record = dict[str, Any]


def combine(reports: Sequence[Report], workers: Sequence[str], metric: str) -> Record:
    first = reports[0]
    losses = np.concatenate([report.losses for report in reports])
    members = [{"loss": float(loss / first.training_nodes)} for loss in losses.sum(axis=0)]
    record: Record = {
        "epoch": first.epoch,
        "loss": float(losses.mean(axis=1).sum() / first.training_nodes),
        "lr": first.lr,
        "train_seconds": max(report.train_seconds for report in reports),
        "eval_seconds": 0.0,
    }
    usages = [
        (worker, report.memory_bytes, usage)
        for worker, report in zip(workers, reports, strict=True)
        for usage in report.usage
    ]
    partitions: list[Record] = [
        {
            "partition": partition,
            "worker": worker,
            "loss_sum": float(losses[partition].mean()),
            "compute_seconds": float(compute),
            "wait_seconds": float(wait),
            "halo_bytes": int(halo_bytes),
            "memory_bytes": memory_bytes,
        }
        for partition, (worker, memory_bytes, (compute, wait, halo_bytes)) in enumerate(usages)
    ]
    if evaluations := [report.evaluation for report in reports if report.evaluation]:
        record["eval_seconds"] = max(report.eval_seconds for report in reports)
        _, totals, ranked, missed = evaluations[0]
        scored: list[Record] = [*members, record] if len(members) > 1 else [record]
        for entry, total, areas in zip(scored, totals, ranked, strict=True):
            entry |= split_scores(total, areas, first.task, metric)
        by_partition = np.concatenate([each.by_partition[:, -1] for each in evaluations])
        added = metric if first.task == "links" else "loss"
        for entry, sums in zip(partitions, by_partition, strict=True):
            own = zip(SPLITS, sums, strict=True)
            entry |= {name: scores(row, first.task, added) for name, row in own if name in record}
        if missed is not None:
            shares = (evaluation.missed_probability or 0 for evaluation in evaluations)
            record["train"]["missed_probability"] = sum(shares)
    return record | ({"members": members} if len(members) > 1 else {}) | {"partitions": partitions}


def split_scores(
    sums: np.ndarray, ranked: np.ndarray, task: TaskName, metric: str
) -> dict[str, Scores]:
    return {
        name: scores(row, task, metric, area)
        for name, row, area in zip(SPLITS, sums, ranked, strict=True)
        if row[TOTAL]
    }
