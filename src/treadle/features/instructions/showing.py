"""Instructions as the model is shown them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from treadle.core.text import fair_share, well_formed

_CUT = "\n[The rest is left out for lack of room. Read the file.]"
_CLOSING = "\n</instructions>"


class Document(NamedTuple):
    name: str
    text: str
    scope: str = ""  # the files that it is about, if not all

    @property
    def opening(self) -> str:
        about = f' for="{self.scope}"' if self.scope else ""
        return well_formed(f'<instructions from="{self.name}"{about}>\n')

    def is_in(self, prompt: str) -> bool:
        """Whole, or as far as there was room for it."""
        _, found, rest = prompt.partition(self.opening)
        start, is_cut, _ = rest.partition(_CUT)
        return bool(found and (rest.startswith(self.text + _CLOSING) or (is_cut and self.text.startswith(start))))


def shown(documents: Sequence[Document], room: int, warn: Callable[[str], None]) -> dict[str, str]:
    """By name. If they take over `room` bytes, the longest are cut."""
    cap, texts = fair_share((len(one.text.encode()) for one in documents), room), {}
    for one in documents:
        text = one.text
        if len(data := text.encode()) > cap:
            text = data[:cap].decode(errors="ignore") + _CUT
            warn(f"The model gets only the first {cap:,} of the {len(data):,} bytes of instructions in {one.name}.")
        texts[one.name] = one.opening + text + _CLOSING
    return texts
