"""Delimited text: blocks of whole rows, the dialect, and parsing."""
