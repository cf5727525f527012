"""The ways to learn a model, and `fit` and `load`."""
