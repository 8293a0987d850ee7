"""From a command line to findings: one for each thing that each of its parts would do."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from posixpath import dirname

from msgspec.structs import replace

from treadle.core.effects import Connect, ReadPath, RunCommand, WritePath, is_within
from treadle.core.text import one_line
from treadle.policy.findings import Command, Finding, Kind
from treadle.policy.places import Disk, Places
from treadle.policy.shell.git import Git
from treadle.policy.shell.locations import Folders, Locator
from treadle.policy.shell.losses import Losses
from treadle.policy.shell.operations import danger_of, hosts_of
from treadle.policy.shell.reads import Reading, reading_of
from treadle.policy.shell.steps import Step, steps_of
from treadle.policy.shell.tree import Redirect
from treadle.policy.shell.words import UnreadableError, Word
from treadle.policy.shell.writes import Writing, writings_of

# Variables that change which code a command runs, or where it looks.
STEERING = re.compile(
    r"""(LD|DYLD|BASH|GIT|NPM|PIP|UV|CARGO|PERL5?|RUBY|LESS|PYTEST|SSH|SUDO|XDG)(_?\w+)?|IFS|ENV|PS[0-4]|CC|CXX|PWD
    |OLDPWD|TMPDIR|RANDOM|OPTIND|HISTCMD|\w*IGNORE|POSIXLY_CORRECT|PYTHON(STARTUP|WARNINGS|USERBASE|BREAKPOINT)
    |\w*(PATH|HOME|PAGER|EDITOR|VISUAL|BROWSER|SHELL|OPTIONS|OPTS|FLAGS|CONFIG|COMMAND|PROXY|WRAPPER|RC|ASKPASS)\w*
    |npm_\w+|\w+_proxy""",
    re.VERBOSE,
)
_DECLARERS = frozenset({"export", "declare", "typeset", "local", "readonly", "unset", "read"})
_DEVICES = re.compile(r"/dev/(null|zero|u?random|tty|std(in|out|err)|fd/\d+)")
_INTERPRETERS = re.compile(r"python[\d.]*|node|deno|perl|ruby|php|[gm]?awk|sed|lua|make|tar|rsync|vim?|ex")


def findings_of(effect: RunCommand, places: Places, disk: Disk) -> list[Finding]:
    """The last finding stands for the whole line, so that a rule can match that too."""
    locator = Locator(places, disk)
    try:
        steps = steps_of(effect.command, effect.folder or places.folders[0], locator)
        findings = [finding for step in steps for finding in _Examination(step, locator).findings()]
    except UnreadableError as error:
        return [Finding(Kind.UNREADABLE, f"It cannot be checked, as it holds {error}.", Command(effect.command))]
    # After such a variable or with a program of its own on PATH, the project decides what even `ls` does.
    misled = any(map(STEERING.fullmatch, effect.variables)) or any(disk.is_shadowed(step.program) for step in steps)
    whole = Finding(Kind.READ, command=Command(effect.command), may_write=misled)
    return [*findings, whole]


class _Examination:
    """Works out the findings of one step."""

    def __init__(self, step: Step, locator: Locator) -> None:
        self.step, self.locator = step, locator
        self.places, self.disk = locator.places, locator.disk
        self.git = Git(step.words[1:]) if step.program == "git" else None
        self.folders = step.folders
        for folder in self.git.folders if self.git else ():
            self.folders = frozenset(locator.names(folder, self.folders) or [""])
        self.steering = [word for word in step.assignments if _steers(word, step.program)]
        self._losses = Losses(self.places, self.disk)
        self._runs_anything = False  # whether it is judged as a command, and not as a read
        self.command = self._command()
        self.title = f"`{one_line(' '.join(word.source for word in step.words or step.assignments), 60)}`"

    def findings(self) -> Iterator[Finding]:
        step = self.step
        found = []
        if step.evaluates:
            found.append(Finding(Kind.COMMAND, "It defines a function, or has bash evaluate a value as code."))
        if step.role == "wrapper":
            found.append(Finding(Kind.READ, command=self.command))
        elif step.words or step.assignments:
            found += self._of_program()
        self._runs_anything = any(finding.kind is Kind.COMMAND for finding in found)
        found += (finding for redirect in step.redirects for finding in self._redirected(redirect))
        for finding in found:
            if step.role != "suspect" or finding.kind.is_grave:
                yield finding
            elif finding.command or finding.effect:
                yield replace(finding, kind=Kind.READ, why="", is_walled_off=False)  # only for deny rules to see

    def _command(self) -> Command:
        step = self.step
        plain = list(step.words)
        if step.is_standard:
            plain = [Word.of(step.program), *(self.git.words if self.git and self.git.is_plain else step.words[1:])]
        code: Sequence[Word] = ()
        if _INTERPRETERS.fullmatch(step.program) or (self.git and not self.git.is_plain):
            code = [*step.words[1:], *filter(None, [step.stdin])]
        elif self.git and self.git.subcommand in ("rebase", "difftool", "filter-branch"):
            code = step.words[1:]
        return Command(
            words=step.words,
            plain_words=plain,
            assignments=step.assignments,
            steered=bool(self.steering),
            runner=step.runner,
            code=[word.text for word in (*code, *self.steering)],
        )

    def _of_program(self) -> Iterator[Finding]:
        program, rest = self.step.program, self.step.words[1:]
        yield from self._command_and_reads()
        for writing in writings_of(program, rest):
            yield from self._written(writing, self.folders, self.command)
        for host in hosts_of(program, rest):
            why = f"{self.title} reaches {host or 'the network'}."
            yield Finding(Kind.NETWORK, why, self.command, Connect(host) if host else None)
        yield from self._dangers()

    def _command_and_reads(self) -> Iterator[Finding]:
        """First whether the step only reads or may do anything, then each path that it reads."""
        step, rest = self.step, self.step.words[1:]
        reading = self.git.reading() if self.git else reading_of(step.program, rest)
        if not step.words or (step.program in _DECLARERS and all(map(_declares_plainly, rest))):
            reading = Reading()
        reads = list(self._read(reading)) if reading else []
        pure = reading and reading.pure and (step.is_standard or not step.words) and not self.steering
        if pure and all(finding is not None for finding in reads):
            yield Finding(Kind.READ, command=self.command)
        else:
            does = "sets a variable that changes what commands run" if self.steering else "may do more than read"
            yield Finding(Kind.COMMAND, f"{self.title} {does}.", self.command)
        yield from filter(None, reads)

    def _dangers(self) -> Iterator[Finding]:
        step = self.step
        danger = (self.git and self.git.danger(self._may_exist)) or (step.words and danger_of(step.words, step.stdin))
        if danger:
            kind, operation = danger
            why = f"{self.title} {kind.value}."
            yield Finding(kind, why, self.command, operation=operation, is_walled_off=kind is Kind.PROTECTED)
        if self.git and self.git.rewrites_the_tree and (top := self._outer_repository()):
            why = f"{self.title} may change files all over {top}, outside the project."
            yield Finding(Kind.WRITE_OUTSIDE, why, self.command, is_walled_off=True)

    def _read(self, reading: Reading) -> Iterator[Finding | None]:
        """None stands for a read that cannot be vouched for."""
        for word in reading.paths:
            if _DEVICES.fullmatch(word.text) or word.is_found:
                continue
            names = self.locator.names(word, self.folders)
            if names is None and (reading.contents or "" in self.folders):
                yield None
            for name in names or ():
                if word.is_glob and not word.text.startswith(("/", ".")) and "/-" in name.removeprefix(dirname(name)):
                    yield None  # the file's name would be taken for an option
                yield self._reading_finding(name, reading.contents, self.command)

    def _reading_finding(self, name: str, contents: bool, command: Command | None) -> Finding:
        effect = ReadPath(*self.locator.real_and_alias(name))
        kind = self.places.kind_of(effect)
        if kind is not Kind.READ and not self.disk.exists(effect.path):  # likely no path at all, but a pattern
            kind = Kind.READ
        why = "" if kind is Kind.READ else f"{self.title} {kind.value}: {effect.path}."
        searches = contents and self.disk.is_folder(effect.path)
        return Finding(kind, why, command if why else None, effect, searches=searches)

    def _redirected(self, redirect: Redirect) -> Iterator[Finding]:
        target, operator = redirect.target, redirect.operator
        if _DEVICES.fullmatch(target.text) or (operator[-1] == "&" and re.fullmatch(r"\d*-?", target.text)):
            return
        if socket := re.match(r"/dev/(?:tcp|udp)/([^/]*)", target.text):
            yield Finding(Kind.NETWORK, f"It reaches {socket[1]}.", effect=Connect(socket[1]))
        elif (names := self.locator.names(target, self.step.folders)) is None:
            yield Finding(Kind.COMMAND, f"It opens {target.source}, which is known only when it runs.")
        elif operator in ("<", "<&"):
            yield from (self._reading_finding(name, True, None) for name in names)
        else:
            yield from self._written(Writing(target, replaces=">>" not in operator), self.step.folders, None)

    def _written(self, writing: Writing, folders: Folders, command: Command | None) -> Iterator[Finding]:
        """With no `command`, it is a redirect, which counts as an edit."""
        program = self.step.program
        subject = self.title if command else "It"
        names = self.locator.names(writing.path, folders)
        if names is None and (risk := self._losses.of_unknown_path(writing)):
            yield Finding(Kind.DESTROYS, f"{subject} {risk}.", command, operation=f"{program} {writing.path.source}")
        for name in names or ():
            if _DEVICES.fullmatch(name):
                continue
            effect = WritePath(*self.locator.real_and_alias(name, follow=not writing.removes))
            kind = self.places.kind_of(effect)
            why = f"{subject} {kind.value}: {self.places.shown(effect.path)}."
            is_open = any(is_within(effect.path, place) for place in self.places.writable)
            walled = kind is Kind.PROTECTED or (kind is Kind.WRITE_OUTSIDE and not is_open)
            if loss := self._losses.at(effect.path, writing, kind):
                kind, why = Kind.DESTROYS, f"{subject} {loss.what}."
                walled = walled or loss.holds_a_repository
            elif kind is Kind.EDIT and (command or (self._runs_anything and self.places.is_scratch(effect.path))):
                yield Finding(Kind.READ, effect=effect)  # the command's own finding covers it
                continue
            yield Finding(kind, why, command, effect, f"{program} {writing.path.text}", is_walled_off=walled)

    def _outer_repository(self) -> str:
        """The top of the repository that the project is a subfolder of, if the command runs in it."""
        for folder in map(PurePosixPath, filter(None, self.folders)):
            top = next((str(place) for place in (folder, *folder.parents) if self.disk.exists(f"{place}/.git")), "")
            if top and self.places.kind_of(WritePath(top)) is Kind.WRITE_OUTSIDE:
                return top
        return ""

    def _may_exist(self, word: Word) -> bool:
        names = self.locator.names(word, self.folders)
        return names is None or word.is_glob or any(self.disk.exists(self.disk.resolve(name)) for name in names)


def _name_in(word: Word) -> str:
    return re.split(r"[+=\[]", word.text)[0]


def _declares_plainly(word: Word) -> bool:
    if word.text.startswith("-"):
        return word.text in ("-r", "-x", "-p")
    name, _, value = word.text.partition("=")
    return name.isidentifier() and not STEERING.fullmatch(name) and not value.startswith("(")


def _steers(assignment: Word, program: str) -> bool:
    """Whether the assignment can change which code the program runs."""
    if assignment.text in ("PAGER=cat", "GIT_PAGER=cat") or (program == "read" and _name_in(assignment) == "IFS"):
        return False
    return STEERING.fullmatch(_name_in(assignment)) is not None
