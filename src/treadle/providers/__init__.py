"""Talks to models, with the differences between vendors held as data in `vendors.py` and `quirks.py`.

Start at `catalogue.py`, which turns a name into a model. `wires` builds its requests, and `streaming.py` sends them.
"""
