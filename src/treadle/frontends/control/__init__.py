"""Claude Code's control protocol: a program sends messages and controls, and answers callbacks, as lines of JSON.

`channel.py` carries the lines, `conversation.py` runs the turns, and `controls.py` answers the control requests.
"""

import asyncio
import sys
from collections.abc import Callable

from treadle.core.errors import TreadleError, describe
from treadle.core.messages import Json
from treadle.core.text import harmless
from treadle.frontends.control.channel import Channel
from treadle.frontends.control.controls import Controls
from treadle.frontends.control.conversation import Conversation
from treadle.frontends.control.launch import Greeting, Launch, greeting_in
from treadle.frontends.control.messages import Messages, failure
from treadle.frontends.signals import exit_code, on_signals


async def serve(launch_for: Callable[[Greeting], Launch]) -> int:
    """Until the input ends and all of it is answered. Returns the exit code."""
    channel = Channel()
    signals = on_signals(channel.hang_up)
    try:
        code = await _serve(channel, launch_for)
    except Exception as error:  # the SDK raises the last result's error, if an exit code follows it
        print(f"treadle: {harmless(describe(error))}", file=sys.stderr)
        channel.send(Messages("").objects(failure(describe(error), ""))[0])
        code = 1
    await channel.drain()
    return exit_code(signals, otherwise=code)


async def _serve(channel: Channel, launch_for: Callable[[Greeting], Launch]) -> int:
    first = await channel.receive()  # before anything can fail, or the program could not even write it
    conversation = Conversation(launch_for(greeting_in(first, channel)), channel)
    try:
        await conversation.open()
        reading = asyncio.create_task(_read(first, channel, conversation))
        reading.add_done_callback(lambda _: conversation.end_input())
        await conversation.work()
        if not reading.cancel():  # after a signal, a control may still be under way
            reading.result()
    finally:
        await conversation.close()
    return int(conversation.has_failed)


async def _read(line: Json | TreadleError | None, channel: Channel, conversation: Conversation) -> None:
    controls = Controls(conversation, channel)
    first = line
    async with asyncio.TaskGroup() as group:
        while line is not None:
            match line:
                case dict({"type": "control_request"}):
                    group.create_task(controls.answer(line, is_first=line is first))
                case {"type": "keep_alive" | "control_cancel_request"}:
                    pass
                case _:
                    conversation.take(line)
            await asyncio.sleep(0)  # so that lines take effect in their order
            line = await channel.receive()
