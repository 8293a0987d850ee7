"""Evals: cases that an agent works on in fresh folders, and what is made of the results.

To follow a case, read `reading.py`, `running.py`, `attempts.py` and `grading.py`.
"""
