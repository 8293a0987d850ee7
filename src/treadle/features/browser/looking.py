"""Looks at a page: its accessibility tree, or a picture."""

from contextlib import suppress
from typing import NamedTuple

from playwright.async_api import Page
from playwright.async_api import TimeoutError as PlaywrightTimeoutError

from treadle.core import threads
from treadle.core.context import Context
from treadle.core.media import Media
from treadle.core.pictures import fitted
from treadle.features.browser.actions import element
from treadle.features.browser.inputs import BrowserInput
from treadle.features.browser.outline import Node, layout, pages_of

TALLEST = 4_000  # pixels of a full page. More would be scaled past reading.

_MEASURE = """() => {
    const root = document.documentElement ?? {scrollWidth: 0, scrollHeight: 0}
    return [scrollX, scrollY, innerWidth, innerHeight, root.scrollWidth, root.scrollHeight]
}"""


class View(NamedTuple):
    left: int
    top: int
    width: int
    height: int
    page_width: int
    page_height: int

    def __str__(self) -> str:
        window = f"{self.width}x{self.height} at ({self.left}, {self.top})"
        return f"The page is {self.page_width}x{self.page_height}, and the window is {window}."


async def view_of(page: Page) -> View:
    return View(*map(round, await page.evaluate(_MEASURE)))


async def tree_of(page: Page, *, boxes: bool = False) -> list[Node]:
    """A frame that has not loaded, such as a lazy one, is waited for until the time is up, and then left out."""
    seconds = 5 if all(frame.url for frame in page.frames) else 0.5
    while await page.locator("body, frameset, :root:not(html)").count():
        with suppress(PlaywrightTimeoutError):
            return list(await page.aria_snapshot_json(mode="ai", boxes=boxes, timeout=seconds * 1000))
        seconds *= 4
    return []


async def screenshot(page: Page, args: BrowserInput, context: Context, room: int) -> tuple[str, Media]:
    view = await view_of(page)
    lines = [str(view)]
    if args.ref:
        data = await (await element(page, args.ref)).screenshot()
    elif args.full_page:
        top = view.top if view.page_height > TALLEST else 0
        width, height = min(view.page_width, TALLEST), min(view.page_height - top, TALLEST)
        data = await page.screenshot(
            full_page=True, clip={"x": 0, "y": top, "width": width, "height": height}, timeout=0
        )
        if height < view.page_height:
            lines.append(f"The picture has {height} pixels of it, from the window's top. Scroll for more.")
    else:
        data = await page.screenshot(timeout=0)

    picture = await threads.call(fitted, data)
    if picture.shown != picture.original:
        lines.append(f"The picture is scaled down: one of its pixels is {picture.original[0] / picture.shown[0]:.2f}.")
    if "image" not in context.takes:
        places = layout(await tree_of(page, boxes=True), view.width, view.height)
        lines += ["You cannot see pictures. In the window, at x,y with its size:", pages_of(list(places), room)[0]]
    return "\n".join(lines), Media(picture.data, picture.media_type, "screenshot")
