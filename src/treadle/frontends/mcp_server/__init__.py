"""`treadle mcp serve`. `service.py` has the protocol's handlers, and `errands.py` the calls that are at work."""
