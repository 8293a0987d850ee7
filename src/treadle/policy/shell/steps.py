"""Flattens a command line into the single commands that it could run, each with the folders that it could run in."""

import re
from collections.abc import Sequence
from contextlib import suppress
from posixpath import dirname, normpath
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from treadle.policy.shell.arguments import Arguments
from treadle.policy.shell.find import piped_as_found
from treadle.policy.shell.locations import Folders, Locator
from treadle.policy.shell.parser import parse
from treadle.policy.shell.tree import Chain, Group, Node, Redirect, Simple
from treadle.policy.shell.values import Values
from treadle.policy.shell.words import UNKNOWN, UnreadableError, Word
from treadle.policy.shell.wrappers import Wrapped, unwrap

MOST_STEPS = 5_000

_SYSTEM_FOLDERS = frozenset({"", "/bin", "/usr/bin", "/usr/local/bin", "/sbin", "/usr/sbin", "/opt/homebrew/bin"})
_ANYWHERE: Folders = frozenset({""})
_MOST_FOLDERS = 8
_LONGEST_WITH_VALUES = 20_000  # a loop's body is read many times
_SETTERS = frozenset(
    "declare typeset local export readonly unset read mapfile readarray getopts let eval source . trap wait".split()  # noqa: SIM905
)
_END = "END-OF-THE-VALUE"


class Step(Struct, frozen=True):
    """One command. A `wrapper` only runs the step after it, as `env` does; a `suspect` is a guess at what may run."""

    words: Sequence[Word]
    folders: Folders
    assignments: Sequence[Word] = ()
    redirects: Sequence[Redirect] = ()
    stdin: Word | None = None
    evaluates: bool = False
    role: Literal["command", "wrapper", "suspect"] = "command"
    runner: Sequence[Word] = ()  # the whole command that a suspect is part of

    @property
    def program(self) -> str:
        return self.words[0].text.rpartition("/")[2] if self.words else ""

    @property
    def is_standard(self) -> bool:
        """Whether the program is the one that its name suggests, and not one of the project's."""
        return bool(self.words) and self.words[0].is_literal and dirname(self.words[0].text) in _SYSTEM_FOLDERS


def steps_of(command: str, folder: str, locator: Locator) -> list[Step]:
    """Raises UnreadableError."""

    def read_with(values: Values) -> list[Step]:
        walk = _Walk(locator)
        try:
            walk.node(parse(command, values), Step((), frozenset({folder})))
        except RecursionError:
            raise UnreadableError("too many levels of nesting") from None
        return walk.steps

    values = Values(locator.places.temp, enabled=len(command) <= _LONGEST_WITH_VALUES)
    with suppress(UnreadableError):
        steps = read_with(values)
        if not values.was_used or not (values.is_doubtful or any(map(_may_set_any_variable, steps))):
            return steps
    return read_with(Values())


def _may_set_any_variable(step: Step) -> bool:
    """Whether the step could set a variable in a way that the parser does not follow."""
    assigns = step.program == "printf" and Arguments(step.words[1:], options_first=True).may_have("-v")
    splits_otherwise = any(word.text.startswith("IFS") for word in step.assignments)
    return step.program in _SETTERS or step.evaluates or assigns or splits_otherwise


