"""Finds the instruction files that apply, with all that they import."""

import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from treadle.core.effects import is_within
from treadle.core.errors import TreadleError, describe
from treadle.core.protocols import Host
from treadle.core.text import well_formed
from treadle.features.instructions.showing import Document

_FILES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", ".cursorrules", "AGENTS.local.md", "CLAUDE.local.md")
_RULE_FOLDERS = (".claude/rules", ".cursor/rules", ".treadle/rules")
_USERS_FILES = (".codex/AGENTS.md", ".claude/AGENTS.md", ".claude/CLAUDE.md")
_BORROWED = {"node_modules", "site-packages", "vendor", "third_party", ".git"}  # others' instructions are not ours
_MOST_HOPS = 4
_MOST_RULES = 500
_MOST_FILES = 1_000


class Source(NamedTuple):
    """A file to start from."""

    path: str
    folder: str  # the one that it speaks for
    home: str = ""  # for the user's own file, the folder that it may import from


class Access(NamedTuple):
    is_hidden: Callable[[str], bool]  # by a rule, or as a credential
    needs_approval: Callable[[str], bool]


class Finder:
    """Each file is given once, and so is each text, until `forget`."""

    def __init__(self, host: Host, state: Path, access: Access, excluded: Sequence[str]) -> None:
        self.warnings: list[str] = []
        self._host, self._root, self._state = host, str(host.root), str(state)
        self._access, self._excluded = access, excluded
        self._home = os.path.realpath(os.path.expanduser("~"))
        self._above = [str(folder) for folder in reversed(host.root.parents)]
        below_home = (one for one in (self._root, *reversed(self._above)) if not is_within(self._home, one))
        self._top = next((one for one in below_home if os.path.lexists(f"{one}/.git")), self._root)
        self.forget()

    def forget(self) -> None:
        self._given: set[str] = set()
        self._searched = {self._root}
        self._waiting: list[tuple[Source, Callable[[str], bool]]] = []  # rules for files that are not touched yet
        self._always: list[Document] | None = None

    def always(self) -> list[Document]:
        """The user's, then those from the top folder down to the project's."""
        if self._always is None:
            sources = {source.path: source for source in self._users_sources()}
            for folder in (*filter(_is_private, self._above), self._root):
                sources |= {source.path: source for source in self._sources_in(folder) if source.path not in sources}
            self._always = [document for source in sources.values() for document in self._load(source)]
        return self._always

    def newly_needed(self, touched: Iterable[str]) -> list[Document]:
        found: list[Document] = []
        for path in touched:
            if path.startswith(f"{self._root}/"):
                found += self._along(path)
                for rule in [rule for rule in self._waiting if rule[1](path)]:
                    self._waiting.remove(rule)
                    found += self._load(rule[0], is_due=True)
        return found

    def again(self, names: Collection[str]) -> list[Document]:
        """Those of `names` that do not always apply, as they are now."""
        found = [one for name in names for one in self._along(os.path.normpath(os.path.join(self._root, name)))]
        for rule in [rule for rule in self._waiting if self._name(rule[0].path) in names]:
            self._waiting.remove(rule)
            found += self._load(rule[0], is_due=True)
        return found

    def _along(self, path: str) -> Iterator[Document]:
        folder = self._root
        for name in path.removeprefix(f"{folder}/").split("/") if path.startswith(f"{folder}/") else ():
            if name in _BORROWED:
                return
            if (folder := f"{folder}/{name}") not in self._searched and os.path.isdir(folder):
                self._searched.add(folder)
                if name not in (".claude", ".cursor", ".treadle"):
                    yield from (document for source in self._sources_in(folder) for document in self._load(source))

    def _users_sources(self) -> Iterator[Source]:
        files = [*(f"{self._home}/{name}" for name in _USERS_FILES), f"{self._state}/AGENTS.md"]
        folders = (f"{self._home}/.claude/rules", f"{self._home}/.cursor/rules", f"{self._state}/rules")
        for path in filter(os.path.isfile, files):
            yield Source(path, self._root, os.path.dirname(path))
        for folder in folders:
            yield from (Source(path, self._root, os.path.dirname(folder)) for path in self._rules_in(folder))
        if os.path.isfile(path := f"{self._home}/.cursorrules"):
            yield Source(path, self._root, f"{self._home}/.cursor")

    def _sources_in(self, folder: str) -> Iterator[Source]:
        base = folder.rstrip("/")
        yield from (Source(path, folder) for name in _FILES if os.path.isfile(path := f"{base}/{name}"))
        yield from (Source(path, folder) for name in _RULE_FOLDERS for path in self._rules_in(f"{base}/{name}"))

    def _rules_in(self, folder: str) -> list[str]:
        """Links are followed, since that is how rules are shared."""
        found: list[str] = []
        waiting, opened = [folder] if os.path.isdir(folder) else [], set[str]()
        while waiting and len(found) + len(opened) <= _MOST_RULES:
            if (real := os.path.realpath(inner := waiting.pop())) not in opened:
                opened.add(real)
                with suppress(OSError):
                    names = self._host.listing(Path(inner))
                    found += (f"{inner}/{name}" for name in names if name.lower().endswith((".md", ".mdc")))
                    waiting += (f"{inner}/{name[:-1]}" for name in reversed(names) if name.endswith("/"))
        if waiting or len(found) > _MOST_RULES:
            self.warnings.append(f"Only the first {_MOST_RULES} rule files in {self._name(folder)} are read.")
        return found[:_MOST_RULES]

    def _load(self, source: Source, *, is_due: bool = False) -> Iterator[Document]:
        from treadle.features.instructions.parsing import parse

        if (text := self._read(source.path, source)) is None:
            return
        name = self._name(source.path)
        try:
            parsed = parse(text, name)
        except TreadleError as error:
            self.warnings.append(f"The instructions in {name} are not used. {error}")
            return
        inner = f"{self._name(source.folder)}/" if source.folder.startswith(f"{self._root}/") else ""
        if parsed.globs and not is_due:
            prefix = f"{source.folder.rstrip('/')}/"
            self._waiting.append((source, lambda path: path.startswith(prefix) and parsed.covers(path[len(prefix) :])))
        else:
            scope = ", ".join(inner + glob for glob in parsed.globs) or inner
            yield from self._with_imports(source.path, parsed.text, scope, source, _MOST_HOPS)

    def _with_imports(self, path: str, text: str, scope: str, source: Source, hops: int) -> Iterator[Document]:
        from treadle.features.instructions.parsing import imports_in, plain

        real = os.path.realpath(path)
        if not text or {real, text} & self._given or len(self._given) >= 2 * _MOST_FILES:
            return
        self._given |= {real, text}
        yield Document(self._name(path), text, scope)
        folders = [os.path.dirname(real), os.path.dirname(path), source.folder]
        for imported in imports_in(text, folders) if hops else ():
            if (inner := self._read(imported, source)) is not None:
                yield from self._with_imports(imported, plain(inner), scope, source, hops - 1)

    def _read(self, path: str, source: Source) -> str | None:
        from treadle.features.instructions.parsing import is_excluded, text_of

        real = os.path.realpath(path)
        if real in self._given or any(is_excluded(one, self._root, self._excluded) for one in (path, real)):
            return None
        try:
            self._check(path, real, source)
            with self._host.open(Path(real)) as file:
                return text_of(file)
        except (OSError, TreadleError) as error:
            self.warnings.append(f"The instructions in {self._name(path)} are not used. {describe(error)}")
            return None

    def _check(self, path: str, real: str, source: Source) -> None:
        """A cloned repository must not be able to put the user's other files into a request, by import or by link."""
        if source.home and path.startswith(f"{source.home}/") and path.endswith((".md", ".mdc")):
            return
        if self._access.is_hidden(path) or self._access.is_hidden(real):
            raise TreadleError("The file is hidden from the model.")
        top = min(self._top, source.folder, key=len)
        is_near = real.startswith(f"{top.rstrip('/')}/") and "/.git/" not in real
        if not (source.home or is_near) and self._access.needs_approval(real):
            raise TreadleError(f"It is outside the project. To use it, allow Read(/{real}).")

    def _name(self, path: str) -> str:
        if not path.startswith(f"{self._root}/") and path.startswith(f"{self._home}/"):
            path = f"~{path.removeprefix(self._home)}"
        return well_formed(path.removeprefix(f"{self._root}/"))


def _is_private(folder: str) -> bool:
    """Anybody could leave a file in /tmp."""
    with suppress(OSError):
        return not os.stat(folder).st_mode & stat.S_IWOTH
    return False
