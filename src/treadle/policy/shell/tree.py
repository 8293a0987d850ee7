"""A parsed command."""

from typing import Literal

from msgspec import Struct, field

from treadle.policy.shell.words import Word


class Redirect(Struct, frozen=True):
    operator: str
    target: Word


class Simple(Struct):
    """One command. With no words, it stands for what a compound command expands, assigns or redirects."""

    words: list[Word] = field(default_factory=list)
    assignments: list[Word] = field(default_factory=list)
    redirects: list[Redirect] = field(default_factory=list)
    substitutions: "list[Node]" = field(default_factory=list)
    latent: list[str] = field(default_factory=list)  # quoted values that would run something if evaluated
    stdin: Word | None = None  # a here-document or here-string
    evaluates: bool = False  # whether bash would treat some value as code, as arithmetic on a variable does


class Chain(Struct, frozen=True):
    """Commands in turn, each with the operator before it: `;`, `&&` or `||`."""

    links: "list[tuple[str, Node]]"


class Group(Struct, frozen=True):
    """Parts that each run in a shell of their own, that may or may not run, or that may run many times."""

    kind: Literal["apart", "maybe", "repeated"]
    parts: "list[Node]"


Node = Simple | Chain | Group
