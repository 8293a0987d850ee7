"""/config"""

import msgspec

from treadle.app.agent import loaded_of
from treadle.app.language import tr
from treadle.app.settings.stored_rules import store_setting
from treadle.core.errors import TreadleError
from treadle.core.text import suggestion
from treadle.frontends.terminal.chat import Chat
from treadle.frontends.terminal.commands.permissions import SAFE_MODES
from treadle.frontends.terminal.screen import Choice, Question, picked_or_typed

_SETTINGS: dict[str, tuple[str, tuple[str, ...]]] = {
    "language": ("The language of the interface", ("auto", "en", "zh")),
    "theme": ("The terminal's background", ("auto", "dark", "light")),
    "editorMode": ("The keys for editing", ("normal", "vim")),
    "bell": ("Ring when input is needed", ("true", "false")),
    "permissions.defaultMode": ("The mode to start in", SAFE_MODES),
    "model": ("The model to start with", ()),
}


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
    path = store_setting(key, {"true": True, "false": False}.get(value, value))
    chat.reload()
    chat.view.say(tr(f"Stored in {path}"))
    if _value(chat, key) != value:
        chat.view.warn(tr("A flag or another settings file overrides it here."))


async def _pick_value(chat: Chat, key: str) -> str:
    about, values = _SETTINGS[key]
    now = values.index(_value(chat, key)) if _value(chat, key) in values else 0
    question = Question(tr(about), [*map(Choice, values)], in_words="" if values else key, start=now)
    reply = await chat.screen.ask(question)
    return picked_or_typed(reply, values)


def _value(chat: Chat, key: str) -> str:
    value = msgspec.to_builtins(loaded_of(chat.agent).settings)
    for part in key.split("."):
        value = value[part]
    return str(value).lower() if isinstance(value, bool) else value or "auto"
