"""/model, /effort and /login, and the same questions for a first run."""

from treadle.app.agent import loaded_of
from treadle.app.language import tr
from treadle.app.models.login import Account, accounts, configured_models, usual_models
from treadle.app.settings.keys import EFFORTS
from treadle.core.errors import NoModelError, TransientError, TreadleError
from treadle.frontends.terminal.chat import Chat
from treadle.frontends.terminal.screen import Choice, Question, picked_or_typed

_ABOUT_LOCAL = "no key; for small tasks; the first use downloads up to 6.5 GB"


async def model(chat: Chat, name: str) -> None:
    chat.reload()  # so that a fault in the settings comes before any change
    is_named = bool(name)
    if not (name := name or await _pick_model(chat)):
        return
    try:
        await chat.session.set_model(name)
    except NoModelError as lack:
        lacking = Account(lack.provider, name)
        account = lacking if is_named else await _on_platform(chat, lacking)
        if not (account and await _take_key(chat, account)):
            return
        await chat.session.set_model(name := account.model)
    chat.model = name
    chat.reload()
    chat.view.say(tr(f"The model is now {chat.session.overview.model}. To start with it, use /config model {name}"))


async def effort(chat: Chat, level: str) -> None:
    if not level:
        now = EFFORTS.index(chat.session.overview.effort or "auto")
        question = Question(tr("How hard should the model think?"), [*map(Choice, EFFORTS)], start=now)
        if not isinstance(reply := await chat.screen.ask(question), int):
            return
        level = EFFORTS[reply]
    await chat.session.set_model(effort=level)
    chat.effort, overview = level, chat.session.overview
    if overview.effort or level == "auto":
        chat.view.say(tr(f"The effort is now {overview.effort or level}."))
    else:
        chat.view.warn(tr(f"{overview.model} has no effort, so that is left out."))


async def login(chat: Chat, arguments: str) -> None:
    choices = [Choice(tr(account.title), account.variable(loaded_of(chat.agent))) for account in accounts()]
    reply = await chat.screen.ask(Question(tr("Whose key?"), choices))
    current = chat.session.overview.model
    account = await _on_platform(chat, accounts()[reply]) if isinstance(reply, int) else None
    if not (account and await _take_key(chat, account)) or current.startswith("local"):
        return
    if (moved := account.at_this_platform(current)) == current or account.is_overridden(loaded_of(chat.agent)):
        await chat.session.set_model(current)  # which may be the one that the key is for
    else:
        await model(chat, moved)  # the new key would be refused at the old platform


async def set_up_model(chat: Chat, lack: NoModelError) -> str | None:
    """The name of a model that can be opened now. None if the user gives up."""
    chat.view.say(tr("Treadle needs a model. Give it a key, or use a small one that runs on this machine."))
    offered = [Account(lack.provider, lack.model)] if lack.provider else accounts()
    choices = [Choice(tr(f"Enter a key for {tr(account.title)}")) for account in offered]
    choices.append(Choice(tr("Use the local model"), tr(_ABOUT_LOCAL)))
    while isinstance(reply := await chat.screen.ask(Question(tr("Which model?"), choices, unbidden=True)), int):
        if reply == len(offered):
            return "local"
        account = offered[reply] if lack.provider else await _on_platform(chat, offered[reply])
        if account and await _take_key(chat, account):
            return account.model
    return None


async def _pick_model(chat: Chat) -> str:
    current, loaded = chat.session.overview.model, loaded_of(chat.agent)
    notes = dict.fromkeys(configured_models(loaded), "")
    notes |= {account.model: "" if account.is_ready(loaded) else tr("needs a key") for account in usual_models(loaded)}
    notes |= {"local": tr(_ABOUT_LOCAL), current: tr("in use")}
    names = sorted(notes, key=lambda name: (name != current, bool(notes[name])))
    choices = [Choice(name, notes[name]) for name in names]
    reply = await chat.screen.ask(Question(tr("Which model?"), choices, in_words=tr("Another, as PROVIDER/ID")))
    return picked_or_typed(reply, names)


async def _on_platform(chat: Chat, account: Account) -> Account | None:
    if not (twin := account.on_the_mainland):
        return account
    choices = [Choice(tr("Outside China"), account.model), Choice(tr("Mainland China"), twin.model)]
    reply = await chat.screen.ask(Question(tr("Which platform is the key from?"), choices))
    return (account, twin)[reply] if isinstance(reply, int) else None


async def _take_key(chat: Chat, account: Account) -> bool:
    variable = account.variable(loaded_of(chat.agent))
    question = Question(tr(f"Paste your {variable}"), in_words=tr("the key"), secret=True)
    while isinstance(key := await chat.screen.ask(question), str) and key:
        chat.view.say(tr(f"Checking the key with {account.model}"), "dim")
        try:
            await account.check(key, loaded_of(chat.agent))
        except TreadleError as error:
            chat.view.fail(tr(str(error).replace(key, "…").replace(f" Check the key in {variable}.", "")))
            if not isinstance(error, TransientError) or not await _keeps_unchecked(chat):
                continue
        chat.view.say(tr(f"The key is stored in {account.store(key, loaded_of(chat.agent))}, which only you can read."))
        if account.is_overridden(loaded_of(chat.agent)):
            chat.view.warn(tr(f"{variable} is set too, and comes first."))
        return True
    return False


async def _keeps_unchecked(chat: Chat) -> bool:
    choices = [Choice(tr("Try again")), Choice(tr("Store it all the same"))]
    return await chat.screen.ask(Question(tr("The key could not be checked."), choices)) == 1
