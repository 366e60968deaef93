"""Column types, with their inference, parsing and feature encoding."""
