"""A real sshd, which accepts only a key that the test makes."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.cli.commands import wait_until

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")


@contextmanager
def running_sshd(folder, address, prefix=()):
    """The folder is the home of whoever logs in, and has the key pairs `host` and `user`."""
    pytest.importorskip("asyncssh")
    if not SSHD or (os.geteuid() == 0 and not Path("/run/sshd").is_dir()):
        pytest.skip("needs sshd, and as root the folder /run/sshd")
    for key in (folder / "host", folder / "user"):
        if not key.exists():
            subprocess.run(["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", key], check=True)
    settings = (
        *(f"ListenAddress {address}", f"HostKey {folder}/host", "PidFile none"),
        *(f"AuthorizedKeysFile {folder}/user.pub", "StrictModes no"),
        *("AuthenticationMethods publickey", f"SetEnv HOME={folder}"),
    )
    config, log = folder / f"{address}.config", folder / f"{address}.log"
    config.write_text("\n".join(settings))
    with subprocess.Popen([*prefix, SSHD, "-D", "-f", config, "-E", log]) as server:
        try:
            wait_until(lambda: log.exists() and "listening" in log.read_text())
            yield
        finally:
            server.terminate()
