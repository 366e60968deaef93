"""`cv`: k-fold and grouped cross-validation, and backtests."""
