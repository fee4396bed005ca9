"""Switches a Dask worker to emulation: `LocalCluster(preload=["tests.emulation.preload"])`."""

from tests.emulation import install


def dask_setup(worker):
    install()
