"""A place in a file where text is missing, and the models that fill one."""

from collections.abc import Callable
from typing import Protocol

from msgspec import Struct

from treadle.core.messages import Usage


class Excerpt(Struct, frozen=True):
    """Text from elsewhere that may help, such as a definition or a recent edit."""

    path: str  # from the project's root
    text: str


class Gap(Struct, frozen=True):
    """All that the model is sent. Lines end with LF."""

    path: str  # from the project's root
    prefix: str
    suffix: str
    excerpts: tuple[Excerpt, ...] = ()  # the most telling one last
    max_tokens: int = 128
    one_line: bool = False  # whether the answer may stop at the end of its first line


class Filling(Struct, frozen=True):
    text: str  # free of the model's markup, but it may repeat the suffix
    usage: Usage = Usage()
    is_cut: bool = False  # at `max_tokens`
    model_seconds: float = 0.0  # from sending the request to the end of the answer


class Filler(Protocol):
    name: str
    usual_context: int  # how many tokens it reads quickly enough

    async def fill(self, gap: Gap, watch: Callable[[str], None] | None = None) -> Filling:
        """Raises ModelError, and does not retry. To cancel this closes the connection, which stops the model.

        `watch` is given the text so far, each time that it grows.
        """

    async def close(self) -> None: ...
