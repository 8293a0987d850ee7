"""Connects the review to git, GitHub and the session. Start at `job.py`."""
