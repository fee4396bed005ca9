import numpy as np
import pytest

from tests.devices import backend, cuda_device, device, emulation  # noqa: F401


@pytest.fixture
def rng():
    return np.random.default_rng(0)
