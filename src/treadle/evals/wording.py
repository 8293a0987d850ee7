"""What a text must contain, lack, match or equal."""

import re

from msgspec import Struct


class Wording(Struct, frozen=True):
    way: str  # contains, lacks, matches or equals
    wanted: str
    ignores_case: bool = False

    def fits(self, text: str) -> bool:
        if self.way == "matches":
            return re.search(self.wanted, text, re.MULTILINE) is not None
        wanted, text = (one.replace("\r\n", "\n") for one in (self.wanted, text))
        if self.ignores_case:
            wanted, text = wanted.casefold(), text.casefold()
        if self.way == "equals":
            return text.strip() == wanted.strip()
        return wanted in text if self.way == "contains" else wanted not in text
