"""The time-of-day column type."""
