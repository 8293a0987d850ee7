"""CodeSearch: code and documents by name, words or meaning."""

from msgspec import Struct


class IndexSettings(Struct, rename="camel"):
    enabled: bool = True
