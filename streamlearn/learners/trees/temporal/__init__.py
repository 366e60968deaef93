"""Gradient-boosted trees for rows with timestamps after the training period."""
