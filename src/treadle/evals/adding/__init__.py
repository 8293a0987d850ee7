"""Turns a stored session into a case: `story.py` reads the log, `drafting.py` makes the case of it."""
