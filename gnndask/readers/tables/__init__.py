"""Graphs from an edge table and a node table, read through DuckDB."""
