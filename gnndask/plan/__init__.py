"""Turns a model and the statistics of a graph into a plan."""
