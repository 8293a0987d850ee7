"""The open pages, and all that happens in them unasked: messages, failed requests, dialogs, popups and crashes."""

import asyncio
import re
import time
from collections import Counter, deque
from contextlib import suppress

from playwright.async_api import BrowserContext, ConsoleMessage, Dialog, Error, Page, Request, Response, WebError

from treadle.core.errors import ToolError
from treadle.core.text import one_line
from treadle.features.browser.outline import legible

MOST_TABS = 10
MOST_MESSAGES = 200

_MOST_NEWS = 20
_NOES = ("no", "false", "cancel", "dismiss")
_QUIET_SECONDS = 0.2
_PATIENT_SECONDS = 3  # with a request other than the page's own, which may be a stream that never ends
_INVALID = "A field is invalid, which keeps its form from being sent."

# The browser says this in a bubble, which is in neither the outline nor a screenshot.
TELL_OF_INVALID_FIELDS = f"""{{
    const say = console.debug
    addEventListener('invalid', ({{target}}) => {{
        const name = target.ariaLabel || target.labels?.[0]?.innerText || target.placeholder || target.name || target.id
        say('{_INVALID}', `"${{name.trim()}}": ${{target.validationMessage}}`)
    }}, true)
}}"""


class Tabs:
    def __init__(self, browser: BrowserContext) -> None:
        self.browser = browser
        self.messages: deque[str] = deque(maxlen=MOST_MESSAGES)
        self.answer = ""  # to a dialog
        self.has_crashed = False
        self._current: Page | None = None
        self._news: Counter[str] = Counter()
        self._pending: dict[Request, float] = {}  # with when each began
        self._last_activity = self._popup_announced = 0.0
        browser.on("page", self._adopt)
        browser.on("close", self._note_crash)
        browser.on("console", self._note_message)
        browser.on("weberror", self._note_exception)
        browser.on("dialog", self._answer_dialog)
        browser.on("request", self._note_request)
        browser.on("response", self._note_response)
        browser.on("requestfinished", self._note_end)
        browser.on("requestfailed", self._note_end)

    @property
    def page(self) -> Page:
        if not self._current or self._current.is_closed():
            if not self.browser.pages:
                raise ToolError("No page is open. Open one first.")
            self._current = self.browser.pages[-1]
        return self._current

    @property
    def site(self) -> str:
        """The address of the page up to its path. Empty unless one has loaded."""
        found = re.match("https?://[^/]+/", self.page.url) if self.browser.pages else None
        return found[0] if found else ""

    async def open(self, url: str) -> None:
        """With no address, the page is reloaded."""
        page = self.page if self.browser.pages else await self.browser.new_page()
        self.messages.clear()  # or an error that has been mended would seem to be there still
        try:
            if url and await page.goto(url, wait_until="domcontentloaded", timeout=0):
                return
            response = await page.reload(wait_until="domcontentloaded", timeout=0)  # a new #fragment loads nothing
            if response and response.request.method == "POST":
                self.tell("The reload sent the form again. To avoid that, give open a url.")
        except Error as error:
            if "interrupted by another navigation" not in error.message or not url:
                raise
            await page.close()  # one that keeps reloading itself cannot be left
            await (await self.browser.new_page()).goto(url, wait_until="domcontentloaded", timeout=0)

    def choose(self, number: int) -> None:
        if number > len(self.browser.pages):
            raise ToolError(f"There is no tab {number}. The last is {len(self.browser.pages)}.")
        self._current = self.browser.pages[number - 1]

    @property
    def awaits_page(self) -> bool:
        return any(map(self._is_for_page, self._pending))

    async def settle(self) -> None:
        """Until what an action has set off is over."""
        self._last_activity = began = time.monotonic()
        while self.awaits_page or (self._is_busy() and time.monotonic() - began < _PATIENT_SECONDS):  # noqa: ASYNC110
            await asyncio.sleep(0.03)
        if unanswered := [request for request, sent in self._pending.items() if sent > began - _PATIENT_SECONDS]:
            self._news[f"Requests are still under way, such as {legible(unanswered[-1].url)}."] = 1

    async def stop_loading(self) -> None:
        """A page answers nothing while it waits for the next."""
        self._pending.clear()
        with suppress(Error, ToolError):
            session = await self.browser.new_cdp_session(self.page)
            await session.send("Page.stopLoading")
            await session.detach()

    def tell(self, text: str) -> None:
        text = one_line(text, 600)
        self.messages.append(text)
        self._news[text if text in self._news or len(self._news) < _MOST_NEWS else "More; see console."] += 1

    def take_news(self) -> list[str]:
        news, self._news = self._news, Counter()
        return [f"{text} ({times:,} times)" if times > 1 else text for text, times in news.items()]

    def _is_busy(self) -> bool:
        latest = max([self._popup_announced, *self._pending.values()])
        return time.monotonic() < max(latest + _PATIENT_SECONDS, self._last_activity + _QUIET_SECONDS)

    def _is_for_page(self, request: Request) -> bool:
        with suppress(Error, ToolError):  # a popup's first request has no frame yet
            return request.is_navigation_request() and request.frame is self.page.main_frame
        return False

    async def _adopt(self, page: Page) -> None:
        if len(self.browser.pages) > MOST_TABS:
            self.tell(f"A new tab was closed, as at most {MOST_TABS} can be open.")
            with suppress(Error):
                await page.close()
            return
        if self.browser.pages[1:]:
            self.tell("A new tab opened, and is now the current one.")
        self._current = page
        self._last_activity = time.monotonic()
        self._popup_announced = 0
        page.on("crash", self._note_crash)
        page.on("download", lambda file: self.tell(f"A download of {file.suggested_filename} was not saved."))
        page.on("filechooser", lambda _: self.tell("A file chooser opened. Only upload can give it a file."))
        with suppress(Error):  # Playwright tells of a popup only once it has started to load
            session = await self.browser.new_cdp_session(page)
            session.on("Page.windowOpen", self._expect_popup)
            await session.send("Page.enable")
            await session.send("Network.enable", {"maxTotalBufferSize": 0})
            await session.send("Network.setCacheDisabled", {"cacheDisabled": True})  # so that an edit shows at once

    def _expect_popup(self, _: object) -> None:
        self._popup_announced = time.monotonic()

    def _note_crash(self, _: object) -> None:
        self.has_crashed = True
        self._pending.clear()

    def _note_message(self, message: ConsoleMessage) -> None:
        place = message.location
        where = f" ({legible(place['url'])}:{place['lineNumber'] + 1})" if place["url"] else ""
        text = f"console.{message.type}: {one_line(message.text, 400)}{where}"
        if message.text.startswith("Failed to load resource"):  # the request itself is reported
            return
        if message.text.startswith(_INVALID):
            self.tell(message.text)
        elif message.type in ("error", "assert"):
            self.tell(text)
        else:
            self.messages.append(text)

    def _note_exception(self, uncaught: WebError) -> None:
        error = uncaught.error
        self.tell("Uncaught " + " ".join((error.stack or error.message).split("\n")[:4]))

    async def _answer_dialog(self, dialog: Dialog) -> None:
        is_refused = not self.answer or (dialog.type == "confirm" and self.answer.lower() in _NOES)
        is_accepted = not is_refused or dialog.type in ("alert", "beforeunload")
        fate = "accepted" if is_accepted else "dismissed; to accept it, repeat the action with accept"
        self.tell(f"A dialog ({dialog.type}) said {one_line(dialog.message, 300)!r}, and was {fate}.")
        with suppress(Error):
            await (dialog.accept(self.answer) if is_accepted else dialog.dismiss())

    def _note_request(self, request: Request) -> None:
        self._pending[request] = self._last_activity = time.monotonic()

    def _note_response(self, response: Response) -> None:
        if response.status >= 400 and not response.url.endswith("/favicon.ico"):
            self.tell(f"{response.request.method} {legible(response.url)} got {response.status}.")
        if response.request.resource_type in ("document", "eventsource") and response.status // 100 != 3:
            self._pending.pop(response.request, None)  # its body may never end
            self._last_activity = time.monotonic()

    def _note_end(self, request: Request) -> None:
        self._pending.pop(request, None)
        self._last_activity = time.monotonic()
        if request.failure and "ERR_ABORTED" not in request.failure:
            self.tell(f"{request.method} {legible(request.url)} failed: {request.failure}.")
