"""Memory: what lasts from one session to the next."""

from msgspec import Struct


class MemorySettings(Struct, rename="camel"):
    enabled: bool = True
