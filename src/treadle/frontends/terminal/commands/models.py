"""/model and /login, and the same questions for a first run."""

from treadle.app.language import tr
from treadle.app.login import check_key, has_key, is_overridden
from treadle.core.errors import NoModelError, TransientError, TreadleError, describe
from treadle.frontends.terminal.chat import Chat
from treadle.frontends.terminal.screen import Choice, Question
from treadle.providers.profiles import ALIASES, PROVIDERS
from treadle.store.keys import keys_file, store_key

_HOSTED = {name: provider for name, provider in PROVIDERS.items() if provider.default_model}
_ABOUT_LOCAL = "no key; for small tasks; the first use downloads up to 6.5 GB"


async def model(chat: Chat, name: str) -> None:
    if not (name := name or await _pick_model(chat)):
        return
    try:
        await chat.session.set_model(name)
    except NoModelError as error:
        if not await _take_key(chat, error.provider, name):
            return
        await chat.session.set_model(name)
    chat.model = name
    chat.reload()
    chat.view.say(tr(f"The model is now {chat.session.overview.model}. To start with it, use /config model {name}"))


async def login(chat: Chat, arguments: str) -> None:
    choices = [Choice(provider.title, provider.key_variables[0]) for provider in _HOSTED.values()]
    reply = await chat.screen.ask(Question(tr("Whose key?"), choices))
    if isinstance(reply, int) and await _take_key(chat, provider := list(_HOSTED)[reply], _usual_model(provider)):
        await chat.session.set_model(chat.session.overview.model)  # which may be the one that the key is for


async def set_up_model(chat: Chat, lack: NoModelError) -> str | None:
    """The name of a model that can be opened now. None if the user gives up."""
    chat.view.say(tr("Treadle needs a model. Give it a key, or use a small one that runs on this machine."))
    names = [lack.provider] if lack.provider else list(_HOSTED)
    choices = [Choice(tr(f"Enter a key for {PROVIDERS[name].title or name}")) for name in names]
    choices.append(Choice(tr("Use the local model"), tr(_ABOUT_LOCAL)))
    while isinstance(reply := await chat.screen.ask(Question(tr("Which model?"), choices, unbidden=True)), int):
        if reply == len(names):
            return "local"
        if await _take_key(chat, names[reply], name := lack.model or _usual_model(names[reply])):
            return name
    return None


def _usual_model(provider: str) -> str:
    return f"{provider}/{PROVIDERS[provider].default_model}"


async def _pick_model(chat: Chat) -> str:
    current, loaded = chat.session.overview.model, chat.agent.loaded
    others = {_usual_model(name): name for name in _HOSTED if name != "anthropic"}
    providers = dict.fromkeys(ALIASES.values(), "anthropic") | others
    notes = {name: "" if has_key(loaded, provider) else tr("needs a key") for name, provider in providers.items()}
    notes |= {"local": tr(_ABOUT_LOCAL), current: tr("in use")}
    names = sorted(notes, key=lambda name: (name != current, bool(notes[name])))
    choices = [Choice(name, notes[name]) for name in names]
    reply = await chat.screen.ask(Question(tr("Which model?"), choices, in_words=tr("Another, as PROVIDER/ID")))
    return names[reply] if isinstance(reply, int) else reply if isinstance(reply, str) else ""


async def _take_key(chat: Chat, provider: str, model_name: str) -> bool:
    variable, loaded = PROVIDERS[provider].key_variables[0], chat.agent.loaded
    question = Question(tr(f"Paste your {variable}"), in_words=tr("the key"), secret=True)
    while isinstance(key := await chat.screen.ask(question), str) and key:
        chat.view.say(tr(f"Checking the key with {model_name}"), "dim")
        try:
            await check_key(loaded, model_name, variable, key)
        except TreadleError as error:
            chat.view.fail(tr(describe(error).replace(key, "…")))
            if not isinstance(error, TransientError) or not await _keeps_unchecked(chat):
                continue
        store_key(variable, key)
        chat.view.say(tr(f"The key is stored in {keys_file()}, which only you can read."))
        if is_overridden(loaded, provider):
            chat.view.warn(tr(f"{variable} is set too, and comes first."))
        return True
    return False


async def _keeps_unchecked(chat: Chat) -> bool:
    choices = [Choice(tr("Try again")), Choice(tr("Store it all the same"))]
    return await chat.screen.ask(Question(tr("The key could not be checked."), choices)) == 1
