"""Errors of a trained model, beside those of cheap baselines."""
