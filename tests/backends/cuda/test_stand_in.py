"""All that emulation offers in CuPy's name is in the real CuPy, which imports with no device."""

import inspect
import re
import sys
from functools import partial, reduce
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace

import pytest

from gnndask.backends.cuda import blas
from tests.emulation import arrays, emulated_cupy, kernels, machine

cupy = pytest.importorskip("cupy", reason="needs the cupy-api extra")
pytest.importorskip("cupy.cuda.nccl")

# What the parts of the stand-in ask of each other
OWN = {
    *("counts", "note_work", "may_touch", "run_until", "wait_for", "has_passed"),
    *("copy_to_device", "copy_to_host", "defer", "begin_beside"),
}
# What the stand-in gives without its class being named
UNNAMED = {"RawKernel": kernels.RawKernel}


def offered(stand_in, path=""):
    """Each public name at any depth, with what the stand-in has there."""
    for name in dir(stand_in):
        if name in OWN or (name.startswith("_") and name not in ("__call__", "__enter__")):
            continue
        value = inspect.getattr_static(stand_in, name, None)
        value = getattr(stand_in, name) if not inspect.isclass(stand_in) else value
        if value is None:
            continue
        yield path + name, value
        inner = value.func if isinstance(value, partial) else value
        is_ours = getattr(inner, "__module__", "").startswith("tests.") and not inspect.isroutine(
            inner
        )
        is_error = inspect.isclass(inner) and issubclass(inner, Exception)
        if isinstance(inner, SimpleNamespace) or (is_ours and not is_error):
            yield from offered(inner, f"{path}{name}.")


def everything():
    with emulated_cupy():
        found = dict(offered(sys.modules["cupy"]))
    return found | dict(offered(SimpleNamespace(**UNNAMED))) | {"RawKernel": None}


def real_parameters(function):
    """Their names, and which are required. Cython gives some signatures only in a docstring."""
    first_line = (function.__doc__ or "").strip().partition("\n")[0]
    if written := re.fullmatch(r"[\w.]+\((.*)\)(?: -> .+)?", first_line):
        parts = [part for part in written[1].split(", ") if part not in ("", "*")]
        found = {part.split("=")[0].split()[-1]: not re.search(r"[=*]", part) for part in parts}
    else:
        given = inspect.signature(function).parameters.values()
        found = {each.name: each.default is each.empty for each in given}
    return {name.lstrip("*"): needed for name, needed in found.items() if name != "self"}


def differences(stand_in, real):
    if isinstance(stand_in, int):
        return [] if stand_in == real else [f"is {real}, not {stand_in}"]
    if not callable(stand_in) or (inspect.isclass(real) and issubclass(real, Exception)):
        return []
    ours = [each for each in inspect.signature(stand_in).parameters.values() if each.name != "self"]
    theirs = real_parameters(real)
    by_position = [each.name for each in ours if each.kind is not each.KEYWORD_ONLY]
    optional = {each.name for each in ours if each.default is not each.empty}
    names = {each.name for each in ours}
    found = [f"has no {name}" for name in names - theirs.keys()]
    found += [f"needs {n}" for n, needed in theirs.items() if needed and n not in names - optional]
    in_order = list(theirs)[: len(by_position)] == by_position
    return found if in_order else [*found, f"takes {list(theirs)}, not {by_position}"]


@pytest.mark.parametrize(("path", "stand_in"), everything().items(), ids=everything())
def test_each_name_and_signature_is_cupys(path, stand_in):
    assert not differences(stand_in, reduce(getattr, path.split("."), cupy))


def test_the_walk_reaches_every_kind_of_name():
    assert everything().keys() >= {
        *("cuda.cublas.gemmEx", "cuda.runtime.CUDA_R_16BF", "cuda.Stream.wait_event"),
        *("cuda.MemoryPointer.memset_async", "ndarray.get", "RawKernel.__call__"),
        *("cuda.nccl.NcclCommunicator.recv", "cuda.nccl.NCCL_UINT8", "cuda.nccl.groupEnd"),
    }


def test_a_wrong_name_order_or_value_is_noticed():
    get = cupy.ndarray.get
    assert not differences(arrays.DeviceArray.get, get)
    assert differences(lambda stream, wait=True: None, get)
    assert differences(lambda order, stream: None, get)
    assert differences(lambda: None, cupy.ndarray.set)
    assert differences(machine.CUDA_R_16BF + 1, cupy.cuda.runtime.CUDA_R_16BF)


def test_the_backend_uses_none_of_the_stand_ins_own_names():
    sources = (each for each in files("gnndask.backends.cuda").iterdir() if each.is_file())
    assert not OWN & {name for each in sources for name in re.findall(r"\.(\w+)", each.read_text())}


def test_the_math_mode_that_cupy_does_not_name_is_cublass():
    from cuda.pathfinder import find_nvidia_header_directory

    header = Path(find_nvidia_header_directory("cublas"), "cublas_api.h").read_text()
    (value,) = re.findall(r"CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = (\d+)", header)
    assert int(value) == blas.DISALLOW_REDUCED_PRECISION_REDUCTION
