"""Whole-graph GNN training across a Dask cluster."""
