"""The screen of an ordinary terminal, on prompt_toolkit."""
