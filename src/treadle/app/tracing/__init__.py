"""Views of a stored session: its timeline, what each request held, and a fork at any step.

Start at `stored.py`, which reads the logs. Those three views are `tracking.py`, `sent.py` and `forking.py`.
"""
