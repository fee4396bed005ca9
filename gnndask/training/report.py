"""A report of run folders."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gnndask.errors import InputError
from gnndask.runs.folder import SUMMARY
from gnndask.runs.report.names import run_names
from gnndask.runs.report.page import MOST_RUNS, REPORT, is_report, write_report
from gnndask.runs.report.read import read_digest
from gnndask.training.invocation import invocation_of


def write_report_of(folders: Sequence[Path], out: Path | None) -> Path:
    """Write the runs' HTML report and return its path. Only an earlier report is replaced."""
    unique = {Path(os.path.abspath(folder)): folder for folder in folders}  # noqa: PTH100
    if len(unique) > MOST_RUNS:
        raise InputError(f"A report has at most {MOST_RUNS} runs, not {len(unique)}.")
    runs = [read_digest(folder, invocation_of) for folder in unique.values()]
    names = run_names({run.place: run.place for run in runs})
    runs = [replace(run, name=names[run.place]) for run in runs]
    out = out or (folders[0] / REPORT if len(runs) == 1 else Path(REPORT))
    if os.path.lexists(out) and not is_report(out):
        raise InputError(f"{out} already exists, and is not a report. Choose another --out.")
    write_report(runs, out)
    return out


def refresh_report(folder: Path) -> None:
    """Rewrite a run's report if a kill left it missing, or older than the summary."""
    report = folder / REPORT
    if not report.exists() or report.stat().st_mtime < (folder / SUMMARY).stat().st_mtime:
        write_report_of([folder], report)
