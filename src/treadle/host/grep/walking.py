"""The files under a folder that no ignore file hides, by ripgrep's order of precedence."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

_GLOB_TOKEN = re.compile(r"(?<![^/])\*\*(?:/|\Z)|\*+|\[[!^]?+.[^\]]*\]|\\?.", re.S)
_MEANINGS = {"**/": "(?:.*/)?", "?": "[^/]"}
_NOTHING = "(?!)"


def glob_expression(glob: str) -> str:
    """Raises `re.error` for one that is malformed."""
    parts, depth = [], 0
    for found in _GLOB_TOKEN.finditer(glob):
        token = found[0]
        if token == "{" or (depth and token in ",}"):
            depth += (token == "{") - (token == "}")
            parts.append({"{": "(?:", ",": "|", "}": ")"}[token])
        elif token == "**" and found.end() == len(glob) and glob[: found.start()][-1:] in ("", "/"):
            parts.append(".+")
        elif token[0] == "[" and len(token) > 2:
            parts.append("[" + re.sub(r"^!", "^", re.sub(r"[\\\[&~|]", r"\\\g<0>", token[1:-1])) + "]")
        elif token in ("\\", "}"):
            raise re.error("dangling")
        else:
            parts.append(_MEANINGS.get(token) or ("[^/]*" if token[0] == "*" else re.escape(token[-1])))
    return re.compile("".join(parts)).pattern


class Rules:
    """Lines as in a .gitignore, about what is under `folder`."""

    def __init__(self, folder: str, lines: Iterable[str]) -> None:
        self._start = len(os.path.join(folder, ""))
        rules = [rule for line in lines if (rule := _rule(line))][::-1]  # the last that matches decides
        # A group for each rule would make a long file slow, so neighbours with the same verdict share one.
        runs = [list(run) for _, run in groupby(rules, lambda rule: rule.ignores)]
        self._ignores = [run[0].ignores for run in runs]
        self._of_folders = _in_groups(runs)
        self._of_files = _in_groups([[rule for rule in run if not rule.only_folders] for run in runs])

    def verdict(self, path: str, *, is_folder: bool) -> bool | None:
        """Whether it is ignored. None if no line speaks of it."""
        found = (self._of_folders if is_folder else self._of_files).fullmatch(path, self._start)
        return self._ignores[found.lastindex - 1] if found and found.lastindex else None


class _Rule(NamedTuple):
    expression: str
    ignores: bool
    only_folders: bool


def _in_groups(runs: list[list[_Rule]]) -> re.Pattern[str]:
    choices = ("|".join(rule.expression for rule in run) or _NOTHING for run in runs)
    return re.compile("|".join(f"({choice})" for choice in choices) or _NOTHING, re.S)


def _rule(line: str) -> _Rule | None:
    line = line if line.endswith("\\ ") else line.rstrip()
    glob = line.removeprefix("!").removesuffix("/")
    if not glob or line.startswith("#"):
        return None
    try:
        expression = glob_expression(glob.removeprefix("/") if "/" in glob else f"**/{glob}")
    except re.error:
        return None
    return _Rule(expression, not line.startswith("!"), line.endswith("/"))


class _InForce(NamedTuple):
    """The rules of each kind of ignore file, with the deepest folder's first."""

    rgignore: tuple[Rules, ...] = ()
    ignore: tuple[Rules, ...] = ()
    gitignore: tuple[Rules, ...] = ()
    exclude: tuple[Rules, ...] = ()
    in_repository: bool = False


class Walk:
    """`skipped` are names never to enter or list, and `last` is an ignore file that yields to all others."""

    def __init__(self, skipped: Sequence[str], last: str, *, needs_git: bool, heeds_parents: bool) -> None:
        self._skipped, self._needs_git, self._heeds_parents = frozenset(skipped), needs_git, heeds_parents
        self._top = os.getcwd()
        self._users, self._last = _rules_in(self._top, _users_file()), _rules_in(self._top, last)

    def files(self) -> Iterator[str]:
        """Relative to the working folder. Links are neither followed nor listed."""
        above = _InForce(in_repository=not self._needs_git)
        start = len(os.path.join(self._top, ""))
        for slash in re.finditer("/(?!$)", self._top) if self._heeds_parents else ():
            above = self._within(self._top[: slash.start()] or "/", above)
        waiting = [(self._top, above)]
        while waiting:
            folder, outer = waiting.pop()
            inner = self._within(folder, outer)
            of_git = (*inner.gitignore, *inner.exclude, *self._users) if inner.in_repository else ()
            ranked = (*inner.rgignore, *inner.ignore, *of_git, *self._last)
            for path, is_folder in self._entries(folder):
                verdicts = (rules.verdict(path, is_folder=is_folder) for rules in ranked)
                if next((verdict for verdict in verdicts if verdict is not None), False):
                    continue
                if is_folder:
                    waiting.append((path, inner))
                else:
                    yield path[start:]

    def _entries(self, folder: str) -> list[tuple[str, bool]]:
        with suppress(OSError), os.scandir(folder) as entries:
            kinds = ((one, one.is_dir(follow_symlinks=False)) for one in entries if one.name not in self._skipped)
            return [
                (one.path, is_folder) for one, is_folder in kinds if is_folder or one.is_file(follow_symlinks=False)
            ]
        return []

    def _within(self, folder: str, outer: _InForce) -> _InForce:
        if self._needs_git and any(os.path.exists(os.path.join(folder, name)) for name in (".git", ".jj")):
            outer = outer._replace(gitignore=(), exclude=(), in_repository=True)
        paths = (".rgignore", ".ignore", ".gitignore", os.path.join(_git_folder(folder), "info/exclude"))
        own = [_rules_in(folder, os.path.join(folder, path)) for path in paths]
        return _InForce(
            own[0] + outer.rgignore,
            own[1] + outer.ignore,
            own[2] + outer.gitignore,
            own[3] + outer.exclude,
            outer.in_repository,
        )


def _text_of(path: str) -> str:
    if os.path.isfile(path):  # opening a pipe would wait for ever
        with suppress(OSError), open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            return file.read()
    return ""


def _rules_in(folder: str, path: str) -> tuple[Rules, ...]:
    return (Rules(folder, text.split("\n")),) if (text := _text_of(path)) else ()


def _git_folder(folder: str) -> str:
    """A worktree's .git is a file, which leads to the folder that it shares."""
    git = os.path.join(folder, ".git")
    if (text := _text_of(git)).startswith("gitdir: "):
        git = os.path.join(folder, text.removeprefix("gitdir: ").strip())
        return os.path.join(git, _text_of(os.path.join(git, "commondir")).strip())
    return git


def _users_file() -> str:
    config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    for path in (os.path.expanduser("~/.gitconfig"), f"{config}/git/config"):
        if named := re.search(r'(?im)^[ \t]*excludesfile\s*=\s*"?\s*(\S+?)\s*"?\s*$', _text_of(path)):
            return os.path.expanduser(named[1])
    return f"{config}/git/ignore"
