"""Asks whether a project's own config may take effect."""

from pathlib import Path

from treadle.app.language import tr
from treadle.app.settings.layers import project_layers, stored_layers
from treadle.app.settings.trust import runnable_files, set_trust, trusted_content
from treadle.app.settings.trust_report import what_it_would_do
from treadle.frontends.terminal.chat import Chat
from treadle.frontends.terminal.drawing.text import folded, indented, line, plain, wrapped
from treadle.frontends.terminal.screen import Choice, Question


async def ask_trust(chat: Chat, root: Path) -> bool:
    """False if the user would rather leave."""
    layers, width = project_layers(stored_layers(root)), chat.screen.width
    content = trusted_content(root, [layer.values for layer in layers])  # now, so that what is shown is what is trusted
    chat.view.say(tr("This folder has config of its own, which can run commands, allow calls and redirect your key."))
    for source, lines in what_it_would_do(layers, runnable_files(root)):
        rows = [row for text in lines for row in folded(plain(text), width - 2)]
        chat.view.show([*wrapped(line((source.removeprefix(f"{root}/"), "accent")), width), *indented(rows)])
    choices = [
        Choice(tr("No, go on with only its restrictions")),
        Choice(tr("Yes, trust it until it changes")),
        Choice(tr("Quit")),
    ]
    reply = await chat.screen.ask(Question(tr("Do you trust this folder?"), choices, unbidden=True))
    if reply == 1:
        set_trust(root, content)
    return reply in (0, 1)
