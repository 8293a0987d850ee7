"""An X display, worked through the XTEST extension. Start at `screen.py`."""
