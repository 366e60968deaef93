"""Read typed tables (Parquet, data frames and dicts) through Arrow."""
