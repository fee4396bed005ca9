import os
from pathlib import Path

import pytest

from tests.devices import backend, cuda_device, device, emulation  # noqa: F401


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
