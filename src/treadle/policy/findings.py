"""One thing that a call would do, ready to be judged."""

from collections.abc import Sequence
from enum import Enum
from typing import TYPE_CHECKING

from msgspec import Struct

from treadle.core.effects import Connect, Invoke, ReadPath, Risk, UseDatabase, WritePath

if TYPE_CHECKING:
    from treadle.policy.shell.words import Word


class Kind(Enum):
    """The rows of the modes table, from mild to grave. Each value finishes the sentence "It ..."."""

    READ = "only reads in the project"
    EDIT = "changes a file in the project"
    COMMAND = "runs a command in the sandbox"
    BROWSER = "works a page in the browser"
    BARE_COMMAND = "runs a command with no sandbox"
    READ_OUTSIDE = "reads outside the project"
    NETWORK = "reaches the network"
    UNKNOWN = "has effects that Treadle cannot see"
    WRITE_OUTSIDE = "writes outside the project"
    UNREADABLE = "cannot be checked"
    REDEFINED = "has changed since it was approved"
    CREDENTIALS = "reads credentials"
    PROTECTED = "changes git internals or agent config"
    DATABASE = "writes to a database"
    DESTROYS = "can destroy work that is stored nowhere else"
    PUBLISHES = "publishes, which cannot be taken back"
    DESKTOP = "uses the desktop, outside the sandbox, where it sees and can do all that the user can"
    LEAVES_SANDBOX = "runs outside the sandbox, with all of the user's rights"

    @property
    def rank(self) -> int:
        return _ORDER.index(self)

    @property
    def is_grave(self) -> bool:
        """Whether only a rule that names the very operation can waive the question."""
        return self.rank >= Kind.UNREADABLE.rank

    @property
    def risk(self) -> Risk:
        if self.rank >= Kind.WRITE_OUTSIDE.rank:
            return "high"
        return "medium" if self.rank >= Kind.COMMAND.rank else "low"


_ORDER = list(Kind)


class Command(Struct, frozen=True):
    """What a command pattern is matched against: a whole `line`, or the words of one part of it."""

    line: str = ""
    words: "Sequence[Word]" = ()
    plain_words: "Sequence[Word]" = ()  # without what makes no difference, such as /usr/bin/ or git's -C
    assignments: "Sequence[Word]" = ()
    steered: bool = False  # whether one of the assignments changes what runs
    runner: "Sequence[Word]" = ()  # the whole of `uv run x`, if this is a guess that it runs x
    code: Sequence[str] = ()  # in some other language, which may start commands


class Finding(Struct, frozen=True):
    """A finding of the kind READ needs no permission, but a deny or ask rule can still catch it."""

    kind: Kind
    why: str = ""
    command: Command | None = None
    effect: ReadPath | WritePath | Connect | UseDatabase | Invoke | None = None
    operation: str = ""  # the words that a rule must hold to allow something grave
    searches: bool = False  # whether it reads the files in a whole folder
    may_write: bool = False  # whether it needs a checkpoint, though it looks like a read
    is_walled_off: bool = False  # whether the sandbox would block it
    needs_own_rule: bool = False  # whether a rule that allows the whole tool leaves it out
    stands_for: tuple[str, ...] = ()  # other tools whose rules bind it

    @property
    def reason(self) -> str:
        return self.why or f"It {self.kind.value}."
