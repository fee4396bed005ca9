"""Kernels behind one small protocol."""
