"""Prepares a graph within a memory budget, on a cluster, or from Dask's own frames."""
