"""Memory: what lasts from one session to the next. Start at `extension.py`."""

from msgspec import Struct


class MemorySettings(Struct, rename="camel"):
    enabled: bool = True
    """With `false`, a session has no tool, `/memory`, recall or learning."""
    learn: bool = True
    """Whether to learn from an interactive session when it ends."""
    url: str = ""
    """A PostgreSQL database, in the place of files."""
    project: str = ""
    """The project's name there. By default, the git remote `origin`."""
    user: str = ""
    """Your name there. By default `LOGIN@HOST`."""
