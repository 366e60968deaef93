"""Categorical text, where each cell is one token."""
