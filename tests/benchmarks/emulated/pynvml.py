"""A stand-in for NVML, whose GPU holds half a GiB, and one more for each child of this process."""

from types import SimpleNamespace

import psutil


class NVMLError(Exception):
    pass


def nvmlInit():
    pass


def nvmlDeviceGetCount():
    return 0  # so that Dask asks no more


def nvmlSystemGetDriverVersion():
    return "none"


def nvmlDeviceGetHandleByPciBusId(pciBusId):
    return pciBusId


def nvmlDeviceGetMemoryInfo(handle):
    return SimpleNamespace(used=2**29 + 2**30 * len(psutil.Process().children()))
