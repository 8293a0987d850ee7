"""The three API formats: Messages, Responses and Chat Completions. Start at `wire.py`, for what they share.

Each has a module that builds its requests, and a `_stream` module that reads its replies.
"""
