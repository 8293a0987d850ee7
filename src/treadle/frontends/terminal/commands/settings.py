"""/config and /permissions"""

from pathlib import Path
from typing import Any

import msgspec

from treadle.app.language import tr
from treadle.app.settings import doubt_about
from treadle.app.stored_rules import change_rules, remove_rule, settings_file
from treadle.core.effects import MODES, Mode
from treadle.core.errors import TreadleError
from treadle.core.events import Always
from treadle.core.messages import Json
from treadle.core.text import suggestion
from treadle.frontends.terminal.chat import Chat
from treadle.frontends.terminal.drawing.summaries import mode_name
from treadle.frontends.terminal.drawing.tables import columns
from treadle.frontends.terminal.drawing.text import line
from treadle.frontends.terminal.screen import Choice, Question
from treadle.policy.rules import ACTIONS, Action, Anchors, Rule, parse_rule
from treadle.store.jsonfile import update_object

_SAFE_MODES: tuple[Mode, ...] = tuple(mode for mode in MODES if mode != "bypassPermissions")
_SETTINGS: dict[str, tuple[str, tuple[str, ...]]] = {
    "language": ("The language of the interface", ("auto", "en", "zh")),
    "theme": ("The terminal's background", ("auto", "dark", "light")),
    "editorMode": ("The keys for editing", ("normal", "vim")),
    "bell": ("Ring when input is needed", ("true", "false")),
    "permissions.defaultMode": ("The mode to start in", _SAFE_MODES),
    "model": ("The model to start with", ()),
}
_ADDING: dict[str, Action] = {"Allow something": "allow", "Always ask about something": "ask", "Deny something": "deny"}
_STYLES = {"allow": "good", "ask": "caution", "deny": "bad"}


async def config(chat: Chat, arguments: str) -> None:
    key, _, value = arguments.replace("=", " ", 1).partition(" ")
    if not key:
        choices = [Choice(f"{name}: {_value(chat, name)}", tr(about)) for name, (about, _) in _SETTINGS.items()]
        if not isinstance(reply := await chat.screen.ask(Question(tr("Change which setting?"), choices)), int):
            return
        key = list(_SETTINGS)[reply]
    if key not in _SETTINGS:
        raise TreadleError(f"/config cannot set {key}.{suggestion(key, _SETTINGS)} Choose from {', '.join(_SETTINGS)}.")
    values = _SETTINGS[key][1]
    if not (value := value.strip() or await _pick_value(chat, key)):
        return
    if values and value not in values:
        raise TreadleError(f"/config cannot set {key} to {value}. Choose from {', '.join(values)}.")
    if key == "model":  # a name that cannot be opened would stop every later start
        await chat.session.set_model(value)
        chat.model = value
    path = settings_file(Path(chat.view.root), Always.EVERYWHERE)
    update_object(path, lambda stored: _with(stored, key, {"true": True, "false": False}.get(value, value)))
    chat.reload()
    chat.view.say(tr(f"Stored in {path}"))
    if _value(chat, key) != value:
        chat.view.warn(tr("A flag or another settings file overrides it here."))


async def permissions(chat: Chat, arguments: str) -> None:
    rules = sorted(filter(_is_users, chat.session.rules), key=lambda rule: ACTIONS.index(rule.action))
    table = [
        [line((tr(one.action), _STYLES[one.action])), line(str(one)), line((tr(one.source), "dim"))] for one in rules
    ]
    chat.view.show(columns(table, chat.screen.width) or [line(tr("There are no rules."))])
    mode = mode_name(chat.session.overview.mode)
    choices = [Choice(tr("Change the mode"), mode), *(Choice(tr(label)) for label in _ADDING)]
    choices += [Choice(tr("Remove a rule"))] if rules else []
    reply = await chat.screen.ask(Question(tr("Permissions"), choices))
    if reply == 0:
        await _pick_mode(chat)
    elif reply == len(_ADDING) + 1:
        await _remove(chat, rules)
    elif isinstance(reply, int):
        await _add(chat, list(_ADDING.values())[reply - 1])


def _is_users(rule: Rule) -> bool:
    return rule.source != "the list of registries"


async def _pick_mode(chat: Chat) -> None:
    reply = await chat.screen.ask(Question(tr("Change the mode"), [Choice(mode_name(one), one) for one in _SAFE_MODES]))
    if isinstance(reply, int):
        chat.session.set_mode(_SAFE_MODES[reply])


async def _add(chat: Chat, action: Action) -> None:
    title = tr("Write the rule, such as Bash(pytest *) or Read(.env)")
    if not (isinstance(text := await chat.screen.ask(Question(title, in_words=tr("the rule"))), str) and text):
        return
    if not (rule := parse_rule(text, action, "", Anchors())):
        raise TreadleError(f"{text} is not a rule like Tool or Tool(pattern).")
    if doubt := doubt_about(rule):
        chat.view.warn(tr(doubt))
    where = await chat.screen.ask(Question(tr("Where?"), [Choice(tr("In this project")), Choice(tr("Everywhere"))]))
    if isinstance(where, int):
        path = settings_file(Path(chat.view.root), (Always.PROJECT, Always.EVERYWHERE)[where])
        change_rules(path, action, add=[text])
        await _apply(chat, tr(f"Stored in {path}"))


async def _remove(chat: Chat, rules: list[Rule]) -> None:
    choices = [Choice(str(rule), tr(rule.action)) for rule in rules]
    if isinstance(reply := await chat.screen.ask(Question(tr("Remove a rule"), choices, searchable=True)), int):
        paths = remove_rule(Path(chat.view.root), str(rules[reply]))
        await _apply(chat, tr(f"Removed from {', '.join(map(str, paths))}"))


async def _apply(chat: Chat, report: str) -> None:
    """The sandbox's walls are built from the rules, so the session is opened anew."""
    chat.reload()
    stored, had_jobs = chat.session.id if chat.session.rewind_points() else None, chat.session.has_processes
    await chat.session.close()
    await chat.switch_to(chat.agent.session(stored, attended=True), replay=False)
    chat.view.say(report)
    if had_jobs:
        chat.view.warn(tr("The sandbox has started anew, which ended the background commands."))


async def _pick_value(chat: Chat, key: str) -> str:
    about, values = _SETTINGS[key]
    now = values.index(_value(chat, key)) if _value(chat, key) in values else 0
    question = Question(tr(about), [*map(Choice, values)], in_words="" if values else key, start=now)
    reply = await chat.screen.ask(question)
    return values[reply] if isinstance(reply, int) else reply if isinstance(reply, str) else ""


def _value(chat: Chat, key: str) -> str:
    value = msgspec.to_builtins(chat.agent.loaded.settings)
    for part in key.split("."):
        value = value[part]
    return str(value).lower() if isinstance(value, bool) else value or "auto"


def _with(stored: Json, key: str, value: Any) -> Json:
    first, _, rest = key.partition(".")
    return stored | {first: _with(stored.get(first, {}), rest, value) if rest else value}
