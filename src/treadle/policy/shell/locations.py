"""The paths that a word names."""

import re
from posixpath import join, normpath

from msgspec import Struct

from treadle.policy.places import Disk, Places
from treadle.policy.shell.words import UNKNOWN, Word, quoted

Folders = frozenset[str]
"""Where the shell may be. The empty name is a folder that cannot be known."""

MOST_MATCHES = 5_000

_LEADING_VARIABLE = re.compile(r'"?\$(?:(HOME|PWD|TMPDIR)\b|\{(HOME|PWD|TMPDIR)\}|\((pwd)\))')


class Locator(Struct, frozen=True):
    places: Places
    disk: Disk

    def names(self, word: Word, folders: Folders) -> list[str] | None:
        """The word's absolute paths, with globs expanded and links unresolved. None if they cannot be known."""
        word = self._with_start_expanded(word)
        if not word.is_known or word.form.startswith("~"):
            return None
        starts = ["/"] if word.text.startswith("/") else sorted(folders)
        if "" in starts:
            return None
        names = []
        for start in starts:
            matches = self.disk.glob(word.glob, start, MOST_MATCHES + 1) if word.is_glob else []
            if self.places.others:  # a verdict quotes them, and a user is not to learn what a hidden folder holds
                matches = [name for name in matches if not self._lies_hidden(join(start, name))]
            names += [join(start, name) for name in matches or [word.text]]
        return names if len(names) <= MOST_MATCHES else None

    def real_and_alias(self, name: str, *, follow: bool = True) -> tuple[str, str]:
        """The real path, and the given one if it differs. Without `follow`, a link stands for itself, as for rm."""
        folder, _, last = name.rpartition("/")
        itself = not follow and last not in ("", ".", "..")
        real = join(self.disk.resolve(folder or "/"), last) if itself else self.disk.resolve(name)
        return real, "" if normpath(name) == real else normpath(name)

    def _lies_hidden(self, name: str) -> bool:
        path = self.real_and_alias(name, follow=False)[0]
        return self.places.hides(path) or (self.places.is_scratch(path) and not self.disk.exists(path))

    def _with_start_expanded(self, word: Word) -> Word:
        """With the value of a leading `~`, `$HOME`, `$PWD` or `$TMPDIR` in its place."""
        if word.form == "~" or word.form.startswith("~/"):
            start = self.places.home
        elif word.form.startswith(UNKNOWN) and (found := _LEADING_VARIABLE.match(word.source)):
            start = {"HOME": self.places.home, "TMPDIR": self.places.temp}.get(found[1] or found[2], ".")
        else:
            return word
        return Word(word.source, quoted(start) + word.form[1:]) if start else word
