"""Scores pairs of nodes from the rows that a plan gives, and hands the plan their gradient."""
