"""The screen of an ordinary terminal, on prompt_toolkit. Start with `screen.py`; `keys.py` binds the keys."""
