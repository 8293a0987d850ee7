"""Learning from a finished session, and the shared store. A session's memory is built in `app/features/memory.py`."""
