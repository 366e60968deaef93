"""The training pipeline of `fit` and `tune`, local or distributed."""
