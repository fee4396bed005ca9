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
from gnndask.training.recipe import recipe_of


def write_report_of(folders: Sequence[Path], out: Path | None) -> Path:
    """It replaces an earlier report, and no other file."""
    places = {Path(os.path.abspath(folder)): folder for folder in folders}  # noqa: PTH100
    if len(places) > MOST_RUNS:
        raise InputError(f"A report has at most {MOST_RUNS} runs, not {len(places)}.")
    runs = [read_digest(folder, recipe_of) for folder in places.values()]
    names = run_names({run.place: run.place for run in runs})
    runs = [replace(run, name=names[run.place]) for run in runs]
    out = out or (folders[0] / REPORT if len(runs) == 1 else Path(REPORT))
    if os.path.lexists(out) and not is_report(out):
        raise InputError(f"{out} already exists, and is not a report. Choose another --out.")
    write_report(runs, out)
    return out


def mend_report(folder: Path) -> None:
    """It is written after the summary, so a kill may have left it out, or behind."""
    report = folder / REPORT
    if not report.exists() or report.stat().st_mtime < (folder / SUMMARY).stat().st_mtime:
        write_report_of([folder], report)
