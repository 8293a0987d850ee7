"""`treadle mcp serve`. `service.py` has the protocol's handlers, and `operations.py` the calls that are at work."""
