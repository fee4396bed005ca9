"""Gradients for the user: their own loss, Jacobians, explanations and checks."""
