"""One browser's life: it takes calls until it is closed, crashes or hangs."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from msgspec.structs import replace
from playwright.async_api import Error, Page

from treadle.core.addresses import parse_address
from treadle.core.browsers import Chromium
from treadle.core.context import Context
from treadle.core.display import Summary
from treadle.core.errors import ToolError, TreadleError, describe
from treadle.core.media import Media
from treadle.core.shielding import shielded
from treadle.core.text import one_line
from treadle.core.tool import ToolOutput
from treadle.features.browser import outline
from treadle.features.browser.actions import WAIT_SECONDS, act
from treadle.features.browser.inputs import BrowserInput
from treadle.features.browser.intents import as_files, destination, unused_in
from treadle.features.browser.looking import screenshot, tree_of, view_of
from treadle.features.browser.tabs import TELL_OF_INVALID_FIELDS, Tabs

PAGE_CHARACTERS = 12_000
ELEMENT_SECONDS = 5  # for one to become visible, still and enabled

_SIGN_OF_LIFE_SECONDS = 4
_MOST_REMARKS = 10
_CRASHED = "The page crashed."
_HUNG = "The page stopped answering, as it does in an endless loop."
_AFRESH = "The browser was closed, and its cookies are gone. Open a page to start it again."


class Visit:
    def __init__(self, browser: Chromium, seconds: float) -> None:
        self.is_over = False
        self._browser, self._traffic, self._seconds = browser, browser.traffic, seconds
        self._starting: asyncio.Task[Tabs] | None = None
        self._tabs: Tabs | None = None
        self._seen: tuple[Page | None, list[str]] = (None, [])  # the outline that the model has last been told of
        self._was_interrupted = False

    @property
    def site(self) -> str:
        return self._tabs.site if self._tabs and not self.is_over else ""

    async def call(self, args: BrowserInput, context: Context) -> ToolOutput:
        self._traffic.begin_call(context)
        try:
            output = await self._carry_out(args, context)
        except asyncio.CancelledError:
            self._was_interrupted = True
            raise
        except Exception as error:  # Playwright raises a bare one if its driver dies
            cause = await self._diagnosis(error)
            output = ToolOutput(cause, is_error=True, display=Summary(one_line(cause.partition("\n")[0], 300)))
        text = as_files(output.text + unused_in(args) + self._news())
        return replace(output, text=text, foreign=self._traffic.is_foreign)

    async def end(self) -> None:
        self.is_over = True
        if self._starting:
            await asyncio.wait([self._starting])
            self._starting.exception()  # which nobody has heard, if the call was interrupted
        await self._browser.close()

    async def _carry_out(self, args: BrowserInput, context: Context) -> ToolOutput:
        url = ""
        if args.action == "open" and args.url:
            address, url = destination(args.url, context.host)
            await self._traffic.clear(address)
            self._starting = self._starting or asyncio.create_task(self._start())
            self._tabs = await shielded(self._starting)  # an interrupt must not lose hold of the process
        elif args.action == "open" and self.site:
            await self._traffic.clear(parse_address(self.site))  # an edit may have made its server start again
        if args.action == "close" and not (self._tabs and self._tabs.browser.pages[1:]):
            await self.end()
            return ToolOutput("The browser is closed.")
        if not (tabs := self._tabs):
            raise ToolError("No page is open. Open one first.")
        if tabs.has_crashed:
            raise ToolError(_CRASHED)

        waiting = (args.seconds or WAIT_SECONDS) if args.action == "wait" else 0
        async with self._time_limit(self._seconds + waiting):
            if self._was_interrupted and tabs.awaits_page:
                await tabs.stop_loading()
            self._was_interrupted, tabs.answer = False, args.accept
            try:
                await self._act(tabs, args, url, context)
            finally:
                tabs.answer = ""
            return await self._report(tabs, args, context)

    def _news(self) -> str:
        remarks = self._traffic.take_remarks()
        news = [*(self._tabs.take_news() if self._tabs else ()), *remarks[:_MOST_REMARKS]]
        if unlisted := remarks[_MOST_REMARKS:]:
            news.append(f"{len(unlisted)} more were blocked, or could not be reached.")
        return "\n- ".join(["\n\nMeanwhile:", *news]) if news else ""

    async def _start(self) -> Tabs:
        browser = await self._browser.start()
        browser.set_default_timeout(ELEMENT_SECONDS * 1000)
        await browser.add_init_script(TELL_OF_INVALID_FIELDS)
        return Tabs(browser)

    async def _act(self, tabs: Tabs, args: BrowserInput, url: str, context: Context) -> None:
        match args.action:
            case "read" | "console" | "screenshot":
                return
            case "open":
                await tabs.open(url)
            case "tab" if args.page:
                tabs.choose(args.page)
            case "close":
                await tabs.page.close()
            case _:
                await self._act_in_page(tabs.page, args, context)
        await tabs.settle()
        while self._traffic.is_asking:
            await tabs.settle()

    async def _act_in_page(self, page: Page, args: BrowserInput, context: Context) -> None:
        try:
            await act(page, args, context)
        except Error:
            if not page.is_closed() or not page.context.pages:  # a popup's button may well close it
                raise

    async def _report(self, tabs: Tabs, args: BrowserInput, context: Context) -> ToolOutput:
        page, room = tabs.page, min(PAGE_CHARACTERS, context.output_limit // 2)
        media: tuple[Media, ...] = ()
        if args.action == "screenshot":
            body, picture = await screenshot(page, args, context, room)
            media = (picture,)
        elif args.action == "console":
            body = _latest(list(tabs.messages), room)
            tabs.take_news()
        else:
            body = await self._outline(page, args, room)
        title, address = one_line(await page.title()), outline.legible(as_files(page.url), 300)
        lines = [f"{title} ({address})" if title else address]
        if tabs.browser.pages[1:]:
            for number, tab in enumerate(tabs.browser.pages, 1):
                lines.append(f"Tab {number}: {'this one' if tab is page else outline.legible(tab.url)}")
        if args.action in ("scroll", "resize"):
            lines.append(str(await view_of(page)))
        return ToolOutput("\n".join([*lines, body]), display=Summary(title or address), media=media)

    async def _outline(self, page: Page, args: BrowserInput, room: int) -> str:
        lines = list(outline.outline(await tree_of(page)))
        page_seen, lines_seen = self._seen
        self._seen = page, lines
        if args.action == "read":
            return outline.page_of(outline.lines_with(args.text, lines) if args.text else lines, args.page or 1, room)
        is_same_page = page is page_seen and args.action != "open"
        return (outline.changes(lines_seen, lines, room) if is_same_page else "") or outline.page_of(lines, 1, room)

    @asynccontextmanager
    async def _time_limit(self, seconds: float) -> AsyncIterator[None]:
        """The clock starts afresh for as long as the user is being asked."""

        async def wind_back() -> None:
            while not deadline.expired():
                if self._traffic.is_asking:
                    deadline.reschedule(asyncio.get_running_loop().time() + seconds)
                await asyncio.sleep(0.1)

        async with asyncio.timeout(seconds) as deadline:
            winding = asyncio.create_task(wind_back())
            try:
                yield
            finally:
                winding.cancel()

    async def _diagnosis(self, error: Exception) -> str:
        """Ends a browser that is of no more use."""
        tabs = self._tabs
        if not tabs:
            await self.end()
            return describe(error)
        if not tabs.has_crashed and isinstance(error, TreadleError):
            return str(error)
        if fate := await _why_unusable(tabs, has_timed_out=isinstance(error, TimeoutError)):
            await self.end()
            return f"{fate} {_AFRESH}"
        if isinstance(error, TimeoutError):
            return f"The page took over {self._seconds:g} s (browser.timeoutSeconds), so its loading was stopped."
        return _in_brief(error.message) if isinstance(error, Error) else describe(error)


async def _why_unusable(tabs: Tabs, *, has_timed_out: bool) -> str:
    """Empty if the browser is still of use."""
    try:
        async with asyncio.timeout(_SIGN_OF_LIFE_SECONDS):
            await tabs.browser.cookies()  # which fails only if the browser or its driver has gone
            if has_timed_out or tabs.awaits_page:
                await tabs.stop_loading()
            with suppress(Error, ToolError):  # an error is an answer too
                await tabs.page.evaluate("1")
    except TimeoutError:
        return _CRASHED if tabs.has_crashed else _HUNG
    except Exception:
        return _CRASHED
    await asyncio.sleep(0.1)  # for news of a crash, or of why a page did not load
    return _CRASHED if tabs.has_crashed else ""


def _latest(messages: list[str], room: int) -> str:
    newest_first = outline.pages_of(messages[::-1], room)[0].split("\n")
    return "\n".join(reversed(newest_first)) or "[The console is empty.]"


def _in_brief(message: str) -> str:
    """Playwright's first line, and what its log last found in the way."""
    first = re.sub(r"^\w+\.\w+: (Error: )?", "", message.partition("\n")[0])
    obstacles = re.findall(r"- (element is not .+|element is outside .+|.+ intercepts pointer events)", message)
    if obstacles:
        return f"That was not possible within {ELEMENT_SECONDS} s: {one_line(obstacles[-1], 300)}."
    if failure := re.match(r"(net::\w+) at ", first):
        hint = " Its server may speak only http." if failure[1] == "net::ERR_SSL_PROTOCOL_ERROR" else ""
        return f"The page did not load: {failure[1]}.{hint}"
    return one_line(first, 300)
