"""Read data sources as text batches. This package is independent of labels and models."""
