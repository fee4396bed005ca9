"""Training and prediction, in one process or on a cluster."""
