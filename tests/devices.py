"""Fixtures that run a test on the CPU, in emulation and on a GPU. Nothing here imports Dask."""

from contextlib import contextmanager

import numpy as np
import pytest

from gnndask.backends.cuda.devices import require_gpu
from gnndask.errors import InputError
from tests.emulation import emulated_cupy, missing_requirement

CUDA_PLACES = ["emulated", pytest.param("gpu", marks=pytest.mark.gpu)]


@contextmanager
def _emulation():
    if reason := missing_requirement():
        pytest.skip(reason)
    with emulated_cupy() as counts:
        yield counts


def _device_at(place):
    if place == "cpu":
        yield "cpu"
    elif place == "emulated":
        with _emulation():
            yield "cuda"
    else:
        try:
            require_gpu()
        except InputError:
            pytest.skip("needs a GPU")
        yield "cuda"


@pytest.fixture(params=["cpu", *CUDA_PLACES])
def device(request):
    """The value for `--device`."""
    yield from _device_at(request.param)


@pytest.fixture(params=CUDA_PLACES)
def cuda_device(request):
    yield from _device_at(request.param)


@pytest.fixture
def emulation():
    """Switches emulation on, and gives its live `Counts`."""
    with _emulation() as counts:
        yield counts


@pytest.fixture
def backend(device):
    """A float32 backend, already active."""
    if device == "cpu":
        from gnndask.backends.cpu.backend import CpuBackend

        backend = CpuBackend(threads=2, dtype=np.float32)
    else:
        from gnndask.backends.cuda.backend import CudaBackend

        backend = CudaBackend()
    with backend.active():
        yield backend
