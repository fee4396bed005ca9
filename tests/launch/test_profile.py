import socket
from dataclasses import fields
from types import SimpleNamespace

import psutil
import pytest

from gnndask.cli.flags import TRAIN_OPTIONS
from gnndask.cluster.launch.network import address_of
from gnndask.cluster.launch.profile import ALSO_OF_TRAINING, LAUNCHERS, Queue, read_profile
from gnndask.errors import InputError
from gnndask.options import declared_options

SLURM = {"launcher": '"slurm"', "memory": '"4GB"', "walltime": '"1h"', "interface": '"lo"'}


@pytest.fixture
def read(tmp_path):
    def read(text="", **lines):
        path = tmp_path / "profile.toml"
        keys = (SLURM | lines).items() if lines else ()
        text = "".join(f"{name} = {value}\n" for name, value in keys if value is not None) + text
        path.write_bytes(text.encode())
        return read_profile(path)

    return read


def test_a_profile_as_people_type_it_reads_as_a_clean_one(read):
    typed = read(
        '\ufeff[Cluster]\r\nLauncher = " SLURM"\r\nINTERFACE = "lo"\r\naccount = 1234\r\n\r\n'
        '[resources.worker]\r\nworkers = "4"\r\nWorkers-Per-Job = 2\r\ngpu = "Yes"\r\n'
        'memory = "4 g"\r\nwalltime = 01:00:00\r\nsetup = """\r\nmodule load a\r\n\r\nb\r\n"""\r\n'
        "[Env]\r\nLower_case = 1\r\n[Train]\r\nWeight-Decay = 0.5\r\n"
    )
    assert typed == Queue(
        launcher="slurm",
        interface="lo",
        account="1234",
        workers=4,
        workers_per_job=2,
        gpu=True,
        memory=4 * 2**30,
        walltime=3600,
        setup=("module load a", "b"),
        env={"Lower_case": "1"},
        train={"weight_decay": 0.5},
    )
    assert typed.tls and typed.dashboard == "127.0.0.1:8787"


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("walltime", '"2-03:04:05"', 183845),
        ("walltime", '"100:00:00"', 360000),
        ("walltime", '"1h30m"', 5400),
        ("walltime", '"1.5 days"', 129600),
        ("walltime", '"90 min"', 5400),
        ("memory", '"1.5GiB"', 3 * 2**29),
        ("memory", '"500M"', 500 * 2**20),
        ("dashboard", "9000", "127.0.0.1:9000"),
        ("dashboard", '":9000"', "127.0.0.1:9000"),
        ("dashboard", '"0.0.0.0:9000"', "0.0.0.0:9000"),
    ],
)
def test_values(read, name, text, value):
    assert getattr(read(**{name: text}), name) == value


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ({"launcher": '"sge"'}, "The launchers are local, "),
        ({"launcher": None}, 'no line such as launcher = "slurm"'),
        ({"interface": None}, "needs a line such as interface = "),
        ({"memory": None, "train": '{ memory = "4GB" }'}, r"Move it above \[train\]"),
        ({"train": '{ Queue = "gpu" }'}, r"queue in .* Move it above \[train\]"),
        ({"wokers": 2}, "no key 'wokers'.*Did you mean workers"),
        ({"partition": '"gpu"'}, "Did you mean queue"),
        ({"epochs": 2}, r"go under \[train\]"),
        ({"image": '"x"'}, "A slurm profile has no key 'image'"),
        ({"workers": 0}, "workers in .* is a whole number from 1 to 4096, not 0"),
        ({"workers": "true"}, "whole number"),
        ({"workers": 3, "workers_per_job": 2}, "3 workers do not fill jobs of 2"),
        ({"workers": 1, "Workers": 2}, "sets workers twice"),
        ({"memory": 4000}, "a size with its unit"),
        ({"walltime": '"04:00"'}, "written as"),
        ({"walltime": 60}, "written as"),
        ({"gpu": 4}, "true or false"),
        ({"queue": '"a\\ntouch ran"'}, "one word"),
        ({"queue": '"a --exclusive"'}, "one word"),
        ({"worker_interface": '"$(id)"'}, "one word"),
        ({"env": '{ "A;B" = "secret" }'}, r"a table of variables[^;]*$"),
        ({"train": 1}, r"write it as \[train\]"),
        ({"version": 2}, "has version 2, and this gnndask reads 1"),
        ({"launcher": "slurm"}, 'Text needs quotes, as in launcher = "slurm"'),
        ({"workers": "two"}, "Cannot read the profile .*line 5"),
    ],
)
def test_a_mistake_is_named(read, lines, message):
    with pytest.raises(InputError, match=message):
        read(**lines)


def test_no_option_of_training_is_taken_for_a_misplaced_key():
    keys = {each.name for kind in LAUNCHERS.values() for each in fields(kind)}
    options = {each.name for each in declared_options(*TRAIN_OPTIONS)}
    assert keys & options == set(ALSO_OF_TRAINING)


def test_hosts(read):
    ssh = 'launcher = "ssh"\ninterface = "auto"\nhosts = '
    assert read(ssh + '"a, ada@b.example:22"').hosts == ("a", "ada@b.example:22")
    for hosts in ("[]", '["a", "a"]', '["-oProxyCommand=x"]', '["a:99999"]', "[1]"):
        with pytest.raises(InputError, match="a list of different hosts"):
            read(ssh + hosts)


def test_the_scheduler_listens_on_one_address(monkeypatch):
    known = {"lo": "127.0.0.1", "eth0": "192.0.2.1", "ib0": "192.0.2.2"}
    listed = {
        name: [SimpleNamespace(family=socket.AF_INET, address=address)]
        for name, address in known.items()
    }
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: listed)
    monkeypatch.setattr(psutil, "net_if_stats", dict)
    monkeypatch.setattr(socket, "gethostbyname", lambda _: "192.0.2.2")
    assert [address_of(name) for name in known] == list(known.values())
    assert address_of("auto") == "192.0.2.2" and address_of("auto", "192.0.2.1") == "192.0.2.1"
    monkeypatch.setattr(socket, "gethostbyname", lambda _: "127.0.1.1")  # as on Debian
    assert address_of("auto") == "192.0.2.1"
    with pytest.raises(InputError, match=r"no interface 0\.0\.0\.0\. It has lo \(127"):
        address_of("0.0.0.0")
