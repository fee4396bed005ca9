import gc
import logging
import os
from pathlib import Path

import pytest

from tests.devices import backend, cuda_device, device, emulation  # noqa: F401

# Many processes share few cores here, so one that waits must not spin or poll.
QUIET_WAITING = {
    "OMP_WAIT_POLICY": "passive",
    "OPENBLAS_THREAD_TIMEOUT": "4",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "500ms",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "2s",
}


def pytest_configure():
    os.environ.update(QUIET_WAITING | os.environ)
    gc.set_threshold(50_000)  # thousands of plans are made and dropped
    # Most tests train briefly or on noise, and look for other warnings than that.
    logging.getLogger("gnndask.training.scoring.verdict").setLevel(logging.ERROR)


@pytest.fixture(scope="session")
def real_data():
    if "GNNDASK_DATA" not in os.environ:
        pytest.skip("set GNNDASK_DATA to a folder of real graphs")
    return Path(os.environ["GNNDASK_DATA"])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    return report if item.get_closest_marker("gpu") else _refuse_skip_in_ci(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip_in_ci((yield))


def _refuse_skip_in_ci(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        reason = report.longrepr[-1]
        report.outcome, report.longrepr = "failed", f"CI skips only what needs a GPU. {reason}"
    return report
