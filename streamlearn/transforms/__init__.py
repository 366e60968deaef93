"""The transformers between an input and the model's columns: --join, --derive, --where."""
