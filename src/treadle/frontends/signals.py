"""The signals that end a run."""

import asyncio
import signal
from collections.abc import Callable, Sequence


def on_signals(interrupt: Callable[[], None]) -> list[int]:
    """Call `interrupt` at each signal. The list that is returned grows by each signal's number."""
    received: list[int] = []

    def handle(number: int) -> None:
        received.append(number)
        interrupt()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup means what it says
            asyncio.get_running_loop().add_signal_handler(number, handle, number)
    return received


def exit_code(signals: Sequence[int], *, otherwise: int) -> int:
    """As shells have it: 128 plus the number of the first signal, if one has come."""
    return 128 + signals[0] if signals else otherwise
