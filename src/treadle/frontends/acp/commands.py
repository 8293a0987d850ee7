"""Slash commands: the session's own, and those of the terminal app that an editor has no button for."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NamedTuple

from acp import schema

from treadle.app.language import tr
from treadle.core.commands import Command, Work, command_typed
from treadle.core.display import Table
from treadle.core.errors import TreadleError
from treadle.core.events import QuestionAsked, Rewound
from treadle.core.text import some, suggestion
from treadle.core.version import __version__
from treadle.engine.inside import Inside
from treadle.engine.rewinding import Overwrite
from treadle.engine.session import Session
from treadle.frontends.acp import markdown
from treadle.frontends.acp.messages import Message
from treadle.frontends.status import session_facts

if TYPE_CHECKING:
    from treadle.frontends.acp.chat import Chat

_MOST_DIFF_FILES = 50
_LONGEST_PATCH = 50_000
_ALIASES = {"rewind": "undo", "cost": "status", "usage": "status"}


class _Command(NamedTuple):
    run: "Callable[[Chat, str], Awaitable[None]]"
    summary: str
    usage: str = ""


def menu(session: Session) -> list[schema.AvailableCommand]:
    known: dict[str, Command | _Command] = {**session.commands, **_COMMANDS}
    listed = []
    for name, one in sorted(known.items()):
        hint = schema.AvailableCommandInput(schema.UnstructuredCommandInput(hint=tr(one.usage))) if one.usage else None
        listed.append(schema.AvailableCommand(name=name, description=tr(one.summary), input=hint))
    return [one for one in listed if one.name != "!"]


async def carry_out(message: Message, chat: "Chat") -> Work | None:
    name, arguments = command_typed(message.typed)
    if own := _COMMANDS.get(_ALIASES.get(name, name)):
        if arguments and not own.usage:
            raise TreadleError(f"/{name} takes nothing after its name.")
        await own.run(chat, arguments)
        return None
    if not (command := Inside(chat.session).command_named(name)):
        hint = suggestion(f"/{name}", (f"/{one.name}" for one in menu(chat.session)))
        raise TreadleError(f"There is no command /{name}.{hint} To send it as text, start with a space.")
    # Some editors add the open file to every message, and only a prompt has a use for it.
    if command.sends and name != "!" and command_typed(message.inline)[0] == name:
        _, arguments = command_typed(message.inline)
    outcome = await chat.session.command(name, arguments)
    if outcome is None or isinstance(outcome, Work):
        return outcome + message.quotes if isinstance(outcome, str) else outcome
    chat.feed.say(markdown.shown(outcome))
    return None


async def _undo(chat: "Chat", arguments: str) -> None:
    """Only the files, since nothing can take messages out of the editor's view."""
    planned = await chat.session.rewind(conversation=False, dry_run=True)
    if (overwrite := await _overwrites(chat, planned)) is not None:
        await chat.session.rewind(planned.to, conversation=False, overwrite=overwrite)


async def _redo(chat: "Chat", arguments: str) -> None:
    redone = await chat.session.redo()
    if redone.conflicts and (overwrite := await _overwrites(chat, redone)) is not None:
        await chat.session.redo(overwrite=overwrite)


async def _overwrites(chat: "Chat", rewound: Rewound) -> Overwrite:
    """None calls the whole thing off."""
    if not rewound.conflicts:
        return False
    names = some([path.removeprefix(f"{chat.root}/") for path in rewound.conflicts], 10)
    keep, overwrite = options = "Keep my changes", "Overwrite them"
    asked = QuestionAsked("", f"These may hold work of yours: {names}.", options, own=True, aside=True)
    answer = await chat.asker.question(asked)
    if answer == overwrite:
        return lambda path: path in rewound.conflicts
    return False if answer == keep else None


async def _diff(chat: "Chat", part_of_name: str) -> None:
    matching = part_of_name.lstrip("@").strip('"').removeprefix("./")
    changes = await chat.session.changes(1, most_compared=_MOST_DIFF_FILES, matching=matching)
    for change in changes[:_MOST_DIFF_FILES]:
        title = markdown.escaped(f"{change.path.removeprefix(f'{chat.root}/')} {tr(change.what)}".strip())
        if change.diff and len(change.diff.patch) <= _LONGEST_PATCH:
            chat.feed.say(f"{title}\n\n{markdown.code(change.diff.patch, 'diff')}")
        else:
            chat.feed.say(f"{title}\n\n{tr('This is not text, or is too large to compare.')}")
    if rest := changes[_MOST_DIFF_FILES:]:
        chat.feed.say(tr(f"and {len(rest):,} more"))
    if not changes:
        chat.feed.say(tr("This session has changed no such file." if matching else "This session has changed no file."))


async def _status(chat: "Chat", arguments: str) -> None:
    sandbox = "sandbox on" if chat.session.overview.sandbox == "on" else "no sandbox"
    rows = tuple(session_facts(chat.session, str(chat.root), sandbox=sandbox))
    chat.feed.say(markdown.shown(Table(rows, ("Treadle", __version__))))


def _chooser(option: str, report: str) -> "Callable[[Chat, str], Awaitable[None]]":
    """For editors that have no picker, and for a model that the picker lacks."""

    async def choose(chat: "Chat", value: str) -> None:
        if value:
            await chat.choices.choose(option, value)
        picker = next(one for one in chat.choices.options() if one.id == option)
        values = ", ".join(one.value for one in picker.options if isinstance(one, schema.SessionConfigSelectOption))
        advice = "" if value else f" Choose from {values}."
        chat.feed.say(markdown.escaped(tr(report.format(picker.current_value) + advice)))

    return choose


_COMMANDS = {
    "diff": _Command(_diff, "Show what this session has changed", "[FILE]"),
    "effort": _Command(_chooser("effort", "The effort is now {}."), "Set how hard the model thinks", "[LEVEL]"),
    "mode": _Command(_chooser("mode", "The mode is now {}."), "Change the permission mode", "[NAME]"),
    "model": _Command(_chooser("model", "The model is now {}."), "Switch the model", "[NAME]"),
    "redo": _Command(_redo, "Take back the last rewind"),
    "status": _Command(_status, "Show the session, model and sandbox"),
    "undo": _Command(_undo, "Put the files back as they were before the latest change"),
}
