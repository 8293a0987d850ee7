"""Models that turn text into vectors."""

from typing import Annotated

from msgspec import Meta, Struct


class EmbeddingSettings(Struct, rename="camel"):
    model: str = ""  # a hub repository, a folder, PROVIDER/ID or "off"; empty is the default local model
    base_url: str = ""  # of a server of one's own, which is asked for `model` as it stands
    key_variable: str = ""  # holds that server's key
    dimensions: Annotated[int, Meta(gt=0)] | None = None  # asked of an API
