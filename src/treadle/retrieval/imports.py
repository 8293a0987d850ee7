"""Which of the project's files an import means. It goes by paths, and reads no build configuration but go.mod."""

import posixpath
import re
import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from itertools import islice

from treadle.core.errors import TreadleError
from treadle.core.retrieval import Hit
from treadle.core.text import some, well_formed
from treadle.retrieval.database import Database, File
from treadle.retrieval.grammars import family_of
from treadle.retrieval.scope import Scope
from treadle.retrieval.symbols import uses

_ENTRIES = {"python": ("__init__",), "javascript": ("index",), "rust": ("mod", "lib", "main")}
_SCRIPT_SUFFIX = re.compile(r"(\.d)?\.[cm]?[jt]sx?$")


class Modules:
    """The files of one family of languages, by what an import would call them."""

    def __init__(self, db: Database, family: str, paths: Iterable[str], root_name: str) -> None:
        self._db, self._family, self._root_name = db, family, root_name
        self._files: dict[str, list[str]] = defaultdict(list)
        self._by_tail: dict[str, list[str]] = {}
        self._packages: set[str] = set()  # folders with a file that stands for them
        for path in paths:
            for name in self._names(path):
                self._files[name].append(path)

    def resolve(self, importer: str, target: str) -> list[str]:
        folder = importer.rpartition("/")[0]
        match self._family:
            case "python":
                names = self._python(folder, target)
            case "javascript":
                names = self._javascript(folder, target)
            case "go":
                names = self._go(target)
            case "rust":
                names = self._rust(importer, target)
            case "java":
                names = self._java(folder, target)
            case _:
                names = self._c(folder, target)
        return [path for path in next(filter(None, map(self._files.get, names)), []) if path != importer]

    def _names(self, path: str) -> list[str]:
        folder = path.rpartition("/")[0]
        if self._family == "c":
            return [path]
        if self._family == "go":
            return [] if path.endswith("_test.go") else [folder]
        stem = _SCRIPT_SUFFIX.sub("", path) if self._family == "javascript" else path.rpartition(".")[0]
        if stem.rpartition("/")[2] in _ENTRIES.get(self._family, ()):
            self._packages.add(folder)
            return [stem, folder]
        return [stem, f"{folder}/*"] if self._family == "java" else [stem]

    def _ending_in(self, tail: str, folder: str) -> Iterator[str]:
        """The nearest to `folder` first. In a monorepo there can be thousands, so the rest are not looked at."""
        if (names := self._by_tail.get(tail)) is None:
            found = _starting_with(self._backwards, f"/{tail}"[::-1])
            names = self._by_tail[tail] = sorted(name[-2::-1] for name in found)
        seen = set[str]()
        while len(seen) < len(names):
            near = _starting_with(names, f"{folder}/") if folder else names
            yield from (name for name in sorted(near, key=len) if name not in seen)
            seen.update(near)
            folder = folder.rpartition("/")[0]

    @cached_property
    def _backwards(self) -> list[str]:
        return sorted(f"/{name}"[::-1] for name in self._files)

    def _python(self, folder: str, target: str) -> Iterator[str]:
        parts = target.lstrip(".").split(".")
        tails = ["/".join(parts), "/".join(parts[:-1])]  # the last may be a name in a module
        if dots := len(target) - len(target.lstrip(".")):
            yield from (_joined(folder, "../" * (dots - 1) + tail) for tail in tails)
            return
        for tail in filter(None, tails):
            if parts[0] == self._root_name and "" in self._packages:
                yield tail.partition("/")[2]
            for name in self._ending_in(tail, folder):
                base = name.removesuffix(tail).rstrip("/")
                is_top = not base or base not in self._packages
                if is_top and (parts[0] not in sys.stdlib_module_names or base in ("", folder)):
                    yield name

    def _javascript(self, folder: str, target: str) -> Iterator[str]:
        target = _SCRIPT_SUFFIX.sub("", target)
        if target.startswith("."):
            yield _joined(folder, target)
        elif "/" in target:  # through an alias such as @/, or from a base folder
            yield from self._ending_in(re.sub(r"^[@~#]/|^[@~#$]", "", target), folder)
            if target.startswith("@"):  # a package of the same workspace
                package, _, inner = target.partition("/")[2].partition("/")
                yield from self._ending_in(_joined(f"{package}/src", inner), folder)

    def _go(self, target: str) -> Iterator[str]:
        for module, folder in self._go_modules:
            if f"{target}/".startswith(f"{module}/"):
                yield _joined(folder, target[len(module) + 1 :])
        if not self._go_modules and "." in target.partition("/")[0]:
            yield from (target[slash.end() :] for slash in re.finditer("/", target))

    @cached_property
    def _go_modules(self) -> list[tuple[str, str]]:
        files = self._db.files("'/' || CAST(path AS TEXT) GLOB '*/go.mod'")
        lines = ((re.search(r'(?m)^module\s+"?([^\s"]+)', self._db.text(file.id)), file.path) for file in files)
        return sorted(((line[1], posixpath.dirname(path)) for line, path in lines if line), reverse=True)

    def _rust(self, importer: str, target: str) -> Iterator[str]:
        first, *rest = parts = re.findall(r"\w+", target.replace("r#", "")) or [""]
        folder, own = importer.rpartition("/")[0], self._names(importer)[-1]
        if first == "crate":
            while folder and not (f"{folder}/lib" in self._files or f"{folder}/main" in self._files):
                folder = folder.rpartition("/")[0]
            yield from _shortening(folder, rest)
        elif first == "super":
            ups = parts.count("super")
            yield from _shortening(_joined(own, "../" * ups), parts[ups:])
        else:
            inner = rest if first == "self" else parts
            yield from _shortening(own, inner, least=1)
            if first == "self":  # a test or an example is a crate of its own
                yield from _shortening(folder, inner, least=1)
            for crate in dict.fromkeys((first, first.replace("_", "-"))):
                sources = ["src"] if crate == self._root_name else self._ending_in(f"{crate}/src", folder)
                yield from (name for source in sources for name in _shortening(source, rest))

    def _java(self, folder: str, target: str) -> Iterator[str]:
        for tail in _shortening("", target.split("."), least=2):  # the end may be a member, or an inner class
            yield from self._ending_in(tail, folder)

    def _c(self, folder: str, target: str) -> Iterator[str]:
        if not target.startswith("<"):
            yield _joined(folder, target)
        tail = re.sub(r"^<|\.\.?/", "", target)
        for name in self._ending_in(tail, folder):
            is_on_include_path = name == tail or name.removesuffix(tail).endswith("include/")
            if not target.startswith("<") or "/" in tail or is_on_include_path:
                yield name


