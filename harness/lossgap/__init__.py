"""Correctness and convergence tests for Megatron-Core training."""

__version__ = "0.1.0"
