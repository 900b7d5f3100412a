"""Judging traces: noise, comparison and the first divergence."""
