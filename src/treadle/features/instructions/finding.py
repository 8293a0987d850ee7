"""Finds the instruction files that apply, with all that they import."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from treadle.core.effects import is_within
from treadle.core.encoding import read_text
from treadle.core.errors import TreadleError, describe
from treadle.core.protocols import Host
from treadle.core.text import harmless, well_formed
from treadle.features.instructions.showing import Document

_FILES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", ".cursorrules", "AGENTS.local.md", "CLAUDE.local.md")
_RULE_FOLDERS = (".claude/rules", ".cursor/rules", ".treadle/rules")
_USERS_FILES = (".codex/AGENTS.md", ".claude/AGENTS.md", ".claude/CLAUDE.md")
# Others' instructions are not the user's, and the agents' own folders are read with the one above them.
_NOT_SEARCHED = {"node_modules", "site-packages", "vendor", "third_party", ".git", ".claude", ".cursor", ".treadle"}
_MOST_HOPS = 4
_MOST_RULES = 500
_MOST_IMPORTS = 200


class Source(NamedTuple):
    """A file to start from."""

    path: str
    folder: str  # the one that it speaks for
    home: str = ""  # for the user's own file, the folder that it may import from


class Access(NamedTuple):
    is_hidden: Callable[[str], bool]  # by a rule, or as a credential
    needs_approval: Callable[[str], bool]


class Group(NamedTuple):
    """A file with all that it imports, and whether it applies to a path. With no such test, it does in its folder."""

    documents: list[Document]
    covers: Callable[[str], bool] | None = None


class Finder:
    """Reads each folder once, until `forget`."""

    def __init__(
        self, host: Host, state: Path, access: Access, excluded: Sequence[str], *, personal: bool, project: bool
    ) -> None:
        """`personal` and `project` say whose files are read."""
        self.warnings: list[str] = []
        self._host, self._root, self._state = host, str(host.root), str(state)
        self._access, self._excluded, self._is_personal, self._reads_project = access, excluded, personal, project
        self._home = os.path.realpath(os.path.expanduser("~"))
        self._above = [str(folder) for folder in reversed(host.root.parents)]
        below_home = (one for one in (self._root, *reversed(self._above)) if not is_within(self._home, one))
        self._top = next((one for one in below_home if os.path.lexists(f"{one}/.git")), self._root)
        self.forget()

    def forget(self) -> None:
        self._groups: dict[str, list[Group]] = {}  # by folder
        self._outer: list[Group] | None = None

    def always(self) -> list[Document]:
        """The user's, then those from the top folder down to the project's."""
        return _once_each(one for group in self._outer_groups() if not group.covers for one in group.documents)

    def needed_for(self, touched: Iterable[str]) -> list[Document]:
        """Those that apply to any of these paths, but not always."""
        found: dict[str, Document] = {}
        for path in (one for one in touched if is_within(one, self._top)):
            groups = [group for group in self._outer_groups() if group.covers] + self._groups_along(path)
            if due := [one for group in groups if not group.covers or group.covers(path) for one in group.documents]:
                always = self.always()
                found |= {one.name: one for one in _once_each([*always, *due])[len(always) :]}
        return list(found.values())

    def exists(self, name: str) -> bool:
        return os.path.exists(os.path.join(self._root, os.path.expanduser(name)))

    def _outer_groups(self) -> list[Group]:
        if self._outer is None:
            sources = {source.path: source for source in self._users_sources() if self._is_personal}
            above = (folder for folder in self._above if self._is_personal or is_within(folder, self._top))
            for folder in (*filter(_is_private, above), self._root):
                sources |= {source.path: source for source in self._sources_in(folder) if source.path not in sources}
            self._outer = list(filter(None, map(self._load, sources.values())))
        return self._outer

    def _groups_along(self, path: str) -> list[Group]:
        groups, folder = list[Group](), self._top
        for name in path.removeprefix(folder).split("/")[1:]:
            folder = f"{folder}/{name}"
            if is_within(self._root, folder):
                continue
            if name in _NOT_SEARCHED or not os.path.isdir(folder):
                break
            if folder not in self._groups:
                self._groups[folder] = list(filter(None, map(self._load, self._sources_in(folder))))
            groups += self._groups[folder]
        return groups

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
        if not self._reads_project:
            return
        base = folder.rstrip("/")
        yield from (Source(path, folder) for name in _FILES if os.path.isfile(path := f"{base}/{name}"))
        for name in _RULE_FOLDERS:
            yield from (Source(path, folder) for path in self._rules_in(f"{base}/{name}", self._access.is_hidden))

    def _rules_in(self, folder: str, is_hidden: Callable[[str], bool] = lambda _: False) -> list[str]:
        """Links are followed, since that is how rules are shared, but not even to list a hidden folder."""
        found: list[str] = []
        waiting = [folder] if os.path.isdir(folder) else []
        opened: set[str] = set()
        while waiting and len(found) + len(opened) <= _MOST_RULES:
            inner = waiting.pop()
            real = os.path.realpath(inner)
            if real not in opened:
                opened.add(real)
                if real != inner and is_hidden(real):
                    self.warnings.append(f"The instructions in {self._name(inner)} are not used. It is hidden.")
                    continue
                with suppress(OSError):
                    names = self._host.listing(Path(real))
                    found += (f"{inner}/{name}" for name in names if name.lower().endswith((".md", ".mdc")))
                    waiting += (f"{inner}/{name[:-1]}" for name in reversed(names) if name.endswith("/"))
        if waiting or len(found) > _MOST_RULES:
            self.warnings.append(f"Only the first {_MOST_RULES} rule files in {self._name(folder)} are read.")
        return found[:_MOST_RULES]

    def _load(self, source: Source) -> Group | None:
        from treadle.core.front_matter import doubts_about_fields
        from treadle.features.instructions.parsing import FIELDS, parse

        if (text := self._read(source.path, source)) is None:
            return None
        name, prefix = self._name(source.path), f"{source.folder.rstrip('/')}/"
        self.warnings += doubts_about_fields(text, FIELDS, name)
        try:
            parsed = parse(text, name)
        except TreadleError as error:
            self.warnings.append(f"The instructions in {name} are not used. {error}")
            return None
        place = "" if source.folder == self._root else f"{self._name(source.folder)}/"
        scope = ", ".join(place + glob for glob in parsed.globs)
        if not scope and not is_within(self._root, source.folder):
            scope = place
        documents = [Document(name, parsed.text, scope)] if parsed.text else []
        for path, text in self._imports(source.path, parsed.text, source, {os.path.realpath(source.path)}, _MOST_HOPS):
            if text:
                documents.append(Document(self._name(path), text, "what imports it" if scope else ""))
        if not parsed.globs:
            return Group(documents)
        return Group(documents, lambda path: path.startswith(prefix) and parsed.covers(path.removeprefix(prefix)))

    def _imports(self, path: str, text: str, source: Source, taken: set[str], hops: int) -> Iterator[tuple[str, str]]:
        from treadle.features.instructions.parsing import imports_in, plain

        folders = [os.path.dirname(path), os.path.dirname(os.path.realpath(path)), source.folder]
        for imported in imports_in(text, folders) if hops else ():
            if (real := os.path.realpath(imported)) not in taken and len(taken) <= _MOST_IMPORTS:
                taken.add(real)
                if inner := self._read(imported, source):
                    inner = plain(inner)
                    yield imported, inner
                    yield from self._imports(imported, inner, source, taken, hops - 1)

    def _read(self, path: str, source: Source) -> str | None:
        from treadle.features.instructions.parsing import is_excluded

        real = os.path.realpath(path)
        if any(is_excluded(one, self._root, self._excluded) for one in (path, real)):
            return None
        try:
            self._check(path, real, source)
            with self._host.open(Path(real)) as file:
                return harmless(read_text(file))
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


def _once_each(documents: Iterable[Document]) -> list[Document]:
    by_text: dict[str, Document] = {}
    for document in documents:
        by_text.setdefault(document.text, document)
    return list(by_text.values())


def _is_private(folder: str) -> bool:
    """Anybody could leave a file in /tmp."""
    with suppress(OSError):
        return not os.stat(folder).st_mode & stat.S_IWOTH
    return False
