"""Workflows: graphs of steps, from YAML or Python (`api.py`).

`checking.py` makes a plan, `scheduler.py` turns the plan into orders, and `embedded.py` or `temporal/` runs them.
"""
