"""A patch as the calls of Edit and Write that it amounts to, for hooks that know only those."""

from collections.abc import Iterator

from treadle.core.messages import ToolCall
from treadle.features.files.patches.parsing import Patch, Section


def edits_in(patch: Patch, call_id: str) -> Iterator[ToolCall]:
    for section in patch.sections:
        old, new = _lines(section, without="+"), _lines(section, without="-")
        if section.action == "add":
            yield ToolCall(call_id, "Write", {"file_path": section.name, "content": new})
            continue
        for name in filter(None, (section.name, section.move_to)):
            yield ToolCall(call_id, "Edit", {"file_path": name, "old_string": old, "new_string": new})


def _lines(section: Section, *, without: str) -> str:
    return "".join(f"{row.text}\n" for hunk in section.hunks for row in hunk.rows if row.sign != without)
