"""Instructions as the model is shown them."""

from collections.abc import Sequence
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

    @property
    def warning(self) -> str:
        return f"The instructions in {self.name} are too long for this model's window, so it gets only their start."

    def is_in(self, prompt: str) -> bool:
        return self.opening + self.text + _CLOSING in prompt or self.is_cut_in(prompt)

    def is_cut_in(self, prompt: str) -> bool:
        start, is_cut, _ = prompt.partition(self.opening)[2].partition(_CUT)
        return bool(is_cut) and self.text.startswith(start)


def shown(documents: Sequence[Document], room: int) -> dict[str, str]:
    """By name. If they take over `room` bytes, the longest are cut."""
    cap = fair_share((len(one.text.encode()) for one in documents), room)
    texts = {}
    for one in documents:
        data = one.text.encode()
        text = data[:cap].decode(errors="ignore") + _CUT if len(data) > cap else one.text
        texts[one.name] = one.opening + text + _CLOSING
    return texts
