"""One DataSource class for each type of input. Register a new one in `registry.SOURCE_TYPES`."""
