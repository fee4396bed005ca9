"""Preloaded by the server that forks workers, so that none of them has to load the kernels."""

import gc

import gnndask as gd
from tests.cluster.outcomes import Smooth
from tests.samples import random_arrays

graph = gd.from_arrays(**random_arrays(0, nodes=2000, degree=6, features=32))
gd.train(Smooth(), graph, epochs=1, device="cpu", threads=1)  # a pool would not survive a fork
gc.freeze()
