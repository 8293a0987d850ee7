"""Runs a session, and names no feature, provider or front end.

A prompt goes from `session.py` through `running.py` to `loop.py`, which asks the model in `asking.py` and hands its
calls to `gate.py`. They share a `context.py`, and each event goes through `journal.py` into `history.py`.
"""
