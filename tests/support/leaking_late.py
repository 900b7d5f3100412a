"""Imported only as a task of `leaking` runs."""

CALLS = 0
