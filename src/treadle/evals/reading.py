"""Reads suites into cases, and reports every fault with its line before anything runs."""

import base64
import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from treadle.app.yaml.fields import Faults, Fields
from treadle.app.yaml.reading import Document
from treadle.core.errors import TreadleError
from treadle.core.text import suggestion, well_formed
from treadle.evals.assertion_reading import amount, checked_path, inner, read_assertion, texts
from treadle.evals.assertions import Assertion
from treadle.evals.cases import Case, Commit, File, Files, Solution

VERSION = 1
_BUILT_IN = Path(__file__).with_name("suite")
_CAPS = ("max_turns", "max_total_tokens", "max_seconds", "max_budget_usd")
_SHARED_KEYS = ("tags", "needs", "prompt", "git", "files", "setup", "check_files", "assert", "solution", *_CAPS)
_NOT_IN_DIGEST = ("name", "description", "tags", "needs", "solution")


def read_cases(names: Sequence[str]) -> list[Case]:
    cases: dict[str, Case] = {}
    for path in {path.resolve(): path for name in names for path in _files_at(name)}.values():
        document = Document(path, well_formed(str(path)))
        faults = Faults(document.where)
        for fields in _entries(document, faults):
            case = _case(fields, path)
            if (first := cases.setdefault(case.name, case)) is not case:
                fields.fault("name", f"There is a case {case.name} already, in {first.source}.")
        faults.refuse_if_any()
    return list(cases.values())


def chosen(cases: Sequence[Case], globs: Sequence[str]) -> list[Case]:
    """The cases whose name or one of whose tags fits any of the globs."""

    def fits(case: Case, glob: str) -> bool:
        return glob == case.name or any(fnmatchcase(word, glob) for word in (case.name, *case.tags))

    for glob in globs:
        if not any(fits(case, glob) for case in cases):
            known = [word for case in cases for word in (case.name, *case.tags)]
            raise TreadleError(f"No case has a name or a tag that fits {glob}.{suggestion(glob, known)}")
    return [case for case in cases if not globs or any(fits(case, glob) for glob in globs)]


def _files_at(name: str) -> list[Path]:
    path = _BUILT_IN if name == "builtin" and not os.path.lexists(name) else Path(name)
    if not path.is_dir():
        return [path]
    if found := sorted(one for one in path.iterdir() if re.fullmatch(r"(?i)[^.].*\.ya?ml", one.name)):
        return found
    raise TreadleError(f"There is no .yaml file in {name}.")


def _entries(document: Document, faults: Faults) -> Iterator[Fields]:
    """Each case, laid over the defaults."""
    top = Fields(document.data if isinstance(document.data, dict) else {}, (), faults)
    if (version := top.number("version", 1, 999) or VERSION) > VERSION:
        raise TreadleError(f"{document.name} is of version {version}, which needs a newer Treadle.")
    top.allow(("version", "description", "defaults", "cases"), "A suite")
    defaults = inner(top, "defaults")
    defaults.allow(_SHARED_KEYS, "`defaults`")
    if not isinstance(listed := top.values.get("cases"), list) or not listed:
        top.fault("cases", "A suite needs `cases`: a list, each with a name, a prompt and `assert`.")
        return
    shared = {key: value for key, value in defaults.values.items() if key in _SHARED_KEYS}
    for at, own in enumerate(listed):
        if isinstance(own, dict):
            yield Fields(shared | own, ("cases", at), _inheriting(faults, shared.keys() - own.keys()))
        else:
            faults.add(("cases", at), "A case is a mapping, with a name, a prompt and `assert`.")


def _inheriting(faults: Faults, keys: set[str]) -> Faults:
    """A fault in what a case inherits is at the line of the default."""
    return faults.moved(lambda trail: ("defaults", *trail[2:]) if trail[2:] and trail[2] in keys else trail)


