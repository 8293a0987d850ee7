"""For writing an MCP server, and for being one. The client is built in `app/features/mcp.py`."""
