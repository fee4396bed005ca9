"""Runs `gnndask submit` as a process, and looks at what it has started."""

import ipaddress
import json
import os
import subprocess
from contextlib import contextmanager, suppress
from functools import cache

import numpy as np
import psutil

import gnndask as gd
from tests.cli.commands import COMMAND, PATIENCE, environment, heed_signals, wait_until

MODEL = ("--hidden", "8", "--dropout", "0.5", "--eval-every", "0")
ENDLESS = ("--epochs", "1000000")
AWKWARD = """it's "$(touch ran)" `touch ran`; $HOME \\ %j"""


def write_profile(folder, /, **keys):
    def toml(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{name} = {toml(each)}" for name, each in value.items()) + "}"
        return json.dumps(value)

    path = folder / "profile.toml"
    path.write_text("".join(f"{name} = {toml(value)}\n" for name, value in keys.items()))
    return path


class Submitted:
    def __init__(self, process, folder):
        self.process, self.folder = process, folder

    @property
    def output(self):
        return (self.folder / "output").read_text()

    def wait_for(self, condition):
        def met():
            running = self.process.poll() is None
            result = condition()
            assert result or running, self.output
            return result

        return wait_until(met)

    def wait_for_text(self, text):
        self.wait_for(lambda: text in self.output)

    def wait_for_epochs(self):
        self.wait_for(lambda: len(records(self.folder / "run")) >= 5)

    def send(self, number):
        """To the whole group, as a terminal does."""
        os.killpg(self.process.pid, number)

    def status(self):
        status = self.process.wait(PATIENCE)
        assert "Traceback" not in self.output, self.output
        return status

    def said(self, label):
        return self.output.split(f"{label}: ")[1].split()[0]


@contextmanager
def submitted(folder, profile, *flags, data="demo", prefix=(), **changes):
    """Trains into folder/run. The folder is the home too."""
    path = write_profile(folder, **profile)
    command = [*prefix, *COMMAND, "submit", path, data, "--out", "run", *MODEL, *flags]
    with (
        (folder / "output").open("w") as output,
        subprocess.Popen(
            command,
            cwd=folder,
            env=environment(HOME=str(folder), **changes),
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=heed_signals,
        ) as process,
    ):
        try:
            yield Submitted(process, folder)
        finally:
            process.kill()


def records(run, after=0):
    with suppress(FileNotFoundError):
        lines = (run / "metrics.jsonl").read_text().split("\n")
        return [json.loads(line) for line in lines[after:-1]]
    return []


@cache
def _losses_in_one_process():
    run = gd.train(gd.GCN(hidden=[8], dropout=0.5), "demo", epochs=5, eval_every=0)
    return [record["loss"] for record in run.history]


def assert_trained_as_in_one_process(run, workers):
    first = records(run)[:5]
    np.testing.assert_allclose([each["loss"] for each in first], _losses_in_one_process(), 1e-4)
    partitions = first[-1]["partitions"]
    assert len({each["worker"] for each in partitions}) == workers
    assert workers == 1 or all(each["halo_bytes"] > 0 for each in partitions)


def marked(mark):
    """The processes that have inherited the variable MARK with this value."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("MARK") == mark:
                found.append(process)
    return found


def assert_on_loopback(processes, least):
    """From /proc, since they may be in another network namespace."""
    addresses = []
    for process in processes:
        sockets = set()
        for link in os.scandir(f"/proc/{process.pid}/fd"):
            with suppress(FileNotFoundError):
                sockets.add(os.readlink(link))  # noqa: PTH115
        for table in ("tcp", "tcp6"):
            with suppress(FileNotFoundError), open(f"/proc/{process.pid}/net/{table}") as rows:  # noqa: PTH123
                for row in map(str.split, rows):
                    if row[3] == "0A" and f"socket:[{row[9]}]" in sockets:  # 0A is listening
                        words = np.frombuffer(bytes.fromhex(row[1].split(":")[0]), ">u4")
                        addresses.append(ipaddress.ip_address(words.astype("=u4").tobytes()))
    assert len(addresses) >= least
    assert all(address.is_loopback for address in addresses), addresses


def assert_keys_are_private(folder, processes):
    (path,) = folder.glob("*/keys.pem")
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    secret = path.read_text().split("BEGIN PRIVATE KEY-----\n")[1].split()[1]
    for process in processes:
        assert secret not in " ".join([*process.cmdline(), *process.environ().values()])
    return path
