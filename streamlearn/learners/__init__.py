"""Learners, and the predictors that they train."""
