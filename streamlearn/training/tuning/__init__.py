"""`tune`: a search for feature crosses and hyperparameters."""
