"""Stands in for kubectl, the operator and the nodes: containers become processes on loopback.

It shows that a manifest's commands, variables and Secret make a cluster, and nothing about
Kubernetes itself. Its state is in the working folder.
"""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

SCHEDULER = Path("scheduler.json")


def stored(kind):
    return json.loads(Path(f"{kind}.json").read_text())


def start(pod, name, replacements, *flags):
    (container,) = pod["spec"]["containers"]
    variables = {"DASK_WORKER_NAME": name}
    for each in container["env"]:
        if source := each.get("valueFrom", {}).get("secretKeyRef"):
            assert source["name"] == stored("secret")["metadata"]["name"]
        variables[each["name"]] = (
            stored("secret")["stringData"][source["key"]] if source else expand(each["value"], {})
        )
    words = [expand(word, variables) for word in container["command"] + container["args"]]
    for old, new in replacements.items():
        words = [word.replace(old, new) for word in words]
    with Path(f"{name}.log").open("w") as log:
        process = subprocess.Popen(
            [*words, *flags], env=os.environ | variables, stdout=log, stderr=log, process_group=0
        )
    Path(f"{name}.pid").write_text(str(process.pid))


def expand(text, variables):
    return re.sub(r"\$\$|\$\((\w+)\)", lambda found: variables[found[1]] if found[1] else "$", text)


def pods():
    with suppress(OSError, ValueError):
        stored("scheduler")
        return [{"ready": True}]
    return [{"ready": False, "state": {"waiting": {"reason": "ContainerCreating"}}}]


async def forward(ports, in_pod):
    """As kubectl does, it ends with all its ports when one connection fails: here, on BREAK."""

    async def copy(reader, writer):
        with suppress(OSError), closing(writer):
            while data := await reader.read(1 << 16):
                if data == b"BREAK":
                    os._exit(1)
                writer.write(data)
                await writer.drain()

    async def relay(port, reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    for near, far in ports:
        server = await asyncio.start_server(partial(relay, in_pod[far]), "127.0.0.1", near or 0)
        near = server.sockets[0].getsockname()[1]
        print(f"Forwarding from 127.0.0.1:{near} -> {far}", flush=True)
    await asyncio.Future()


def main(verb, *words):
    if verb == "create":
        resource = json.load(sys.stdin)
        Path(f"{resource['kind'].lower()}.json").write_text(json.dumps(resource))
        if resource["kind"] == "DaskCluster":
            here = {"0.0.0.0": "127.0.0.1", "8786": "0", "8787": "0"}
            start(resource["spec"]["scheduler"], "pod", here, f"--scheduler-file={SCHEDULER}")
    elif verb == "get":
        labels = {"dask.org/component": "scheduler"}
        pod = {"metadata": {"labels": labels}, "status": {"containerStatuses": pods()}}
        print(json.dumps({"items": [pod]}))
    elif verb == "port-forward":
        cluster, scheduler = stored("daskcluster"), stored("scheduler")
        address = scheduler["address"].partition("://")[2]
        service = {f"{cluster['metadata']['name']}-scheduler:8786": address}
        for number in range(cluster["spec"]["worker"]["replicas"] * (":8786" in words)):
            start(cluster["spec"]["worker"], f"pod-{number}", service)
        in_pod = {"8786": address.partition(":")[2], "8787": scheduler["services"]["dashboard"]}
        asyncio.run(forward([word.split(":") for word in words[2:]], in_pod))
    elif verb == "delete":
        assert stored(words[0])["metadata"]["name"] == words[1]
        Path(f"{words[0]}.json").unlink()
        for path in Path().glob("*.pid") if words[0] == "daskcluster" else ():
            with suppress(ProcessLookupError):
                os.killpg(int(path.read_text()), signal.SIGKILL)
    else:
        sys.exit(f"unknown command {verb}")


if __name__ == "__main__":
    assert sys.argv[1:3] == ["--context=test", "--namespace=graphs"]
    main(*sys.argv[3:])
