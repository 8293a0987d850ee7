"""A headless Chromium, whose only way to the network or to a file is a proxy that asks the gate.

`chromium.py` starts the browser, and `traffic.py` is the proxy.
"""
