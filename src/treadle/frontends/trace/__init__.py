"""A stored session's timeline as text, JSON or a page, and its replay. Start with `summary.py`."""
