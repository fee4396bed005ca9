"""SeaweedFS as an S3 server on loopback, with keys of its own."""

import json
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

HOST, KEY, SECRET = "127.0.0.1", "test-key", "test-secret"
START_SECONDS = 90


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in sockets]


@contextmanager
def s3_server(folder):
    """Yields the options that s3fs needs to reach the server."""
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [
        f"{s}.port{kind}" for s in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags = {
        **ports,
        "dir": ".",
        "ip": HOST,
        "ip.bind": HOST,
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 16,
        "master.electionTimeout": "1s",
        "volume.minFreeSpace": "16MiB",
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.config": "s3.json",
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
    }
    command = ["weed", "-logtostderr", "server", *(f"-{k}={v}" for k, v in flags.items())]
    log = folder / "weed.log"
    with log.open("w") as file, subprocess.Popen(command, cwd=folder, stderr=file) as server:
        try:
            deadline = time.monotonic() + START_SECONDS
            while not is_listening(ports["s3.port"]):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            yield {
                "key": KEY,
                "secret": SECRET,
                "endpoint_url": f"http://{HOST}:{ports['s3.port']}",
            }
        finally:
            server.kill()
            for port in ports.values():  # it always makes these, and outside its folder
                for path in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                    path.unlink()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
