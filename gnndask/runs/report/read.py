"""Reads a run's folder for a report, whether or not the run has ended."""

import fcntl
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gnndask.errors import InputError
from gnndask.runs.folder import LOCK, METRICS, SUMMARY, RunFolder
from gnndask.runs.report.digest import UNDER_WAY, Digest, Digester, Invocation

MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError)


def read_digest(path: Path, invocation_of: Callable[[dict[str, Any]], Invocation]) -> Digest:
    folder = RunFolder(path)
    try:
        abandoned = _is_abandoned(path)  # first, or a run that ends meanwhile would seem killed
        summary = folder.read_summary()
        digester = Digester(os.path.abspath(path), invocation_of(summary["settings"]), summary)  # noqa: PTH100
        digester.epochs(folder.read_metrics())
        for event in folder.read_events():
            with suppress(*MISSHAPEN):
                digester.event(event)
        digest = digester.digest()
        times = [(path / METRICS).stat().st_mtime, (path / SUMMARY).stat().st_mtime]
        digest = replace(digest, time=max(times))
        return digest.cut_off("killed") if abandoned and digest.state in UNDER_WAY else digest
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    except MISSHAPEN as error:
        raise InputError(f"The run {path} is damaged: {error!r}.") from None


def _is_abandoned(path: Path) -> bool:
    """Whether nobody holds the folder's lock. Where it cannot be tried, somebody may."""
    try:
        with (path / LOCK).open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return False
    return True
