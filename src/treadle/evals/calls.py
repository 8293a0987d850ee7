"""The calls that an assertion is about."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct

from treadle.app.yaml.fields import as_text
from treadle.core.errors import ToolError
from treadle.core.messages import Json, ToolCall
from treadle.core.text import suggestion
from treadle.evals.evidence import Toolkit
from treadle.evals.wording import Wording
from treadle.features.files.patches.parsing import parse

_PATCH = "apply_patch"


class CallPattern(Struct, frozen=True):
    names: Sequence[str]  # globs, any of which will do
    arguments: Mapping[str, Any] = {}  # each a Wording, or a value to equal

    def fits(self, call: ToolCall) -> bool:
        return any(self._fits_name(name) and self._fits_arguments(given) for name, given in _forms_of(call))

    def doubts(self, tools: Toolkit) -> Iterator[str]:
        """The names in the pattern that no call could fit. With such a slip, `tool_avoided` would always hold."""
        known = dict.fromkeys(("Edit", "Write") if _PATCH in tools else ()) | dict(tools)
        if not (named := [arguments for name, arguments in known.items() if self._fits_name(name)]):
            yield f"The agent has no tool {'|'.join(self.names)}.{suggestion(self.names[0], known)}"
        elif None not in named:
            taken = [key for arguments in named for key in arguments or ()]
            for key in self.arguments:
                if key not in taken:
                    yield f"{'|'.join(self.names)} has no argument {key}.{suggestion(key, taken)}"

    def _fits_name(self, name: str) -> bool:
        return any(fnmatchcase(name, glob) for glob in self.names)

    def _fits_arguments(self, given: Json) -> bool:
        return all(
            wanted.fits(as_text(given.get(key))) if isinstance(wanted, Wording) else given.get(key) == wanted
            for key, wanted in self.arguments.items()
        )


def _forms_of(call: ToolCall) -> Iterator[tuple[str, Json]]:
    """A patch is also an Edit or a Write of each file, so that one case serves models that edit in either way."""
    yield call.name, call.input
    if call.name != _PATCH:
        return
    with suppress(ToolError):
        for section in parse(as_text(call.input.get("input"))).sections:
            rows = [row for hunk in section.hunks for row in hunk.rows]
            old, new = ("\n".join(row.text for row in rows if row.sign != sign) for sign in "+-")
            if section.action == "add":
                yield "Write", {"file_path": section.name, "content": new}
            elif section.action == "update":
                yield "Edit", {"file_path": section.name, "old_string": old, "new_string": new}
