"""Reads a run's folder for a report, whether or not the run has ended."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gnndask.errors import InputError
from gnndask.runs.folder import METRICS, RunFolder
from gnndask.runs.report.digest import Digest, Digester, Recipe

MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError)


def read_digest(path: Path, name: str, recipe_of: Callable[[dict[str, Any]], Recipe]) -> Digest:
    folder = RunFolder(path)
    try:
        summary = folder.read_summary()
        digester = Digester(name, recipe_of(summary["settings"]), summary)
        digester.epochs(folder.read_metrics())
        for event in folder.read_events():
            with suppress(*MISSHAPEN):
                digester.event(event)
        return replace(digester.digest(), time=(path / METRICS).stat().st_mtime)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    except MISSHAPEN as error:
        raise InputError(f"The run {path} is damaged: {error!r}.") from None