def importers(scope: Scope, path: str) -> list[Hit]:
    """One line from each. The file may have been deleted, or be named as a module or by the end of its path."""
    files = {file.id: file for file in scope.files()}
    if not any(file.path == path for file in files.values()):
        alike = sorted(file.path for file in _files_called(path, files.values()) if scope.allows(file))
        if len({posixpath.dirname(one) if one.endswith(".go") else one for one in alike}) > 1:
            raise TreadleError(f"Several files are called {path}: {some(alike)}. Give the whole path.")
        path = alike[0] if alike else path
    if not (family := family_of(path)) or not scope.project.allows(path):
        return []
    paths = {file.path for file in files.values() if family_of(file.path) == family}
    modules = Modules(scope.db, family, paths | {path}, scope.project.root.name)
    found: dict[int, int] = {}  # the line of the import, by file
    for number, line, target in _candidates(scope, path, family):
        importer = files[number].path
        if number not in found and importer in paths and path in modules.resolve(importer, target):
            found[number] = line
    if family == "java":
        found = dict(_users_in_package(scope, path, files.values())) | found
    ranked = sorted(filter(scope.allows, map(files.__getitem__, found)), key=lambda file: (file.role, file.path))
    return [Hit(one.path, found[one.id], scope.db.text(one.id).split("\n")[found[one.id] - 1]) for one in ranked]


def _files_called(name: str, files: Collection[File]) -> list[File]:
    """`shop.cart`, `shop::cart` and `shop/cart` all name shop/cart.py, or the file that stands for that folder."""
    if (by_path := [file for file in files if file.path.endswith(f"/{name}")]) or family_of(name):
        return by_path
    tail, found = "/" + re.sub(r"\.|::", "/", name), []
    for file in (one for one in files if family_of(one.path) and not one.path.endswith("_test.go")):
        stem, family = "/" + file.path.rpartition(".")[0], family_of(file.path)
        folder, _, leaf = stem.rpartition("/")
        if (folder if family == "go" or leaf in _ENTRIES.get(family, ()) else stem).endswith(tail):
            found.append(file)
    return found


def _users_in_package(scope: Scope, path: str, files: Iterable[File]) -> Iterator[tuple[int, int]]:
    """Java needs no import within a package, whose tests are in a tree of their own. Gives files and lines."""
    folder, _, leaf = f"/{path}".rpartition("/")
    name, folders = leaf.removesuffix(".java"), (folder, folder.replace("/src/main/", "/src/test/"))
    for file in files:
        if f"/{file.path}".rpartition("/")[0] in folders and file.path.endswith(".java") and file.path != path:
            yield from ((file.id, hit.line) for hit in islice(uses(scope, file, name), 1))


def _candidates(scope: Scope, path: str, family: str) -> Iterable[tuple[int, int, str]]:
    """An import spells a file's name or its folder's, unless it is relative or takes a whole package."""
    folder, _, leaf = path.rpartition("/")
    name = leaf.partition(".")[0]
    if family == "go" or name in _ENTRIES.get(family, ()):
        name = folder.removesuffix("src").rstrip("/").rpartition("/")[2]
    hint = max(re.findall(r"[^\W_]+", well_formed(name)), key=len, default="")
    unspelt = {"python": ".*", "javascript": ".*", "rust": "*::*", "java": "*[*]"}.get(family, "")
    return scope.db.rows("SELECT * FROM imports WHERE instr(target, ?) OR target GLOB ?", hint, unspelt)


def _shortening(base: str, parts: list[str], least: int = 0) -> Iterator[str]:
    return (_joined(base, "/".join(parts[:size])) for size in range(len(parts), least - 1, -1))


def _starting_with(ordered: list[str], start: str) -> list[str]:
    """`start` ends in a slash, and 0 comes just after that."""
    return ordered[bisect_left(ordered, start) : bisect_left(ordered, f"{start[:-1]}0")]


def _joined(folder: str, relative: str) -> str:
    path = posixpath.normpath(posixpath.join(folder, relative))
    return "" if path == "." else path
