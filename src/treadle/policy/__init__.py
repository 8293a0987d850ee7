"""Decides whether a call runs, asks or is denied. Pure functions: no I/O, no clock.

Start at `decide.py`: `examine` turns a call's effects into findings, and `decide` judges those by the mode and rules.
"""
