"""Explanations of jit errors and NaNs."""
