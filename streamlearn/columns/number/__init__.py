"""The numeric column type and its parsers."""
