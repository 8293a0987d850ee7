"""What every other layer shares: types, protocols and pure helpers. It reads no file but its own prompts.

Start at `messages.py`, `events.py`, `tool.py` and `extension.py`.
"""
