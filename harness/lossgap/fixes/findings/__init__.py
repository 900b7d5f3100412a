"""Fixes of our own that prove the findings. They are imported only when one is asked for."""

UNREPORTED = "no upstream report found"
