"""The parts that show whether results on the GPU are right."""

import re
import shutil
import sys
import tempfile
from collections import Counter
from functools import cache, partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from benchmarks.gpu_report.graphs import store_of
from benchmarks.gpu_report.machine import CORES
from benchmarks.gpu_report.runner import Failed, Skipped, last_words
from benchmarks.workloads import WORKLOADS

# How far a loss may be from float32's elsewhere, relative. The first is the tests' own limit.
TOLERANCES = {"float32": 5e-5, "tf32": 2e-3, "bfloat16": 2e-2}
PRECISIONS = tuple(TOLERANCES)
SLOWLY = "--dropout 0.5 --lr 0.001"
TEST_SECONDS = 180  # for one test


def tests(runner):
    return {"pytest -m gpu": partial(_tests, runner)}


def _tests(runner):
    with tempfile.TemporaryDirectory() as folder:
        record = Path(folder, "tests.xml")
        options = f"-m gpu -q -rfE --tb=short -n {CORES // 2} --timeout {TEST_SECONDS}".split()
        options += ["--continue-on-collection-errors", f"--junitxml={record}"]
        pytest = sys.executable, "-m", "pytest"
        finished = runner.run(*pytest, *options, share=1, check=False, echo=True)
        if not record.exists():
            raise Failed(last_words(finished.output))
        return count_tests(record, finished.status)


def count_tests(record, status):
    """A sentence from pytest's JUnit XML, as a failure unless some passed and none failed."""
    counts, failed = Counter(), []
    for case in ElementTree.parse(record).iter("testcase"):
        tags = {child.tag for child in case}
        if tags & {"failure", "error"}:
            failed.append(f"`{case.get('classname')}::{case.get('name')}`")
        else:
            counts["skipped" if "skipped" in tags else "passed"] += 1
    found = f"{counts['passed']} passed, {len(failed)} failed and {counts['skipped']} were skipped."
    if status or failed or not counts["passed"]:
        raise Failed(" ".join([found, f"Exit status {status}.", *failed[:10]]))
    return found


def cora(runner):
    def measure(precision):
        folder = runner.options.cora
        if not folder:
            raise Skipped("Name Cora's folder with --cora.")
        seeds, epochs = (2, 3) if runner.options.quick else (10, 200)
        folder = Path(folder).resolve() if Path(folder).exists() else folder
        return runner.run_module("cora", folder, precision, seeds, epochs).result()

    return {precision: partial(measure, precision) for precision in PRECISIONS}


def checks(runner):
    @cache
    def losses(name, device, precision, epochs):
        options = f"{WORKLOADS[name].options} {SLOWLY} --eval-every 0 --epochs {epochs}"
        options += f" --device {device} --precision {precision}"
        return [each["loss"] for each in runner.train(store_of(name, runner.options), options)[1]]

    def against_the_cpu(name, precision):
        epochs = 3 if runner.options.quick else 12
        found = losses(name, "cuda", precision, epochs)
        return compare(
            found, losses(name, "cpu", "float32", epochs), precision, "the CPU's float32"
        )

    def killed_worker():
        killed_at, epochs = (1, 30) if runner.options.quick else (12, 100)
        found, lost_at, _ = kill_a_worker(runner, "arxiv", killed_at, epochs)
        agreement = compare(
            found, losses("arxiv", "cuda", "float32", epochs), "float32", "one worker's"
        )
        return f"Of two workers, one was killed at epoch {lost_at}. {agreement}"

    names = [name for name in ("arxiv", "arxiv-gat") if name in runner.options.workloads]
    sanitized = {"arxiv": "--precision bfloat16 --metric roc-auc", "arxiv-gat": ""}
    return {
        **{
            f"{name}, {precision}": partial(against_the_cpu, name, precision)
            for name in names
            for precision in PRECISIONS
        },
        **({"arxiv, a killed worker": killed_worker} if "arxiv" in names else {}),
        **{
            f"{name}, compute-sanitizer": partial(_sanitize, runner, name, sanitized[name])
            for name in names
        },
    }


def compare(found, expected, precision, whose):
    """A sentence on how far two runs' losses differ, as a failure if that is too far."""
    if len(found) != len(expected):
        raise Failed(f"It has {len(found)} epochs, not {len(expected)}.")
    difference = np.max(np.abs(np.array(found, float) / np.array(expected, float) - 1))
    said = f"The losses of {len(found)} epochs were within {difference:.0e} of {whose}."
    if not difference <= TOLERANCES[precision]:
        raise Failed(f"{said} The limit is {TOLERANCES[precision]:.0e}.")
    return said


def kill_a_worker(runner, name, killed_at, epochs, under=()):
    """The run's losses, the epoch at which it noticed, and its events."""
    victims = []

    def watch(client, folder):
        metrics = folder / "metrics.jsonl"
        if not victims and metrics.exists() and metrics.read_text().count("\n") >= killed_at:
            victims.extend(each for each in client.children() if "worker" in str(each.cmdline()))
            victims[-1].kill()

    options = f"{WORKLOADS[name].options} {SLOWLY} --eval-every 0 --epochs {epochs}"
    store = store_of(name, runner.options)
    _, metrics, events = runner.train(store, f"{options} --device cuda --workers 2", under, watch)
    lost = [event["epoch"] for event in events if event["kind"] == "worker-lost"]
    if not lost:
        raise Failed("The run ended before it had lost a worker.")
    return [each["loss"] for each in metrics], lost[0], events


def _sanitize(runner, name, more):
    program = shutil.which("compute-sanitizer") or shutil.which(
        "/usr/local/cuda/bin/compute-sanitizer"
    )
    if not program or runner.machine.emulated:
        raise Skipped("It needs compute-sanitizer and a real GPU.")
    options = f"{WORKLOADS[name].options} {SLOWLY} --device cuda --epochs 2 {more}"
    under = program, "--error-exitcode", 1
    finished, *_ = runner.train(store_of(name, runner.options), options, under)
    if not re.search(r"ERROR SUMMARY: 0 errors", finished.output):
        raise Failed(last_words(finished.output))
    return "It found nothing in two epochs" + (f" with `{more}`." if more else ".")
