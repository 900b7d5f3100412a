"""Upstream fixes: how to tell whether a target has one, and how to switch it on or off."""
