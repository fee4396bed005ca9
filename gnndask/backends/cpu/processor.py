"""What the kernels need to know about the processor."""

import platform
from pathlib import Path

from llvmlite.binding import get_host_cpu_name
from numba.core import config
from numba.core.codegen import get_host_cpu_features

_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")


_NAMED = vars(config)["CPU_FEATURES"]
FEATURES = set((get_host_cpu_features() if _NAMED is None else _NAMED).split(","))


def _registers() -> tuple[int, int]:
    """The bytes and the number of the vector registers that Numba compiles for."""
    if "+avx512f" in FEATURES:
        return 64, 32
    if FEATURES & {"+avx", "+avx2"}:
        return 32, 16
    return 16, 16 if platform.machine() == "x86_64" else 32


def cache_bytes(level: int, usual: int) -> int:
    """The size of a data cache, where Linux tells it."""
    for cache in _CACHES.glob("index*"):
        try:
            told = [(cache / name).read_text().strip() for name in ("level", "type", "size")]
        except OSError:
            continue
        if told[0] == str(level) and told[1] != "Instruction" and told[2].endswith("K"):
            return int(told[2][:-1]) << 10
    return usual


REGISTER_BYTES, REGISTERS = _registers()
# What a multiply-add takes in one go. Zen 4 works on its registers half by half.
UNIT_BYTES = min(REGISTER_BYTES, 32 if get_host_cpu_name() == "znver4" else 64)
LAST_CACHE_BYTES = cache_bytes(3, usual=16 << 20)
# Whether the second-level cache has room to ask for rows far ahead, which hides most of a miss
PREFETCHES_FAR = cache_bytes(2, usual=512 << 10) > 512 << 10
