"""The app from its start to its exit."""

import asyncio
import signal
from typing import Any

from treadle.app.language import tr
from treadle.frontends.terminal.chat import Chat, Launch
from treadle.frontends.terminal.head_start import HeadStart, is_dumb
from treadle.frontends.terminal.screen import Message, Screen
from treadle.frontends.terminal.welcome import welcome


async def run_terminal(launch: Launch, screen: Screen) -> int:
    """Returns the exit code."""
    chat, signals = Chat(screen, launch), list[int]()

    def end(number: int) -> None:
        signals.append(number)
        chat.over.set()

    def report(_: object, context: dict[str, Any]) -> None:
        if "exception" in context:  # asyncio would print a traceback across the screen
            chat.view.report(context["exception"])

    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        loop.add_signal_handler(number, end, number)
    loop.set_exception_handler(report)
    if launch.prompt:
        chat.submit(Message(launch.prompt, launch.prompt))

    # The welcome goes first: if it has nothing to ask, the first frame already has the session.
    serving = asyncio.create_task(_serve(chat))
    showing = asyncio.create_task(screen.run(chat))
    tasks = [serving, showing, asyncio.create_task(chat.over.wait())]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        serving.cancel()
        await chat.close()
        if chat.has_session and chat.session.rewind_points():
            chat.view.say(tr(f"To go on later: treadle --resume {chat.session.id[:8]}"), "dim")
        showing.cancel()
        chat.over.set()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, Exception) and not signals:
            raise outcome
    return 128 + signals[0] if signals else 0


async def _serve(chat: Chat) -> None:
    if await welcome(chat):
        chat.begin()
        await chat.over.wait()


def screen_after(head_start: HeadStart) -> Screen:
    if is_dumb():
        from treadle.frontends.terminal.plain import PlainScreen

        return PlainScreen()
    from treadle.frontends.terminal.inline.screen import InlineScreen

    return InlineScreen(head_start)
