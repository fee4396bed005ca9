"""Builds kernels with g++ into shared libraries, which are kept between runs."""

import ctypes
import hashlib
import platform
import shutil
import subprocess
import sys
import tempfile
import threading
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE / ".build_cache"
FLAGS = (
    *("-std=c++17", "-O1", "-fPIC", "-fno-strict-aliasing", f"-I{HERE}"),
    *("-Wall", "-Wno-unknown-pragmas", "-Wno-unused-variable", "-Wno-psabi"),
    "-U_FORTIFY_SOURCE",  # its longjmp refuses to change stacks
)

_building = threading.Lock()


def missing_requirement():
    """Why emulation cannot run here, or None."""
    if sys.platform != "linux":
        return "emulation needs Linux"
    return None if shutil.which("g++") else "emulation needs g++"


def load_kernel(source, name):
    with _building:
        _load_fibres()
        text = f'#include "cuda.h"\n{source}\nEXPORT_KERNEL({name})\n'
        return ctypes.CDLL(str(_build(text, "-fsanitize=alignment,null")))


@cache
def _load_fibres():
    library = _build((HERE / "fibres.cpp").read_text(), "-O2")
    return ctypes.CDLL(str(library), mode=ctypes.RTLD_GLOBAL)


@cache
def _toolchain():
    version = _run("g++", "--version")
    return version + platform.machine() + (HERE / "cuda.h").read_text()


def _build(text, *flags):
    key = "\0".join((_toolchain(), *FLAGS, *flags, text))
    library = CACHE / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.so"
    if not library.exists():
        CACHE.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            compiled, linked = Path(folder, "code.o"), Path(folder, "code.so")
            _run("g++", *FLAGS, *flags, "-c", "-x", "c++", "-", "-o", compiled, stdin=text)
            # Linked apart, so that the sanitizer's own library stays out.
            _run("g++", "-shared", compiled, "-o", linked)
            linked.replace(library)  # whole or not at all, for other processes
    return library


def _run(*command, stdin=None):
    result = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(f"g++ failed:\n{result.stderr}")
    return result.stdout
