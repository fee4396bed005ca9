"""Shares a node's GPUs out among workers of several jobs, where the queue assigns none."""

import socket
import subprocess
import sys

QUERY = ["nvidia-smi", "--query-gpu=memory.used,uuid", "--format=csv,noheader,nounits"]

_claims: list[socket.socket] = []


def claim_gpu() -> str:
    """The UUID of the emptiest GPU that no other worker on this node has claimed.

    A claim is a name in Linux's abstract socket namespace. Unlike a lock file, it is seen by
    every user and past a job's private /tmp, and it goes when this process does.
    """
    gpus = _emptiest_first()
    claim = socket.socket(socket.AF_UNIX)
    for uuid in gpus:
        try:
            claim.bind(f"\0gnndask-{uuid}")
        except OSError:
            continue
        _claims.append(claim)
        return uuid
    claim.close()
    sys.exit(f"This job was assigned no GPU, and other workers have all {len(gpus)} of the node's.")


def _emptiest_first() -> list[str]:
    try:
        listed = subprocess.run(QUERY, capture_output=True, text=True, check=True, timeout=60)
    except (OSError, subprocess.SubprocessError) as error:
        sys.exit(f"This job was assigned no GPU, and nvidia-smi does not list the node's: {error}")
    rows = [line.split(", ") for line in listed.stdout.splitlines()]
    rows.sort(key=lambda row: int(row[0]) if row[0].isdigit() else 0)  # it may be [N/A]
    return [uuid for _, uuid in rows]
