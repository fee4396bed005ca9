"""A report of run folders, whether or not their runs have ended."""

import fcntl
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gnndask.errors import InputError
from gnndask.runs.files import MALFORMED
from gnndask.runs.folder import LOCK, METRICS, SUMMARY, RunFolder
from gnndask.runs.report.digest import UNDER_WAY, Digest, Digester
from gnndask.runs.report.names import run_names
from gnndask.runs.report.page import MOST_RUNS, REPORT, is_report, write_report
from gnndask.training.invocation import invocation_of


def write_report_of(folders: Sequence[Path], out: Path | None) -> Path:
    """Write the runs' HTML report and return its path. Only an earlier report is replaced."""
    unique = {Path(os.path.abspath(folder)): folder for folder in folders}  # noqa: PTH100
    if len(unique) > MOST_RUNS:
        raise InputError(f"A report has at most {MOST_RUNS} runs, not {len(unique)}.")
    runs = [_read_digest(folder) for folder in unique.values()]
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


def _read_digest(path: Path) -> Digest:
    folder = RunFolder(path)
    with folder.reading():
        abandoned = _is_abandoned(path)  # first, or a run that ends meanwhile would seem killed
        summary = folder.read_summary()
        digester = Digester(os.path.abspath(path), invocation_of(summary["settings"]), summary)  # noqa: PTH100
        digester.epochs(folder.read_metrics())
        for event in folder.read_events():
            with suppress(ValueError, *MALFORMED):
                digester.event(event)
        times = [(path / METRICS).stat().st_mtime, (path / SUMMARY).stat().st_mtime]
        digest = replace(digester.digest(), time=max(times))
        return digest.cut_off("killed") if abandoned and digest.state in UNDER_WAY else digest


def _is_abandoned(path: Path) -> bool:
    """Whether nobody holds the folder's lock. Where it cannot be tried, somebody may."""
    with suppress(OSError), (path / LOCK).open("rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return True
    return False
