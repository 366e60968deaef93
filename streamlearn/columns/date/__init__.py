"""The date column type and its parsers."""
