"""Models that turn text into vectors: `api.py` asks a server, and `local.py` runs one that `setup.py` has prepared."""

from typing import Annotated

from msgspec import Meta, Struct


class EmbeddingSettings(Struct, rename="camel"):
    model: str = ""
    """A Hugging Face repository, a folder, `PROVIDER/ID` or `off`. By default, a small local model."""
    base_url: str = ""
    """An OpenAI-compatible server of your own, which is asked for `model` as it stands."""
    key_variable: str = ""
    """The variable that holds that server's key."""
    dimensions: Annotated[int, Meta(gt=0)] | None = None
    """The length of vector to ask of an API."""
