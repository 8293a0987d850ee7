"""/permissions"""

from pathlib import Path

from treadle.app.language import tr
from treadle.app.settings.stored_rules import Action, add_rule, change_rules, stored_rules, users_rules
from treadle.core.effects import MODES
from treadle.core.events import Always
from treadle.engine.inside import Inside
from treadle.frontends.terminal.chat import Chat
from treadle.frontends.terminal.commands.sessions import may_end_jobs
from treadle.frontends.terminal.drawing.summaries import mode_name
from treadle.frontends.terminal.drawing.tables import columns
from treadle.frontends.terminal.drawing.text import line
from treadle.frontends.terminal.screen import Choice, Question

SAFE_MODES = tuple(mode for mode in MODES if mode != "bypassPermissions")

_ADDING: dict[str, Action] = {"Allow something": "allow", "Always ask about something": "ask", "Deny something": "deny"}
_STYLES = {"allow": "good", "ask": "caution", "deny": "bad"}


async def permissions(chat: Chat, arguments: str) -> None:
    table = [
        [line((tr(rule.action), _STYLES[rule.action])), line(str(rule)), line((tr(rule.source), "dim"))]
        for rule in users_rules(Inside(chat.session).rules)
    ]
    chat.view.show(columns(table, chat.screen.width) or [line(tr("There are no rules."))])
    choices = [Choice(tr("Change the mode"), mode_name(chat.session.overview.mode)), *map(Choice, map(tr, _ADDING))]
    choices += [Choice(tr("Remove a stored rule"))] if stored_rules(Path(chat.view.root)) else []
    reply = await chat.screen.ask(Question(tr("Permissions"), choices))
    if reply == 0:
        await _pick_mode(chat)
    elif reply == len(_ADDING) + 1:
        await _remove(chat)
    elif isinstance(reply, int):
        await _add(chat, list(_ADDING.values())[reply - 1])


async def _pick_mode(chat: Chat) -> None:
    reply = await chat.screen.ask(Question(tr("Change the mode"), [Choice(mode_name(one), one) for one in SAFE_MODES]))
    if isinstance(reply, int):
        chat.session.set_mode(SAFE_MODES[reply])


async def _add(chat: Chat, action: Action) -> None:
    title = tr("Write the rule, such as Bash(pytest *) or Read(.env)")
    if not (isinstance(text := await chat.screen.ask(Question(title, in_words=tr("the rule"))), str) and text):
        return
    where = await chat.screen.ask(Question(tr("Where?"), [Choice(tr("In this project")), Choice(tr("Everywhere"))]))
    if isinstance(where, int) and await may_end_jobs(chat):
        path, doubt = add_rule(Path(chat.view.root), (Always.PROJECT, Always.EVERYWHERE)[where], action, text)
        await _apply(chat)
        chat.view.say(tr(f"Stored in {path}"))
        if doubt:
            chat.view.warn(tr(doubt))


async def _remove(chat: Chat) -> None:
    rules = stored_rules(Path(chat.view.root))
    choices = [
        Choice(f"{tr(rule.action)}  {rule.text}", "" if rule.is_projects else tr("Everywhere")) for rule in rules
    ]
    reply = await chat.screen.ask(Question(tr("Remove a stored rule"), choices, searchable=True))
    if isinstance(reply, int) and await may_end_jobs(chat):
        change_rules(rules[reply].path, rules[reply].action, remove=[rules[reply].text])
        await _apply(chat)
        chat.view.say(tr(f"Removed from {rules[reply].path}"))


async def _apply(chat: Chat) -> None:
    """The sandbox's walls are built from the rules, so the session is opened anew."""
    chat.reload()
    await chat.open(chat.session.id if chat.session.rewind_points() else None, replay=False)
