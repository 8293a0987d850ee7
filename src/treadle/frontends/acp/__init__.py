"""`treadle acp`: sessions inside an editor, by the Agent Client Protocol. Start with `bridge.py` and `chat.py`."""
