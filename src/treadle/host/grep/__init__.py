"""A stand-in for ripgrep, for a machine that has none. It takes the flags that Treadle gives, and prints the same.

Start at `program.py`. It is a process of its own, so it can be stopped and can run in the sandbox.
It imports only the standard library, since it starts in the searched folder with Python's paths switched off.
"""
