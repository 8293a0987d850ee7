"""Models that turn text into vectors."""

from msgspec import Struct


class EmbeddingSettings(Struct, rename="camel"):
    model: str = ""
