"""How much of the host's memory this process has, and how much more it may take."""

from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def available_bytes() -> int:
    """A job or a container is limited by its control group, whatever the machine has free."""
    return min([psutil.virtual_memory().available, *_rooms_in_groups()])


def _rooms_in_groups() -> list[int]:
    lines = MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []
    files = []
    for line in lines:
        _, controller, path = line.split(":", 2)
        name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
        if name:
            group = Path(path.lstrip("/"))
            files += [CGROUPS / controller / folder / name for folder in (group, *group.parents)]
    caps = {file.parent: file.read_text().strip() for file in files if file.exists()}
    return [int(cap) - _held_by(group) for group, cap in caps.items() if cap.isdigit()]


def _held_by(group: Path) -> int:
    """By all its processes, such as the other workers of a job. Its file cache is not held."""
    file = group / "memory.stat"
    counts = dict(map(str.split, file.read_text().splitlines())) if file.exists() else {}
    held = sum(int(counts.get(name, 0)) for name in ("anon", "total_rss"))  # cgroups 2 and 1
    return max(held, resident_bytes())
