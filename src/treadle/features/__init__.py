"""One folder a feature. Each is an Extension that sees only `core`; `app/wiring.py` hands it what else it needs.

`todos` is the smallest, and `files` and `shell` are the ones that every session uses.
"""
