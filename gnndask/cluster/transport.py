"""Chooses between NCCL and Dask's connections for each worker group of a run."""

from typing import Literal

from gnndask.cluster.heartbeat_monitor import Member
from gnndask.cluster.worker_group import WorkerGroup
from gnndask.runtime.runner import OnEvent

Asked = Literal["auto", "dask", "nccl"]

ENCRYPTED = ("tls://", "wss://")
OVER_DASK = "Rows go over Dask's connections"


class Transport:
    """Starts NCCL where it is wanted, and reports each change in how rows travel."""

    def __init__(self, asked: Asked, on_event: OnEvent) -> None:
        self._asked, self._on_event, self._said = asked, on_event, ""
        self._using: set[Member] = set()
        self._failed: set[Member] = set()  # NCCL is tried again once one of these has left

    def connect(self, group: WorkerGroup, device: str) -> None:
        members, self._using = set(group.members), set()
        if len(members) == 1 or self._asked == "dask" or set() < self._failed <= members:
            return
        if device != "cuda":
            if self._asked == "nccl":
                self._say("transport-failed", f"{OVER_DASK}, since NCCL is only for GPUs.")
        elif self._asked == "auto" and any(m.address.startswith(ENCRYPTED) for m in members):
            advice = "On a network that you trust, --transport nccl is faster."
            self._say("transport", f"{OVER_DASK}, since NCCL would not encrypt them. {advice}")
        elif reason := group.start_nccl():
            self._failed = members
            self._say("transport-failed", f"{OVER_DASK}, since NCCL cannot start. {reason}")
        else:
            self._using = members
            self._say("transport", "Rows go from GPU to GPU, over NCCL.")

    def give_up_nccl(self) -> None:
        """Leave it out of the last try of a step, in case it is what fails."""
        if self._using:
            self._failed = self._using
            self._say("transport-failed", f"{OVER_DASK}, since the tries with NCCL have failed.")

    def _say(self, kind: str, message: str) -> None:
        if message != self._said:
            self._said = message
            self._on_event(kind, message)
