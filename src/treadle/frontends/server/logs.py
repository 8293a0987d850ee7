"""What a server and its libraries have to say goes to stderr, with no traceback."""

import logging

from treadle.core.text import harmless


class _Harmless(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"{self.formatTime(record)} {harmless(record.getMessage())}"


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Harmless())
    logging.basicConfig(handlers=[handler])
