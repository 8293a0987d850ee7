"""Plans a change to a file as exact bytes, then applies it."""

from pathlib import Path
from typing import NamedTuple

from treadle.core.context import Context
from treadle.core.diffs import diff_of, unified
from treadle.core.display import Diff
from treadle.core.encoding import Encoding, decode, detect
from treadle.core.errors import ToolError
from treadle.core.messages import Json, is_users
from treadle.core.paths import missing, open_as_seen, shown
from treadle.core.secrets import REDACTED
from treadle.core.text import count
from treadle.core.tool import ToolOutput
from treadle.features.files.replacing import replace_text, with_endings_of
from treadle.features.files.seen import SeenFiles, digest_of

LARGEST_FILE = 50_000_000
LONGEST_PATCH_SHOWN = 1_500
_LONGEST_PREVIEW = 1_000_000  # more than any model writes in one reply


class Change(NamedTuple):
    """A change to one file that is worked out, but not yet written."""

    path: Path
    before: bytes | None
    after: bytes
    diff: Diff
    report: str
    encoding: Encoding
    views: tuple[str, str] | None = None  # what people are shown of before and after, if not the file's own text
    state: Json | None = None

    def whole_diff(self) -> Diff:
        """The diff with nothing cut, for somebody who is to approve it."""
        old, new = self.views or (self.encoding.decode(self.before or b""), self.encoding.decode(self.after))
        return whole_diff(self.diff.path, old, new)

    def apply(self, seen: SeenFiles, context: Context) -> ToolOutput:
        if self.after != self.before:
            context.host.write(self.path, self.after, expected=self.before)
        up_to_date = is_up_to_date(self.path, self.before, seen, context)
        state = seen.state(self.path, digest_of(self.after), self.after) if up_to_date else {}
        state |= self.state or {}
        return ToolOutput(self.report, display=self.diff, state=state or None)


def whole_diff(name: str, old: str, new: str) -> Diff:
    return diff_of(name, old, new, _LONGEST_PREVIEW, whole_lines=True)


def is_up_to_date(path: Path, content: bytes | None, seen: SeenFiles, context: Context) -> bool:
    """Whether the model has this very content in view. If not, its edit must not mark the whole file as seen."""
    return not content or (seen.digest(path, context) == digest_of(content) and seen.is_in_view(path, context))


def plan_write(path: Path, content: str, seen: SeenFiles, context: Context) -> Change:
    return plan_content(path, load(path, context), content, seen, context, instead="Edit")


def plan_content(
    path: Path, before: bytes | None, content: str, seen: SeenFiles, context: Context, instead: str
) -> Change:
    """Plan to give a file this whole content. `instead` is how the model can change one that it may not replace."""
    name = shown(context.host, path)
    size = count(len(content.splitlines()), "line")
    if not before:
        return _change(path, name, before, content, Encoding(), f"Created {name} ({size}).")
    encoding, text = text_of(name, before)
    refuse_to_lose_secrets(name, text, content, context)
    content = with_endings_of(text, content.removeprefix("\ufeff") if encoding.bom else content)
    if content == text:
        endings = ". Its CRLF line endings are kept; only a command can convert them" if "\r\n" in text else ""
        return _change(path, name, before, content, encoding, f"{name} already has this content{endings}.")
    if not is_users(context.grant.call_id):  # a workflow's step has no context to have read it into
        _refuse_unless_seen(path, before, text, seen, context, instead)
    return _change(path, name, before, content, encoding, f"Replaced {name} ({size}).")


def _refuse_unless_seen(path: Path, data: bytes, text: str, seen: SeenFiles, context: Context, instead: str) -> None:
    name = shown(context.host, path)
    known = seen.digest(path, context)
    if known is None:
        raise ToolError(
            f"{name} exists and you have not read it, so nothing was written. Read it first, or use {instead}."
        )
    if not seen.is_in_view(path, context):
        raise ToolError(f"{name} has left your context, so nothing was written. Read it again first, or use {instead}.")
    if known != digest_of(data):
        earlier = seen.content(known)
        news = "" if earlier is None else f"\nWhat changed:\n{unified(decode(earlier), text, 3_000)}"
        raise ToolError(
            f"{name} changed after you read it, so nothing was written. Read it again, and keep that.{news}"
        )


def plan_edit(path: Path, old: str, new: str, everywhere: bool, context: Context) -> Change:
    name = shown(context.host, path)
    before = load(path, context)
    if not old and not before:
        return _change(path, name, before, new, Encoding(), f"Created {name}.")
    if before is None:
        raise missing(context.host, path)
    encoding, text = text_of(name, before)
    refuse_to_lose_secrets(name, text, old + new, context)
    try:
        edited = replace_text(text, old, new, everywhere=everywhere)
    except ToolError as error:
        raise ToolError(f"{name} was not changed. {error}", fault=error.fault) from None
    places = f" in {edited.places} places" if edited.places > 1 else ""
    change = _change(path, name, before, edited.text, encoding, f"Edited {name}{places}.")
    if not edited.tolerated:
        return change
    result = change.diff.patch[:LONGEST_PATCH_SHOWN]
    return change._replace(report=f"{change.report} old_string matched except for {edited.tolerated}:\n{result}")


def refuse_to_lose_secrets(name: str, text: str, written: str, context: Context) -> None:
    """The model sees a placeholder for each secret, which must not be written back in the secret's place."""
    if REDACTED in written and context.redact(text) != text:
        raise ToolError(f"In {name}, {REDACTED} stands for a secret, so nothing was written. Edit around those lines.")


def load(path: Path, context: Context) -> bytes | None:
    """The file's bytes, or None if it does not exist."""
    info = context.host.stat(path)
    if info is None:
        return None
    if info.st_size > LARGEST_FILE:
        raise ToolError(f"{path} is over the limit of {LARGEST_FILE // 10**6} MB. Change it with a command, like sed.")
    with open_as_seen(path, context) as file:
        return file.read()


def text_of(name: str, data: bytes) -> tuple[Encoding, str]:
    """Decode a file that is to be changed. It is refused unless it would encode back to the same bytes."""
    encoding = detect(data)
    if encoding is None:
        raise ToolError(f"{name} is a binary file, so it was not changed. Use a command that knows its format.")
    try:
        text = encoding.decode(data)
        if encoding.encode(text) == data:
            return encoding, text
    except UnicodeError:
        pass
    raise ToolError(f"{name} is damaged {encoding.name} text, which an edit could harm further. Tell the user.")


def encoded(name: str, text: str, encoding: Encoding) -> bytes:
    try:
        return encoding.encode(text)
    except UnicodeEncodeError as error:
        char = text[error.start]
        raise ToolError(
            f"{name} is saved as {encoding.name}, which cannot hold {char!r} (U+{ord(char):04X}), so it was not "
            "changed. Use an escape or another character, or ask the user whether to convert the file to UTF-8."
        ) from None


def _change(path: Path, name: str, before: bytes | None, text: str, encoding: Encoding, report: str) -> Change:
    after = encoded(name, text, encoding)
    return Change(path, before, after, diff_of(name, encoding.decode(before or b""), text), report, encoding)
