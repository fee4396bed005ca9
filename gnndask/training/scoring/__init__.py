"""Scores on the host: trivial ones, those at a threshold, curves, and `gnndask evaluate`."""
