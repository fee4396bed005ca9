import os
from pathlib import Path

import pytest

from tests.devices import backend, cuda_device, device, emulation  # noqa: F401


@pytest.fixture(scope="session")
def real_data():
    if "GNNDASK_DATA" not in os.environ:
        pytest.skip("set GNNDASK_DATA to a folder of real graphs")
    return Path(os.environ["GNNDASK_DATA"])
