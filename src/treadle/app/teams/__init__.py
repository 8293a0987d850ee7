"""Runs subagents: each is a session of its own, bound to its parent's.

`team.py` starts them, `child.py` runs one, and `wiring.py` builds its session.
"""
