"""OpenTelemetry. None of this is imported unless it is turned on, and the SDK only in a thread of its own.

`live.py` exports a session as it runs, and `afterwards.py` a stored one. Both go through `exporting.py`.
"""
