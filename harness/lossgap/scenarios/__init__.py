"""Scenarios: their schema, finding and loading them, running their arms, and their goldens."""
