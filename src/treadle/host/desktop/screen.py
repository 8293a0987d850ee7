"""The screen and the pointer of an X display."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar, get_args

from PIL import Image, ImageGrab
from Xlib import X, error
from Xlib.display import Display
from Xlib.ext import xtest

from treadle.core import threads
from treadle.core.errors import ToolError, describe
from treadle.core.screens import Button, Point
from treadle.host.desktop.keyboard import Keyboard, chord_of, keysym_named, keysym_of

T = TypeVar("T")

_ANSWER_SECONDS = 10
_PAUSE_SECONDS = 0.008  # between events, which some programs drop if they come faster
_DRAG_STEPS = 12  # a jump does not start a drag
_BUTTONS = {name: number for number, name in enumerate(get_args(Button), 1)}


class XScreen:
    """Implements `core.screens.Screen`. Each step blocks, so it takes a thread, and an interrupt falls between two."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._link: _Link | None = None
        self._one_step_at_a_time = threading.Lock()

    async def size(self) -> Point:
        return await self._step(_Link.size)

    async def picture(self) -> Image.Image:
        return await self._step(lambda _: ImageGrab.grab(xdisplay=self._name))

    async def pointer(self) -> Point:
        return await self._step(_Link.pointer)

    async def move(self, point: Point) -> None:
        await self._step(_Link.move, point)

    async def click(self, button: Button, times: int, holding: str) -> None:
        await self._step(_Link.click, _BUTTONS[button], times, chord_of(holding))

    async def drag(self, end: Point, holding: str) -> None:
        await self._step(_Link.drag, end, chord_of(holding))

    async def type(self, text: str) -> None:
        await self._strike([[keysym_of(character)] for character in text.replace("\r\n", "\n")])

    async def press(self, keys: str) -> None:
        await self._strike([chord_of(chord) for chord in keys.replace(" + ", "+").split()])

    async def close(self) -> None:
        if self._link:
            with suppress(ToolError):
                await self._step(_Link.close)
        self._link = None

    async def _strike(self, chords: Sequence[Sequence[int]]) -> None:
        await self._step(lambda link: link.keyboard.read_layout())
        for chord in chords:
            await self._step(_Link.strike, chord)

    async def _step(self, work: Callable[..., T], *arguments: Any) -> T:
        def blocking() -> T:
            with self._one_step_at_a_time:
                self._link = self._link or _Link(self._name)
                return work(self._link, *arguments)

        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                result: T = await threads.call(blocking)
        except TimeoutError:
            raise ToolError(f"The display {self._name} does not answer.") from None
        except (error.DisplayError, error.ConnectionClosedError, OSError, OverflowError) as fault:
            self._link = None
            cause = str(getattr(fault, "msg", "") or describe(fault)).strip()
            advice = "Check the setting desktop.display, and $XAUTHORITY."
            raise ToolError(f"The display {self._name} cannot be used: {cause}. {advice}") from None
        return result


class _Link:
    """One connection. Every method blocks."""

    def __init__(self, name: str) -> None:
        self._display = Display(name)
        if not self._display.has_extension("XTEST"):
            self._display.close()
            raise ToolError(f"The display {name} lacks the XTEST extension, so it takes no input from a program.")
        self._root = self._display.screen().root
        self.keyboard = Keyboard(self._display)

    def size(self) -> Point:
        geometry = self._root.get_geometry()
        return geometry.width, geometry.height

    def pointer(self) -> Point:
        pointer = self._root.query_pointer()
        return pointer.root_x, pointer.root_y

    def move(self, point: Point) -> None:
        self._send(X.MotionNotify, root=self._root, x=point[0], y=point[1])

    def click(self, button: int, times: int, holding: Sequence[int]) -> None:
        self.keyboard.read_layout()
        with self._holding(holding):
            for _ in range(times):
                self._send(X.ButtonPress, button)
                self._send(X.ButtonRelease, button)

    def drag(self, end: Point, holding: Sequence[int]) -> None:
        self.keyboard.read_layout()
        x, y = self.pointer()
        with self._holding(holding):
            self._send(X.ButtonPress, _BUTTONS["left"])
            for step in range(1, _DRAG_STEPS + 1):
                self.move((x + (end[0] - x) * step // _DRAG_STEPS, y + (end[1] - y) * step // _DRAG_STEPS))
            self._send(X.ButtonRelease, _BUTTONS["left"])

    def strike(self, chord: Sequence[int]) -> None:
        """With Caps Lock off for the moment, since it would turn the case of letters round."""
        lock = [keysym_named("CapsLock")]
        is_locked = self._root.query_pointer().mask & X.LockMask and chord != lock
        for keysyms in (lock, chord, lock) if is_locked else (chord,):
            with self._holding(keysyms):
                pass

    def close(self) -> None:
        self.keyboard.give_back()
        self._display.close()

    @contextmanager
    def _holding(self, keysyms: Sequence[int]) -> Iterator[None]:
        codes = [code for keysym in keysyms for code in self.keyboard.keycodes(keysym)]
        with ExitStack() as releases:
            for code in dict.fromkeys(codes):
                self._send(X.KeyPress, code)
                releases.callback(self._send, X.KeyRelease, code)
            yield

    def _send(self, kind: int, detail: int = 0, **place: Any) -> None:
        xtest.fake_input(self._display, kind, detail, **place)
        self._display.sync()
        time.sleep(_PAUSE_SECONDS)
