"""Runs a workflow on many machines: Temporal keeps its state, and a git remote carries its files.

`client.py` starts a run, `conductor.py` is the Temporal workflow, and `worker.py` runs `activities.py`.
"""
