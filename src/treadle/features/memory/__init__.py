"""Memory: what lasts from one session to the next."""

from msgspec import Struct


class MemorySettings(Struct, rename="camel"):
    enabled: bool = True
    learn: bool = True  # from an interactive session, when it ends
    url: str = ""  # of a PostgreSQL database, to use in the place of files
    project: str = ""  # its name there
    user: str = ""
