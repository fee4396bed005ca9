"""Runs one part's measurements as commands, within the part's time."""

import json
import math
import shlex
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.gpu_report.machine import ROOT
from benchmarks.workloads import GNNDASK, timing_environment

COMMAND_SHARE = 3 / 8  # of a part's time, so that a command that hangs leaves time for the rest
POLL_SECONDS = 0.02
STOP_SECONDS = 5  # for an interrupted command to say where it was
SHOWN_CHARACTERS = 200  # of a result, as it comes


class Failed(Exception):
    """A measurement has no result, or a wrong one."""


class Skipped(Exception):
    """What a measurement needs is not on this machine."""


class Finished(NamedTuple):
    output: str
    status: int
    used_bytes: list  # pairs of the time and the GPU's memory in use, from before the start

    def result(self):
        """The last line of JSON."""
        return json.loads([line for line in self.output.splitlines() if line[:1] == "{"][-1])

    def device_bytes(self, since=0):
        """The most that the command added to the GPU's memory in use, or None if unknown."""
        later = [used for at, used in self.used_bytes if at >= since]
        return max(later) - min(used for _, used in self.used_bytes) if later else None


class Runner:
    def __init__(self, part, options, machine, results):
        self.options, self.machine = options, machine
        self._part, self._results = part, results
        self._started, self._seconds = time.monotonic(), 60 * options.minutes

    def measure(self, measurements, at_once=1):
        """Records each function's result under its name, or why it has none."""
        for name in measurements:  # so that a report that is cut off keeps no older result
            self._results.record(self._part, name, "failed", "The report was stopped before this.")
        if at_once == 1:  # in this thread, for Ctrl-C to stop
            for name, function in measurements.items():
                self._measure(name, function)
        else:
            with ThreadPoolExecutor(at_once) as pool:
                list(pool.map(self._measure, measurements, measurements.values()))

    def _measure(self, name, function):
        try:
            status, value = "ok", function()
        except Skipped as reason:
            status, value = "skipped", str(reason)
        except Failed as reason:
            status, value = "failed", str(reason)
        except Exception as error:
            self._log(traceback.format_exc())
            status, value = "failed", repr(error)
        shown = (
            json.dumps(value, ensure_ascii=False)[:SHOWN_CHARACTERS] if status == "ok" else value
        )
        elapsed = time.monotonic() - self._started
        print(f"[{self._part} {elapsed:.0f} s] {name}: {status}: {shown}", flush=True)
        self._results.record(self._part, name, status, value)

    def run(self, *command, share=COMMAND_SHARE, check=True, echo=False, watch=None):
        """Runs it for at most a `share` of the part's time, calling `watch(process)` meanwhile."""
        left = self._started + self._seconds - 2 * STOP_SECONDS - time.monotonic()
        if left <= 0:
            raise Failed("The part had no time left for it.")
        seconds, command = min(left, share * self._seconds), list(map(str, command))
        deadline, output, used_bytes = time.monotonic() + seconds, "", []
        self._log(f"\n$ {shlex.join(command)}\n")

        def poll():
            nonlocal output
            if (used := self.machine.used_bytes()) is not None:
                used_bytes.append((time.time(), used))
            if text := reading.read():
                output += text
                self._log(text)
                if echo:
                    print(text, end="", flush=True)

        with (
            tempfile.NamedTemporaryFile() as writing,
            Path(writing.name).open(errors="replace") as reading,
        ):
            poll()
            environment = timing_environment() | {"PYTHONUNBUFFERED": "1"}
            process = psutil.Popen(
                command,
                cwd=ROOT,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=writing,
                stderr=writing,
            )
            try:
                while (status := process.poll()) is None and time.monotonic() < deadline:
                    poll()
                    if watch:
                        watch(process)
                    time.sleep(POLL_SECONDS)
            finally:
                stop(process)
                poll()
        if status is None:
            raise Failed(f"Stopped after {math.ceil(seconds)} s. {last_words(output)}")
        if status and check:
            raise Failed(f"Exit status {status}. {last_words(output)}")
        return Finished(output, status, used_bytes)

    def run_module(self, name, *arguments, **how):
        """One of this package's commands."""
        return self.run(sys.executable, "-m", f"{__package__}.{name}", *arguments, **how)

    def train(self, data, options, under=(), watch=None):
        """How `gnndask train` finished, and its lines of metrics and of events.

        `watch` gets the process and the run's folder.
        """
        with tempfile.TemporaryDirectory() as folder:
            command = *under, *GNNDASK, "train", data, *options.split(), "--out", folder
            finished = self.run(*command, watch=watch and (lambda it: watch(it, Path(folder))))
            metrics, events = (
                [json.loads(line) for line in Path(folder, name).read_text().splitlines()]
                for name in ("metrics.jsonl", "events.jsonl")
            )
        return finished, metrics, events

    def _log(self, text):
        with self._results.log.open("a") as log:
            log.write(text)


def stop(process):
    """Interrupts it if it still runs, and then kills it and whatever it started."""
    if process.poll() is not None:
        return
    family = [process, *process.children(recursive=True)]
    process.send_signal(signal.SIGINT)
    with suppress(psutil.TimeoutExpired):
        process.wait(STOP_SECONDS)
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    psutil.wait_procs(family, timeout=1)


def last_words(output):
    words = " ".join(" ".join(output.strip().splitlines()[-3:]).split())[-300:]
    return f"It ended with: `` {words} ``" if words else "It printed nothing."
