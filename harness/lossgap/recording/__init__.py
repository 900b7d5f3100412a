"""Traces of training that lossgap did not start itself: a script, or a loop of the user."""
