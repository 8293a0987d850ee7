"""Looks at a page: its accessibility tree, or a picture."""

from contextlib import suppress

from playwright.async_api import Page
from playwright.async_api import TimeoutError as PlaywrightTimeoutError

from treadle.core import threads
from treadle.core.media import Media
from treadle.core.pictures import fitted
from treadle.core.protocols import Context
from treadle.features.browser.actions import element
from treadle.features.browser.inputs import BrowserInput
from treadle.features.browser.outline import Node, layout, pages_of

TALLEST = 4_000  # pixels of a full page. More would be scaled past reading.

_MEASURE = "[scrollX, scrollY, innerWidth, innerHeight, ...['Width', 'Height'].map(side => root['scroll' + side])]"


async def tree_of(page: Page, *, boxes: bool = False) -> list[Node]:
    """A frame that has not loaded, such as a lazy one, is waited for until the time is up, and then left out."""
    seconds = 5 if all(frame.url for frame in page.frames) else 0.5
    while True:
        with suppress(PlaywrightTimeoutError):
            return list(await page.aria_snapshot_json(mode="ai", boxes=boxes, timeout=seconds * 1000))
        seconds *= 4


async def screenshot(page: Page, args: BrowserInput, context: Context, room: int) -> tuple[str, Media]:
    measures = await page.evaluate(f"(root => {_MEASURE})(document.documentElement)")
    left, top, width, height, full_width, full_height = map(round, measures)
    lines = [f"The page is {full_width}x{full_height}, and the window is {width}x{height} at ({left}, {top})."]
    if args.ref:
        data = await (await element(page, args.ref)).screenshot()
    elif args.full_page:
        start = top if full_height > TALLEST else 0
        clip = (min(full_width, TALLEST), min(full_height - start, TALLEST))
        data = await page.screenshot(
            full_page=True, clip={"x": 0, "y": start, "width": clip[0], "height": clip[1]}, timeout=0
        )
        if full_height > TALLEST:
            lines.append(f"The picture has {clip[1]} pixels of it, from the window's top. Scroll for more.")
    else:
        data = await page.screenshot(timeout=0)

    picture = await threads.call(fitted, data)
    if picture.shown != picture.original:
        lines.append(f"The picture is scaled down: one of its pixels is {picture.original[0] / picture.shown[0]:.2f}.")
    if "image" not in context.takes:
        places = layout(await tree_of(page, boxes=True), width, height)
        lines += ["You cannot see pictures. In the window, at x,y with its size:", pages_of(list(places), room)[0]]
    return "\n".join(lines), Media(picture.data, picture.media_type, "screenshot")
