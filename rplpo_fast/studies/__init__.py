"""Measuring the fused kernels beside plain PyTorch."""
