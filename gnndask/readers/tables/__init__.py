"""Graphs from an edge table and a node table, read through DuckDB."""

from gnndask.readers.tables.read import from_tables

__all__ = ["from_tables"]
