"""Validation: splitters, early stopping and out-of-fold predictions."""
