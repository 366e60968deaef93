"""Predictions, metrics, explanations and drift detection for new rows, locally or on a cluster."""