class _Walk:
    """Each method takes the step that surrounds it, and returns the shell's folders after success and failure."""

    def __init__(self, locator: Locator) -> None:
        self.steps: list[Step] = []
        self._locator = locator

    def node(self, node: Node, outer: Step) -> tuple[Folders, Folders]:
        match node:
            case Simple():
                return self._simple(node, outer)
            case Chain():
                return self._chain(node, outer)
            case Group():
                return self._group(node, outer)

    def _chain(self, chain: Chain, outer: Step) -> tuple[Folders, Folders]:
        good = outer.folders
        bad: Folders = frozenset()
        for operator, link in chain.links:
            start = {"&&": good, "||": bad or good}.get(operator, good | bad)
            then_good, then_bad = self.node(link, _moved(outer, start))
            good = then_good | good if operator == "||" else then_good
            bad = then_bad | bad if operator == "&&" else then_bad
        return good, bad

    def _group(self, group: Group, outer: Step) -> tuple[Folders, Folders]:
        folders = outer.folders
        for place, part in enumerate(group.parts):
            is_piped = group.kind == "apart" and place > 0
            if is_piped and isinstance(part, Simple) and (found := piped_as_found(group.parts[place - 1], part)):
                self.steps.append(Step(part.words, folders, role="wrapper"))
                part = found
            good, bad = self.node(part, _moved(outer, folders))
            if group.kind != "apart":  # a shell of its own keeps its `cd` to itself
                folders = folders | good | bad
        if group.kind == "repeated" and folders != outer.folders and "" not in outer.folders:
            return self._group(group, _moved(outer, _ANYWHERE))  # a loop with a `cd` in it can go anywhere
        return folders, folders

    def _simple(self, command: Simple, outer: Step) -> tuple[Folders, Folders]:
        for substitution in command.substitutions:
            self.node(substitution, outer)
        for text in command.latent:
            self._guess_script(f"true <<{_END}\n{text}\n{_END}", outer)
        from_file = any(redirect.operator.startswith("<") for redirect in command.redirects)
        stdin = None if from_file else command.stdin
        assignments = [*outer.assignments, *command.assignments]
        step = Step(command.words, outer.folders, assignments, command.redirects, stdin, command.evaluates, outer.role)
        return self._step(step)

    def _step(self, step: Step, *, guessing: bool = False) -> tuple[Folders, Folders]:
        if len(self.steps) > MOST_STEPS:
            raise UnreadableError(f"over {MOST_STEPS:,} parts")
        if step.words and step.role != "suspect" and (UNKNOWN in step.program or step.words[0].is_glob):
            raise UnreadableError(f"{step.words[0].source}, a program whose name is known only when it runs")
        wrapped = unwrap(step.program, step.words[1:], step.stdin) if step.words else None
        transparent = wrapped and wrapped.transparent and step.is_standard and step.role == "command"
        self.steps.append(replace(step, role="wrapper") if transparent else step)
        if wrapped:
            return self._inside(replace(wrapped, suspects=()) if guessing else wrapped, step)
        if step.program in ("cd", "pushd", "popd"):
            return self._change_of_folder(step)
        return step.folders, step.folders

    def _inside(self, wrapped: Wrapped, step: Step) -> tuple[Folders, Folders]:
        inner = replace(step, assignments=[*step.assignments, *wrapped.assignments], redirects=(), evaluates=False)
        ends = [self._step(replace(inner, words=words)) for words in wrapped.commands]
        ends += [self.node(parse(script), inner) for script in wrapped.scripts]
        for words in wrapped.suspects:
            self._step(replace(inner, words=words, role="suspect", runner=step.runner or step.words), guessing=True)
            if words and re.search(r"[\s;&|]", words[0].text):
                self._guess_script(re.sub(r"^--[\w-]+=", "", words[0].text), inner)
        return ends[0] if ends and wrapped.same_shell else (step.folders, step.folders)

    def _guess_script(self, text: str, outer: Step) -> None:
        """Text that may be code, or may be anything."""
        with suppress(UnreadableError):
            self.node(parse(text.replace(UNKNOWN, "${x}")), Step((), outer.folders, role="suspect"))

    def _change_of_folder(self, step: Step) -> tuple[Folders, Folders]:
        arguments = Arguments(step.words[1:])
        operands = arguments.operands or [Word("~", "~" if step.program == "cd" else UNKNOWN)]
        names = self._locator.names(operands[0], step.folders)
        if names is None or arguments.options or re.fullmatch(r"-|\+\d+", operands[0].text):
            return _ANYWHERE, step.folders
        targets = frozenset(map(normpath, names))
        disk = self._locator.disk
        cannot_fail = all(disk.is_folder(disk.resolve(name)) for name in targets)
        return targets, frozenset() if cannot_fail else step.folders


def _moved(step: Step, folders: Folders) -> Step:
    if folders == step.folders:
        return step
    return replace(step, folders=_ANYWHERE if "" in folders or len(folders) > _MOST_FOLDERS else folders)
