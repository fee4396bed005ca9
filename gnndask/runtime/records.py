"""Combines what the workers measured in an epoch into its line of `metrics.jsonl`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gnndask.graph.graph import SPLITS, TRAIN
from gnndask.runtime.job import Metric, Report
from gnndask.runtime.scores import LOSS, TOTAL, scores

Record = dict[str, Any]


def combine(reports: Sequence[Report], workers: Sequence[str], metric: Metric) -> Record:
    trained = np.concatenate([report.train_tallies for report in reports])[:, TRAIN]
    record: Record = {
        "epoch": reports[0].epoch,
        "loss": float(trained[:, LOSS].sum() / trained[:, TOTAL].sum()),
        "train_seconds": max(report.train_seconds for report in reports),
        "eval_seconds": 0.0,
    }
    usages = [
        (worker, usage)
        for worker, report in zip(workers, reports, strict=True)
        for usage in report.usage
    ]
    partitions = [
        {
            "partition": partition,
            "worker": worker,
            "loss_sum": float(trained[partition, LOSS]),
            "compute_seconds": float(compute),
            "wait_seconds": float(wait),
            "halo_bytes": int(halo_bytes),
        }
        for partition, (worker, (compute, wait, halo_bytes)) in enumerate(usages)
    ]
    evaluated = [report.eval_tallies for report in reports if report.eval_tallies is not None]
    if evaluated:
        record["eval_seconds"] = max(report.eval_seconds for report in reports)
        tallies, roc_aucs = np.concatenate(evaluated), reports[0].roc_aucs
        for split, name in enumerate(SPLITS):
            if not tallies[:, split, TOTAL].any():
                continue
            record[name] = scores(tallies[:, split].sum(axis=0), f1=metric == "f1")
            if roc_aucs and not math.isnan(roc_aucs[split]):
                record[name]["roc_auc"] = roc_aucs[split]
            for entry, tally in zip(partitions, tallies[:, split], strict=True):
                entry[name] = scores(tally)
        if missed := [r.missed_probability for r in reports if r.missed_probability is not None]:
            record["train"]["missed_probability"] = sum(missed)
    return record | {"partitions": partitions}
