"""Goes on with a session as a restarted server does: with no new prompt, and suspending it at a signal."""

import asyncio
import signal
import sys

from treadle import Agent, TreadleError


async def take_up(session_id):
    async with Agent().session(session_id) as session:
        suspending = []
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(
                number, lambda: suspending.append(asyncio.create_task(session.suspend()))
            )
        *_, result = [event async for event in session.take_up()]
        await asyncio.gather(*suspending)
    print(result.text, result.reason)
    return result.status != "done"


try:
    sys.exit(asyncio.run(take_up(sys.argv[1])))
except (TreadleError, OSError, KeyboardInterrupt) as error:
    sys.exit(f"Not taken up: {error}")
