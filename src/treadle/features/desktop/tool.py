"""Desktop: screenshots, the mouse and the keyboard."""

import asyncio
import io
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Literal, cast

from msgspec import Struct

from treadle.core import threads
from treadle.core.context import Context
from treadle.core.display import Summary
from treadle.core.effects import Effect, UseDesktop
from treadle.core.errors import ToolError
from treadle.core.extension import Extension
from treadle.core.media import Media
from treadle.core.prompts import sections
from treadle.core.screens import Button, Point, Screen
from treadle.core.tool import Tool, ToolOutput, about
from treadle.features.desktop.scaling import Scale

if TYPE_CHECKING:
    from PIL.Image import Image

_REDRAW_SECONDS = 0.3
_NEEDS = {"move": "x y", "drag": "x y to_x to_y", "zoom": "x y to_x to_y", "type": "text", "key": "keys"}
_BLIND = " You cannot see pictures, so use the keyboard where you can, and do not guess at coordinates."


class DesktopInput(Struct, forbid_unknown_fields=True):  # or a click at a `coordinate` would land anywhere
    action: Literal["screenshot", "zoom", "click", "double_click", "move", "drag", "scroll", "type", "key"]
    x: int | None = None
    y: int | None = None
    to_x: Annotated[int | None, about("With to_y, the end of a drag, or the far corner of a zoom")] = None
    to_y: int | None = None
    button: Literal["left", "right", "middle"] = "left"
    direction: Literal["up", "down", "left", "right"] = "down"
    amount: Annotated[int, about("Notches to scroll", ge=1, le=100)] = 3
    text: Annotated[str, about("To type, in any language", max_length=10_000)] = ""
    keys: Annotated[
        str, about("To press (after any text), as in 'ctrl+a Delete', or to hold in a mouse action", max_length=1_000)
    ] = ""
    wait: Annotated[float, about("Seconds before the screenshot", ge=0, le=60)] = 0


class DesktopTool(Tool[DesktopInput]):
    name = "Desktop"
    description = sections(__file__)[name]
    input_type = DesktopInput
    deferred = foreign = True  # a screen can show anybody's text

    def __init__(self, display: str, open_screen: Callable[[], Screen]) -> None:
        self.screen: Screen | None = None
        self._display, self._open_screen = display, open_screen
        self._size_seen: Point | None = None

    def effects(self, args: DesktopInput, context: Context) -> Sequence[Effect]:
        needed = _NEEDS.get(args.action, "" if args.x is None and args.y is None else "x y").split()
        if missing := [name for name in needed if getattr(args, name) in (None, "")]:
            raise ToolError(f"The action {args.action} needs {', '.join(missing)}.")
        self.screen = self.screen or self._open_screen()  # so that nobody is asked about what cannot run
        return [UseDesktop(self._display)]

    def subject(self, args: DesktopInput) -> str:
        place = "" if args.x is None else f"({args.x}, {args.y})"
        return " ".join(filter(None, (args.action, place, args.keys, args.text)))

    async def run(self, args: DesktopInput, context: Context) -> ToolOutput:
        assert self.screen
        scale = Scale.fitting(await self.screen.size())
        start, end = _on_screen(scale, args.x, args.y), _on_screen(scale, args.to_x, args.to_y)
        if start and self._size_seen not in (None, scale.real):
            raise ToolError("The screen has changed its size. Take a new screenshot first.")
        if args.action not in ("screenshot", "zoom"):
            await _act(self.screen, args, start, end)
            await asyncio.sleep(_REDRAW_SECONDS)
        await asyncio.sleep(args.wait)

        picture = await self.screen.picture()
        self._size_seen, scale = picture.size, Scale.fitting(picture.size)
        if args.action == "zoom" and start and end:
            (left, right), (top, bottom) = (sorted(pair) for pair in zip(start, end, strict=True))
            picture = picture.crop((left, top, right + 1, bottom + 1))
            text = "A part of the screen, in detail. Go on using the coordinates of the whole screenshot."
        else:
            pointer = scale.in_screenshot(await self.screen.pointer())
            text = f"A screenshot of {scale.shown[0]}x{scale.shown[1]} pixels. The pointer is at {pointer}."
        if "image" not in context.takes:
            text += _BLIND
        summary = Summary(f"{picture.width}x{picture.height}")
        return ToolOutput(text, display=summary, media=(await threads.call(_as_media, picture),))


class Desktop(Extension):
    def __init__(self, display: str, open_screen: Callable[[], Screen]) -> None:
        self._tool = DesktopTool(display, open_screen)
        self.tools = [self._tool]

    async def close(self) -> None:
        if self._tool.screen:
            await self._tool.screen.close()


def _on_screen(scale: Scale, x: int | None, y: int | None) -> Point | None:
    return None if x is None or y is None else scale.on_screen((x, y))


async def _act(screen: Screen, args: DesktopInput, start: Point | None, end: Point | None) -> None:
    if start:
        await screen.move(start)
    match args.action:
        case "click":
            await screen.click(args.button, 1, args.keys)
        case "double_click":
            await screen.click(args.button, 2, args.keys)
        case "scroll":
            await screen.click(cast(Button, f"wheel {args.direction}"), args.amount, args.keys)
        case "drag" if end:
            await screen.drag(end, args.keys)
        case "type":
            await screen.type(args.text)
            await screen.press(args.keys)
        case "key":
            await screen.press(args.keys)


def _as_media(picture: "Image") -> Media:
    from PIL.Image import Resampling

    from treadle.core.pictures import fitted

    picture.resize(Scale.fitting(picture.size).shown, Resampling.LANCZOS).save(file := io.BytesIO(), "PNG")
    fit = fitted(file)
    return Media(fit.data, fit.media_type, "screenshot")
