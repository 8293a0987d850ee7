"""What every other layer shares: types, protocols and pure helpers. It reads no file but its own prompts.

Start at `messages.py`, `events.py`, `tool.py` and `extension.py`. `context.py` is what a tool sees of its session,
`protocols.py` what the outer layers implement, and `text.py` has the helpers that nearly every module uses.
"""
