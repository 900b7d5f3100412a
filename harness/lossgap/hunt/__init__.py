"""The search for configurations that should train alike and do not."""
