"""Prediction tasks: label encoding, losses, metrics, calibration and output formats."""
