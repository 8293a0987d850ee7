"""Fill-in-the-middle requests, for tab completion. Start at `filler.py`; `ways.py` has one for each kind of server."""
