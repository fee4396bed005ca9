"""How much of the host's memory this process has, and how much more it may take."""

import psutil

from gnndask.memory_caps import rooms_in_groups


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def available_bytes() -> int:
    """A job or a container is limited by its control group, whatever the machine has free."""
    return min([psutil.virtual_memory().available, *rooms_in_groups()])
