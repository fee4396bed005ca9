"""What a report is measured with, and the GPU's memory as its driver reports it."""

import hashlib
import os
import platform
import subprocess
from contextlib import suppress
from datetime import date
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import pynvml

from benchmarks.workloads import HERE
from gnndask.backends.cuda.devices import require_gpu

ROOT = HERE.parent
CORES = len(os.sched_getaffinity(0))
PACKAGES = (
    *("cupy-cuda12x", "cupy-cuda13x", "nvidia-cublas", "torch", "torch-geometric"),
    *("numpy", "numba", "distributed"),
)


class Machine:
    """The first GPU that CUDA sees. Nothing here opens a context on it."""

    def __init__(self, options):
        require_gpu()
        import cupy

        gpu = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
        self.emulated = "emulated" in gpu.lower()
        try:
            pynvml.nvmlInit()
            driver = pynvml.nvmlSystemGetDriverVersion()
            self._handle = pynvml.nvmlDeviceGetHandleByPciBusId(cupy.cuda.Device(0).pci_bus_id)
        except pynvml.NVMLError as error:
            driver, self._handle = f"unknown (NVML: {error})", None
        caveats = {
            "**Made in emulation, with no GPU: times and memory mean nothing.** ": self.emulated,
            f"**The graphs are scaled by {options.scale:g}.** ": options.scale != 1,
            "**A quick run, with fewer epochs and seeds than stated.** ": options.quick,
        }
        self.setup = "".join(text for text, holds in caveats.items() if holds) + (
            f"Commit {options.commit or commit()} (gnndask/ is the Git tree "
            f"{tree_id(ROOT / 'gnndask').hex()[:10]}) on {date.today()}: {gpu}, driver {driver}, "
            f"{CORES} cores, {', '.join(versions())}."
        )

    def used_bytes(self):
        """By all processes, since a container may hide whose is whose. None if NVML cannot tell."""
        if self._handle is not None:
            with suppress(pynvml.NVMLError):
                return pynvml.nvmlDeviceGetMemoryInfo(self._handle).used
        return None


def versions():
    yield f"Python {platform.python_version()}"
    for name in PACKAGES:
        with suppress(PackageNotFoundError):
            yield f"{name} {version(name)}"


def commit():
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "--git-dir=.git", "describe", "--always", "--dirty"]
        return subprocess.check_output(command, cwd=ROOT, text=True, stderr=subprocess.PIPE).strip()
    return "unknown"


def tree_id(folder: Path) -> bytes:
    """A folder's id in Git, found without Git. `git log --find-object=ID` then names the commit."""

    def object_id(kind, content):
        return hashlib.sha1(b"%s %d\0%s" % (kind, len(content), content)).digest()

    entries = b""
    for path in sorted(folder.iterdir(), key=lambda path: path.name + "/" * path.is_dir()):
        if path.is_file():
            mode = b"100755" if path.stat().st_mode & 0o100 else b"100644"
            entries += b"%s %s\0%s" % (
                mode,
                path.name.encode(),
                object_id(b"blob", path.read_bytes()),
            )
        elif path.name != "__pycache__" and (inner := tree_id(path)) != object_id(b"tree", b""):
            entries += b"40000 %s\0%s" % (path.name.encode(), inner)
    return object_id(b"tree", entries)
