"""A call that waits for approval, with nothing left out."""

from treadle.app.language import tr
from treadle.core.display import Diff, Diffs, Table
from treadle.core.effects import ReadPath, Unknown, WritePath
from treadle.core.events import ApprovalRequested
from treadle.frontends.approvals import RISK_SENTENCES, command_of
from treadle.frontends.terminal.drawing.code import Highlighter
from treadle.frontends.terminal.drawing.displays import display_rows
from treadle.frontends.terminal.drawing.steps import argument_rows
from treadle.frontends.terminal.drawing.text import Rows, folded, indented, line, paragraph, unbroken, wrapped

_RISK_STYLES = {"low": "good", "medium": "caution", "high": "bad"}
_ROWS_SEEN_AT_ONCE = 10


def request_rows(request: ApprovalRequested, width: int) -> Rows:
    command = command_of(request)
    sentences = [request.reason]
    if isinstance(request.preview, Diff):
        subject, body = request.preview.path, display_rows(request.preview, width - 2)
        if any(isinstance(effect, Unknown) for effect in request.effects):  # the change is to the tool itself
            body += argument_rows(request.call.input, width - 2)
    elif isinstance(request.preview, Diffs):
        subject, body = "", display_rows(request.preview, width - 2)
    elif command:
        subject, body = command.folder, _command_rows(command.command, width - 2)
        if request.sandboxed:
            sentences.append("It runs in the sandbox.")
    else:
        subject, body = "", argument_rows(request.call.input, width - 2)
        if isinstance(request.preview, Table):
            body += display_rows(request.preview, width - 2)
    if len(body) > _ROWS_SEEN_AT_ONCE:
        sentences.append(f"It takes up {len(body):,} rows above.")

    asker = f"{unbroken(request.agent)}: " if request.agent else ""
    title = line(("? ", "caution"), asker, (request.call.name, "bold"), f" {unbroken(subject)}".rstrip())
    rows = [*wrapped(title, width, "", "  "), *indented(body)]
    for effect in request.effects:
        if isinstance(effect, ReadPath | WritePath) and effect.alias:
            rows += paragraph(unbroken(f"{effect.alias} → {effect.path}"), width, "caution", "  ")
    if request.purpose:
        rows += paragraph(tr(f"The model says: {request.purpose}"), width, "dim", "  ")
    risk, style = RISK_SENTENCES[request.risk], _RISK_STYLES[request.risk]
    space = " " if tr(risk).isascii() else ""
    return rows + wrapped(line((tr(risk), style), space, unbroken(tr(" ".join(sentences)))), width, "  ")


def _command_rows(command: str, width: int) -> Rows:
    """Each row has a mark in the margin, so that no part of a command can pass for Treadle's own words."""
    rows: Rows = []
    for text in Highlighter("bash").add(command.split("\n")):
        for position, part in enumerate(folded(text, width - 2)):
            continuation = "┆ " if position else "> "
            rows.append(line((continuation if rows else "$ ", "dim"), part))
    return rows
