"""WebFetch and WebSearch."""

from msgspec import Struct


class WebSettings(Struct, rename="camel"):
    search: str = ""
