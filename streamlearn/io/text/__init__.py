"""The text batch that every source produces, and operations on it."""