def _case(fields: Fields, path: Path) -> Case:
    fields.allow(("name", "description", *_SHARED_KEYS), "A case")
    name = " ".join(fields.text("name").split())
    prompts = texts(fields, "prompt")
    if not name:
        fields.fault("name", "A case needs a `name`.")
    if not prompts or not all(map(str.strip, prompts)):
        fields.fault("prompt", "A case needs a `prompt`.")
    bearing = {key: value for key in fields.values if key not in _NOT_IN_DIGEST and (value := fields.data(key))}
    git = _commit(fields, path.parent)
    return Case(
        name=name,
        source=str(path),
        digest=hashlib.sha256(msgspec.json.encode(bearing, order="sorted")).hexdigest()[:12],
        prompts=tuple(prompts),
        assertions=tuple(_assertions(fields)),
        tags=tuple(tag.strip() for text in texts(fields, "tags") for tag in text.split(",")),
        needs=fields.names("needs") or (),
        git=git,
        files=_files(fields, "files", may_delete=git is not None),
        setup=fields.text("setup"),
        check_files=_files(fields, "check_files"),
        solution=_solution(fields),
        caps=_caps(fields),
    )


def _assertions(fields: Fields) -> Iterator[Assertion]:
    if not isinstance(listed := fields.values.get("assert"), list) or not listed:
        fields.fault("assert", "A case needs `assert`: a list, such as [{command: pytest}].")
        return
    for at, entry in enumerate(listed):
        trail = (*fields.trail, "assert", at)
        if not isinstance(entry, dict):
            fields.faults.add(trail, "An assertion is a mapping, such as `command: pytest`.")
        elif assertion := read_assertion(Fields(entry, trail, fields.faults)):
            yield assertion


def _caps(fields: Fields) -> dict[str, float]:
    caps = {
        "max_turns": fields.number("max_turns", 1, 999_999_999),
        "max_total_tokens": fields.number("max_total_tokens", 1, 999_999_999),
        "max_seconds": fields.seconds("max_seconds"),
        "max_budget_usd": amount(fields, "max_budget_usd"),
    }
    for key, value in caps.items():
        if value == 0:
            fields.fault(key, f"`{key}` must be above zero.")
    return {key: value for key, value in caps.items() if value}


def _commit(fields: Fields, folder: Path) -> Commit | None:
    if fields.values.get("git") is None:
        return None
    git = inner(fields, "git")
    git.allow(("repo", "commit", "folder"), "`git`")
    repo, name = git.text("repo") or ".", git.text("commit")
    if not re.fullmatch(r"[^-\s\0][^\s\0]*", name) or repo.startswith("-") or "\0" in repo:
        fields.fault("git", "`git` needs a `repo`, which is a path or a URL, and a `commit`.")
        return None
    is_remote = re.match(r"[^/]+:", repo)
    part = git.text("folder") and checked_path(git, "folder", git.text("folder"))
    return Commit(repo if is_remote else os.path.abspath(folder / os.path.expanduser(repo)), name, part)


def _files(fields: Fields, key: str, *, may_delete: bool = True) -> Files:
    given = inner(fields, key)
    files: dict[str, File | None] = {}
    for name, value in given.values.items():
        path = checked_path(given, name, name)
        if value is None and not may_delete:
            given.fault(name, f'{name} has no content. For an empty file, write "".')
        files[path] = None if value is None else _file(given, name)
    for path in filter(files.get, files):
        if above := next(filter(files.get, map(str, Path(path).parents)), None):
            given.fault(path, f"{above} cannot be both a file and a folder.")
    return files


def _file(files: Fields, name: str) -> File:
    if not isinstance(files.values[name], dict):
        content = files.text(name).encode()
        return File(content, content.startswith(b"#!"))
    file = inner(files, name)
    if file.values.keys() - {"executable"} not in ({"text"}, {"base64"}):
        files.fault(name, f"{name} takes a text, or a mapping with `text` or `base64`. Put JSON in quotes.")
    try:
        encoded = base64.b64decode("".join(file.text("base64").split()), validate=True)
    except ValueError:
        file.fault("base64", "This is not base64.")
        encoded = b""
    return File(encoded or file.text("text").encode(), file.flag("executable"))


def _solution(fields: Fields) -> Solution | None:
    if fields.values.get("solution") is None:
        return None
    solution = inner(fields, "solution")
    solution.allow(("files", "patch", "command", "answer"), "`solution`")
    return Solution(_files(solution, "files"), *map(solution.text, ("patch", "command", "answer")))
