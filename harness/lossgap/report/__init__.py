"""Putting results into words."""
