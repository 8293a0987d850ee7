"""Puts a case into a suite's file, and leaves all else in it as it was."""

import re
import textwrap
from pathlib import Path
from typing import Any

import yaml

from treadle.app.yaml.reading import Document
from treadle.core.encoding import detect
from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.evals.reading import VERSION, read_cases
from treadle.host.writing import replace_file

_OWN_TO_A_CASE = ("git", "files", "setup", "check_files", "solution")


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        """In a block, blank lines at the end would depend on what follows, and some signs would end a line."""
        style = "|" if "\n" in data else None
        if re.search(r"[\x85\u2028\u2029]|\n\s*\n\Z|\A\s*\n", data) or data.lower() in ("true", "false", "null"):
            style = '"'
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def as_suite(case: Json) -> str:
    return f"version: {VERSION}\ncases:\n{_entry(case, 2)}"


class SuiteFile:
    """Raises TreadleError if the file exists and is not a valid suite."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._content = path.read_bytes() if path.exists() else None
        self._is_new = not (self._content or b"").strip()
        self.names = set[str]() if self._is_new else {case.name for case in read_cases([str(path)])}

    def add(self, case: Json) -> None:
        if case["name"] in self.names:
            raise TreadleError(f"{self._path} has a case {case['name']} already. Choose another --name.")
        content = as_suite(case).encode() if self._is_new else self._with(case)
        replace_file(self._path, content, self._content)

    def _with(self, case: Json) -> bytes:
        assert self._content
        encoding = detect(self._content)
        assert encoding
        text = encoding.decode(self._content)
        top = yaml.compose(text, yaml.BaseLoader)
        assert top
        cases = next(value for key, value in top.value if key.value == "cases")
        if cases.flow_style:
            raise TreadleError(
                f"The cases in {self._path} are between [ and ]. Give each a dash, or add to another file."
            )
        data: Any = Document(self._path, str(self._path)).data
        defaults = data.get("defaults") or {}
        case = case | {key: None for key in _OWN_TO_A_CASE if key in defaults and key not in case}
        head, tail = text[: cases.end_mark.index], text[cases.end_mark.index :]
        newline = "\r\n" if "\r\n" in text else "\n"
        entry = ("" if head.endswith("\n") else "\n") + _entry(case, cases.start_mark.column)
        try:
            return encoding.encode(head + entry.replace("\n", newline) + tail)
        except (UnicodeError, TreadleError):
            raise TreadleError(f"The encoding of {self._path} lacks a character of the case. Use UTF-8.") from None


def _entry(case: Json, indent: int) -> str:
    text: str = yaml.dump([case], Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1_000_000)
    return textwrap.indent(text, " " * indent, lambda line: line != "\n")
