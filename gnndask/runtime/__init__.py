"""Runs a plan over the partitions that one process holds."""
