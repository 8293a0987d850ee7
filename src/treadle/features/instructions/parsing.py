"""The text of one instruction file: when it applies, what it imports, and how the model is shown it."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from treadle.core.errors import ToolError
from treadle.core.front_matter import items_of, split_front_matter
from treadle.core.globs import glob_matcher
from treadle.core.text import mentions_in, starts_of

FIELDS = ("paths", "globs", "alwaysApply", "description")

_CODE = r"(?ms)^[ \t]*(`{3,}|~{3,}).*?(?:^[ \t]*\1|\Z)|(`{1,2})[^`\n]+\2"
_COMMENT = r"^<!--(?>(?!<!--|-->).)*+-->[ \t]*(?:\n|\Z)"
_WITH_SPACES = r"@((?:[^\s\\@]++\\ )+\S+)"  # as in @my\ notes.md
_EVERYTHING = {"*", "**", "**/*"}


class Parsed(NamedTuple):
    text: str
    globs: Sequence[str] = ()

    def covers(self, path: str) -> bool:
        """A pattern for a folder covers all that is in it. One that starts with ! takes files out again."""
        names = path.split("/")
        starts = ["/".join(names[: depth + 1]) for depth in range(len(names))]
        matching = [
            glob for glob in self.globs if any(map(glob_matcher(glob.lstrip("!").rstrip("/")).fullmatch, starts))
        ]
        return not matching[-1].startswith("!") if matching else self.globs[0].startswith("!")


def plain(text: str) -> str:
    """Without the comments that are meant for people."""
    if "<!--" in text:
        text = re.sub(f"{_CODE}|{_COMMENT}", lambda match: "" if match[0].startswith("<!--") else match[0], text)
    return text.strip()


def parse(text: str, name: str) -> Parsed:
    """Claude Code scopes a rule with `paths`. Cursor has `globs`, `alwaysApply` and `description`."""
    fields, body = split_front_matter(text)
    if "/rules/" not in name and not fields.keys() & FIELDS:
        return Parsed(plain(text))  # such as a warning between two rules
    globs = items_of(fields.get("paths") or fields.get("globs") or "")
    always = str(fields.get("alwaysApply", "")).lower()
    if always == "true" or (_EVERYTHING.intersection(globs) and not any(one.startswith("!") for one in globs)):
        return Parsed(plain(body))
    for glob in globs:
        glob_matcher(glob)  # which raises now, and not at the first touch
    if not globs and (always == "false" or (name.endswith(".mdc") and fields)):
        description = fields.get("description")
        return Parsed(f"Read this file when the task is about: {description}" if description else "")
    return Parsed(plain(body), globs)


def imports_in(text: str, folders: Sequence[str]) -> Iterator[str]:
    """The files named after an @, outside code. Each is looked for in `folders`, in turn."""
    for line in re.sub(_CODE, " ", text).split("\n") if "@" in text else ():
        for word in mentions_in(re.sub(_WITH_SPACES, lambda match: '@"' + match[1].replace("\\ ", " ") + '"', line)):
            paths = (os.path.join(folder, os.path.expanduser(name)) for name in starts_of(word) for folder in folders)
            if path := next(filter(os.path.isfile, paths), None):
                yield os.path.normpath(path)


def is_excluded(path: str, root: str, globs: Sequence[str]) -> bool:
    names = (path.removeprefix(f"{root}/"), path.lstrip("/"))
    for glob in globs:
        with suppress(ToolError):
            if any(map(glob_matcher(os.path.expanduser(glob)).fullmatch, names)):
                return True
    return False
