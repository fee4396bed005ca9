"""Starts the cluster that a profile describes, and leaves nothing of it behind."""
