"""Guarded SQL. The app passes in the connections, so nothing here ever holds a credential."""

from typing import Annotated

from msgspec import Meta, Struct, field

_Pattern = Annotated[str, Meta(min_length=1)]


class DatabaseSettings(Struct, rename="camel"):
    url: str = ""
    writable: bool = False
    mask: list[_Pattern] = field(default_factory=list)
    unmask: list[_Pattern] = field(default_factory=list)
    max_rows: Annotated[int, Meta(gt=0, le=10_000)] = 100
    timeout_seconds: Annotated[float, Meta(gt=0, le=86_400)] = 30
    share_file: bool = False
