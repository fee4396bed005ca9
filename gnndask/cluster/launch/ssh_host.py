"""What runs on a host of an SSH cluster. Its input closes when the client ends, however it does.

As a command, it keeps the keys in a file for that long. As a preload, it ends the scheduler or the
workers then.
"""

import json
import os
import select
import shutil
import sys
import threading
from contextlib import suppress
from pathlib import Path

from gnndask.cluster.launch import keys
from gnndask.cluster.launch.network import address_of
from gnndask.errors import InputError
from gnndask.version import __version__

READY = "gnndask-ready "  # a login script may print other lines first
KEEPALIVE_SECONDS = 5


def wait_for_client_to_end() -> None:
    """Block until input closes. It writes meanwhile, or sshd would not notice a dead link."""
    with suppress(OSError):
        while not select.select([sys.stdin], [], [], KEEPALIVE_SECONDS)[0]:
            os.write(sys.stdout.fileno(), b"\n")


def dask_setup(server: object) -> None:
    def end_with_client() -> None:
        wait_for_client_to_end()
        os._exit(0)

    threading.Thread(target=end_with_client, daemon=True).start()


def keep_keys() -> None:
    asked = json.loads(sys.stdin.readline())
    if asked["version"] != __version__:
        raise InputError(f"It has gnndask {__version__}, and the client has {asked['version']}.")
    reached_at = os.environ.get("SSH_CONNECTION", "").split()[2:3]
    address = asked["interface"] and address_of(asked["interface"], *reached_at)
    path = Path(asked["path"]).expanduser().absolute()
    try:
        if asked["keys"]:
            keys.make_private_folder(path.parent)
            keys.write_keys(path, asked["keys"])
        print(READY + json.dumps({"address": address, "path": str(path)}), flush=True)
        wait_for_client_to_end()
    finally:
        shutil.rmtree(path.parent, ignore_errors=True)


if __name__ == "__main__":
    try:
        keep_keys()
    except InputError as error:
        sys.exit(str(error))
