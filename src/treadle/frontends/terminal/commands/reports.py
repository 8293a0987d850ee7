"""/help, /status, /diff and /doctor"""

import asyncio
from collections.abc import Iterable
from pathlib import Path

from treadle.app.agent import loaded_of
from treadle.app.language import tr
from treadle.core.version import __version__
from treadle.frontends.status import session_facts
from treadle.frontends.terminal.chat import Chat
from treadle.frontends.terminal.drawing.summaries import change_title
from treadle.frontends.terminal.drawing.tables import columns
from treadle.frontends.terminal.drawing.text import indented, line, paragraph, wrapped

MOST_DIFF_LINES = 2_000  # of one file
MOST_DIFF_FILES = 200

_KEYS = (
    ("Enter", "Send, or steer the work under way"),
    ("Tab", "Queue a message for when the work is done"),
    ("Ctrl+J", "New line; so do Alt+Enter, and \\ then Enter"),
    ("Esc", "Interrupt, or pressed twice, rewind"),
    ("Shift+Tab", "Change the permission mode"),
    ("Ctrl+O", "Expand a step, a thought or a paste"),
    ("Ctrl+R", "Search the history"),
    ("Ctrl+G", "Write in your editor"),
    ("Ctrl+V", "Paste a picture"),
    ("@", "Attach a file"),
    ("!", "Run a command yourself; the model sees the output"),
    ("Ctrl+D", "Leave Treadle"),
)
_SANDBOX = {"on": "sandbox on", "off": "off, by the settings or the mode", "missing": "none can start; see /doctor"}


async def show_help(chat: Chat, arguments: str) -> None:
    show_pairs(chat, ((f"/{name} {tr(usage)}".strip(), tr(summary)) for name, (usage, summary) in chat.menu().items()))
    show_pairs(chat, ((key, tr(what)) for key, what in _KEYS))


async def status(chat: Chat, arguments: str) -> None:
    overview, loaded = chat.session.overview, loaded_of(chat.agent)
    rows = (
        ("Treadle", __version__),
        *session_facts(chat.session, chat.view.root, sandbox=_SANDBOX[overview.sandbox]),
        (tr("Settings"), ", ".join(loaded.files) or tr("none")),
    )
    show_pairs(chat, rows)
    for warning in loaded.warnings:
        chat.view.warn(tr(warning))


async def diff(chat: Chat, part_of_name: str) -> None:
    from treadle.frontends.terminal.drawing.diffs import diff_rows

    root, width = chat.view.root, chat.screen.width
    changes = await chat.session.changes(
        1, most_compared=MOST_DIFF_FILES, matching=part_of_name.lstrip("@").strip('"').removeprefix("./")
    )
    for change in changes[:MOST_DIFF_FILES]:
        if change.diff is None:
            body = paragraph(tr("This is not text, or is too large to compare."), width - 2, "dim")
        else:
            body = diff_rows(change.path, change.diff.patch, width - 2, MOST_DIFF_LINES, hint="")
        chat.view.show([*wrapped(change_title(change, root), width), *indented(body)])
        await asyncio.sleep(0)
    if rest := changes[MOST_DIFF_FILES:]:
        chat.view.say(tr(f"and {len(rest):,} more"), "dim")
    if not changes:
        chat.view.say(
            tr("This session has changed no such file." if part_of_name else "This session has changed no file.")
        )


async def doctor(chat: Chat, arguments: str) -> None:
    from treadle.app.doctor import examination

    rows = [
        [line((tr(item.topic), "bold")), line((f"✗ {tr(item.text)}", "bad") if item.is_fault else tr(item.text))]
        async for item in examination(Path(chat.view.root), loaded_of(chat.agent))
    ]
    chat.view.show(columns(rows, chat.screen.width))


def show_pairs(chat: Chat, rows: Iterable[tuple[str, str]]) -> None:
    chat.view.show(columns([[line((name, "bold")), line(value)] for name, value in rows], chat.screen.width))
