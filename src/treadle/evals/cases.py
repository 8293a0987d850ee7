"""What a suite holds, once it has been read."""

from collections.abc import Mapping

from msgspec import Struct

from treadle.evals.assertions import Assertion


class File(Struct, frozen=True):
    content: bytes
    is_executable: bool = False


Files = Mapping[str, File | None]
"""By path. None deletes the file."""


class Commit(Struct, frozen=True):
    repo: str
    name: str
    folder: str = ""  # the part of the repository that is the project


class Solution(Struct, frozen=True):
    files: Files = {}
    patch: str = ""
    command: str = ""
    answer: str = ""


class Case(Struct, frozen=True, kw_only=True):
    name: str
    source: str  # the suite's path
    digest: str  # changes with anything that bears on the result
    prompts: tuple[str, ...]
    assertions: tuple[Assertion, ...]
    tags: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    git: Commit | None = None
    files: Files = {}
    setup: str = ""
    check_files: Files = {}
    solution: Solution | None = None
    caps: Mapping[str, float] = {}  # by the names of Agent's arguments
