"""How much of the host's memory this process has, and how much more it may take."""

from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def available_bytes() -> int:
    """A job or a container is limited by its control group, whatever the machine has free."""
    return min([psutil.virtual_memory().available, *(cap - resident_bytes() for cap in _caps())])


def _caps() -> list[int]:
    lines = MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []
    files = []
    for line in lines:
        _, controller, path = line.split(":", 2)
        name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
        if name:
            group = Path(path.lstrip("/"))
            files += [CGROUPS / controller / folder / name for folder in (group, *group.parents)]
    caps = (file.read_text().strip() for file in files if file.exists())
    return [int(cap) for cap in caps if cap.isdigit()]
