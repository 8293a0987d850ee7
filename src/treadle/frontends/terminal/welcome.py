"""The way to the first prompt: trust, a model, and a session."""

from pathlib import Path

from treadle.app.language import tr
from treadle.app.settings import awaits_trust
from treadle.core.errors import NoModelError
from treadle.core.version import __version__
from treadle.frontends.terminal.chat import Chat
from treadle.frontends.terminal.drawing.text import line, paragraph, wrapped


async def welcome(chat: Chat) -> bool:
    """False if the user would rather leave."""
    root, launch = Path(chat.view.root), chat.launch
    place = f"~/{root.relative_to(Path.home())}".removesuffix("/.") if root.is_relative_to(Path.home()) else str(root)
    title = wrapped(line(("Treadle", "chosen"), (f" {__version__} · {place}", "dim")), chat.screen.width)
    chat.view.show(title + paragraph(tr(chat.screen.tip), chat.screen.width, "dim"))

    if not launch.trust and awaits_trust(root):
        from treadle.frontends.terminal.trusting import ask_trust

        if not await ask_trust(chat, root):
            return False
        chat.reload()

    resume = launch.resume
    if resume == "":
        from treadle.frontends.terminal.commands.sessions import pick_session

        resume = await pick_session(chat)
    while True:
        try:
            await chat.open(resume, fork=launch.fork and resume is not None)
            return True
        except NoModelError as error:
            from treadle.frontends.terminal.commands.models import set_up_model

            chat.model = await set_up_model(chat, error)
            if not chat.model:
                return False
            chat.reload()
