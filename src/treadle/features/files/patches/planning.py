"""Works out the bytes of every file in a patch, before any is written."""

from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from treadle.core.context import Context
from treadle.core.diffs import diff_of
from treadle.core.display import Diff, Diffs
from treadle.core.effects import WritePath
from treadle.core.encoding import detect
from treadle.core.errors import ToolError
from treadle.core.messages import Json
from treadle.core.paths import correction, is_link, missing, shown
from treadle.core.protocols import FileWrite
from treadle.core.tool import ToolOutput
from treadle.features.files import changes
from treadle.features.files.notebooks import is_notebook
from treadle.features.files.patches.parsing import Patch, Section
from treadle.features.files.patches.splicing import patched
from treadle.features.files.seen import SeenFiles, digest_of

_VERBS = {"new": "Created", "deleted": "Deleted", "": "Edited"}
_FOR_NOTEBOOKS = " A patch sees a notebook as JSON. Use NotebookEdit for its cells."


class Step(NamedTuple):
    write: FileWrite
    is_seen: bool  # whether the model knows all that the file will hold
    remarks: tuple[str, ...] = ()


class Plan:
    """All the writes of one patch. Each section finds the files as those before it leave them."""

    def __init__(self, patch: Patch, seen: SeenFiles, context: Context) -> None:
        self._seen, self._context, self._host = seen, context, context.host
        # Not looked up again, since a background command could have changed a link on the way.
        judged = (Path(effect.path) for effect in context.grant.effects if isinstance(effect, WritePath))
        self._paths = dict(zip(patch.names, judged, strict=True))
        self._steps: list[Step] = []
        self._latest: dict[Path, int] = {}  # the step that last touched each path
        work = {"add": self._add, "update": self._update, "delete": self._delete}
        try:
            for section in patch.sections:
                work[section.action](section, self._paths[section.name])
        except ToolError as error:
            raise ToolError(f"No file was changed. {error}", fault=error.fault) from None
        self._diffs = tuple(self._diff(step.write) for step in self._steps)

    def whole_diffs(self) -> Diffs:
        """The diffs with nothing cut, for somebody who is to approve them."""
        return Diffs(tuple(self._diff(step.write, whole=True) for step in self._steps))

    def apply(self) -> ToolOutput:
        self._host.write_all([step.write for step in self._steps])
        state: Json = {}
        for step in self._steps:
            path, content = step.write.path, step.write.content
            if step.is_seen and content is not None:
                state |= self._seen.state(path, digest_of(content), content)
        corrections = "".join(correction(self._host, name, path) for name, path in self._paths.items())
        report = "\n".join(map(_report, self._steps, self._diffs))
        return ToolOutput(corrections + report, display=Diffs(self._diffs), state=state or None)

    def _add(self, section: Section, path: Path) -> None:
        (hunk,) = section.hunks
        text = "".join(f"{row.text}\n" for row in hunk.rows)
        text = text.removesuffix("\n") if hunk.final_newline is False else text
        # To delete a file and add it again is to replace it, so it keeps its encoding and must have been read.
        earlier = self._step_ending_at(path)
        old = earlier.write.expected if earlier else self._content(path)
        change = changes.plan_content(path, old, text, self._seen, self._context, instead="*** Update File")
        self._add_step(Step(FileWrite(path, change.after, self._content(path)), True))

    def _update(self, section: Section, path: Path) -> None:
        name = shown(self._host, path)
        before = after = self._existing(path)
        remarks: list[str] = []
        if section.hunks:
            encoding, text = changes.text_of(name, before)
            given = "\n".join(row.text for hunk in section.hunks for row in hunk.rows)
            changes.refuse_to_lose_secrets(name, text, given, self._context)
            try:
                text, remarks = patched(text, section.hunks)
            except ToolError as error:
                advice = _FOR_NOTEBOOKS if is_notebook(path) else ""
                raise ToolError(f"In {name}: {error}{advice}", fault=error.fault) from None
            after = changes.encoded(name, text, encoding)
        earlier = self._step_ending_at(path)
        is_seen = earlier.is_seen if earlier else changes.is_up_to_date(path, before, self._seen, self._context)
        target = self._paths.get(section.move_to, path)
        if target != path:
            self._refuse_link(section.name, "Move")
            if self._content(target) is not None:
                raise ToolError(f"{shown(self._host, target)} exists. To replace it, delete it earlier in the patch.")
        self._add_step(
            Step(FileWrite(target, after, before, path if target != path else None), is_seen, tuple(remarks))
        )

    def _delete(self, section: Section, path: Path) -> None:
        self._refuse_link(section.name, "Remove")
        before = self._existing(path)
        if path not in self._latest and self._seen.digest(path, self._context) not in (None, digest_of(before)):
            raise ToolError(f"{shown(self._host, path)} changed after you read it. Read it again before you delete it.")
        self._add_step(Step(FileWrite(path, None, before), False))

    def _refuse_link(self, name: str, verb: str) -> None:
        if is_link(self._host, name):
            raise ToolError(f"{name} is a link, and a patch would take the file behind it. {verb} it with a command.")

    def _add_step(self, step: Step) -> None:
        """A file that is written twice is one step, and so has one diff."""
        path, content, _, source = step.write
        if content is not None and not source and (earlier := self._step_ending_at(path)):
            merged = Step(earlier.write._replace(content=content), step.is_seen, earlier.remarks + step.remarks)
            self._steps[self._latest[path]] = merged
        else:
            self._latest |= dict.fromkeys((path, source or path), len(self._steps))
            self._steps.append(step)

    def _step_ending_at(self, path: Path) -> Step | None:
        step = self._steps[self._latest[path]] if path in self._latest else None
        return step if step and step.write.path == path else None

    def _content(self, path: Path) -> bytes | None:
        if path not in self._latest:
            return changes.load(path, self._context)
        return step.write.content if (step := self._step_ending_at(path)) else None

    def _existing(self, path: Path) -> bytes:
        if (content := self._content(path)) is not None:
            return content
        if path in self._latest:
            raise ToolError(f"{shown(self._host, path)} is deleted or moved earlier in the patch.")
        raise missing(self._host, path)

    def _diff(self, write: FileWrite, *, whole: bool = False) -> Diff:
        name = shown(self._host, write.path)
        old, new = _text(write.expected), _text(write.content)
        diff = changes.whole_diff(name, old, new) if whole else diff_of(name, old, new)
        if write.content is None:
            diff = replace(diff, fate="deleted")
        elif write.expected is None:
            diff = replace(diff, fate="new")
        return replace(diff, moved_from=shown(self._host, write.source)) if write.source else diff


def _text(content: bytes | None) -> str:
    """Nothing for a binary file, which can only be moved or deleted."""
    encoding = detect(content or b"")
    return (content or b"")[len(encoding.bom) :].decode(encoding.name, "replace") if encoding else ""


def _report(step: Step, diff: Diff) -> str:
    if diff.moved_from:
        edited = ", and edited it" if diff.patch else ""
        done = f"Moved {diff.moved_from} to {diff.path}{edited}."
    elif step.write.content == step.write.expected:
        done = f"{diff.path} already has this content."
    else:
        done = f"{_VERBS[diff.fate]} {diff.path}."
    if not step.remarks:
        return done
    return f"{done} {' '.join(step.remarks)}\n{diff.patch[: changes.LONGEST_PATCH_SHOWN]}"
