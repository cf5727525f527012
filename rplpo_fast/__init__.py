"""Fused PDE losses and solvers for PyTorch, and the models built on them."""
