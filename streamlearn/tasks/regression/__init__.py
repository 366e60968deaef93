"""Regression with the squared, Poisson and quantile losses."""
