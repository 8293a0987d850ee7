"""The values of expansions that the command itself makes plain, as in `for f in *.py; do cat "$f"; done`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from treadle.policy.shell.words import Word, quoted

MOST_REREAD = 50_000  # characters, for all the rounds of a command's loops together
LONGEST_VALUE = 300

_SET_BY_BASH = re.compile(
    r"_|IFS|REPLY|S?RANDOM|SECONDS|LINENO|(OLD)?PWD|PIPESTATUS|DIRSTACK|FUNCNAME|HISTCMD|GROUPS|(BASH|EPOCH)\w*"
)


class Values:
    """The known values of variables. They hold only if nothing else in the command sets them, as `steps.py` checks."""

    def __init__(self, temp: str = "", *, enabled: bool = False) -> None:
        self.is_doubtful = False  # whether a value that was used may not be the one that bash uses
        self.was_used = False
        self._temp, self._enabled = temp, enabled
        self._forms: dict[str, str] = {}
        self._places: dict[str, int] = {}  # where in the text each variable is set
        self._changing: set[str] = set()  # those that are set in more places than one
        self._used: set[str] = set()
        self._reread = 0

    def form_of(self, expansion: str) -> str | None:
        """What can stand for an expansion, given as it was written. None if nothing can."""
        if not self._enabled:
            return None
        name = expansion[2:-1] if expansion.startswith("${") else expansion[1:]
        if expansion.startswith("$") and name in self._forms:
            self._used.add(name)
            form = self._forms[name]
        elif self._temp and expansion in ("$(mktemp)", "$(mktemp -d)"):
            form = quoted(f"{self._temp}/new")
        else:
            return None
        self.was_used = True
        return form

    def may_change(self, name: str, place: int) -> None:
        if self._places.setdefault(name, place) != place:
            self._changing.add(name)
            self._forms.pop(name, None)
            self.is_doubtful |= name in self._used

    def learn(self, name: str, form: str) -> None:
        if _is_one_word(form) and name not in self._changing and not _SET_BY_BASH.fullmatch(name):
            self._forms[name] = form

    def can_unroll(self, items: list[Word], longest_body: int) -> bool:
        """Whether a loop's body is to be read once for each item."""
        self._reread += len(items) * longest_body
        is_plain = all(_is_one_word(item.form) for item in items)
        return self._enabled and bool(items) and is_plain and self._reread <= MOST_REREAD

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is learnt inside may not have run, and so is forgotten afterwards."""
        known = set(self._forms)
        yield
        self._forms = {name: form for name, form in self._forms.items() if name in known}


def _is_one_word(form: str) -> bool:
    """Whether it means the same in quotes and out of them. A glob stands for each of its matches."""
    return len(form) <= LONGEST_VALUE and re.fullmatch(r"(?:[^\s\0\\{}~]|\\[.=,])+", form) is not None
