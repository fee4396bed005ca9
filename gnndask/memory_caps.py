"""How much more memory this process may take under the caps of a job, a container or a shell."""

import resource
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def rooms_in_groups() -> list[int]:
    """Bytes left in each control group that has a memory limit and holds this process."""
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


def rooms_under_ulimit() -> dict[str, int]:
    """Bytes left under `ulimit -v` and `ulimit -d`, by the phrase that names each one."""
    held = psutil.Process().memory_info()
    caps = {
        "under ulimit -v": (resource.getrlimit(resource.RLIMIT_AS)[0], held.vms),
        "under ulimit -d": (resource.getrlimit(resource.RLIMIT_DATA)[0], getattr(held, "data", 0)),
    }
    return {name: cap - used for name, (cap, used) in caps.items() if cap != resource.RLIM_INFINITY}


def _held_by(group: Path) -> int:
    """By all its processes, such as the other workers of a job. Its file cache is not held."""
    file = group / "memory.stat"
    counts = dict(map(str.split, file.read_text().splitlines())) if file.exists() else {}
    held = sum(int(counts.get(name, 0)) for name in ("anon", "total_rss"))  # cgroups 2 and 1
    return held or psutil.Process().memory_info().rss  # a sandbox may keep no statistics
