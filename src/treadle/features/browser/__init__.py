"""The Browser tool. The app passes in the browser. `visit.py` does the work, and is imported at the first call."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct

from treadle.core import threads
from treadle.core.context import Context
from treadle.core.effects import Effect
from treadle.core.extension import Extension
from treadle.core.messages import Json
from treadle.core.prompts import sections
from treadle.core.tool import Tool, ToolOutput
from treadle.features.browser.inputs import BrowserInput

if TYPE_CHECKING:
    from treadle.core.browsers import Chromium
    from treadle.features.browser.visit import Visit


class BrowserSettings(Struct, rename="camel"):
    path: str = ""
    """The program. By default, the first Chromium that is found."""
    sandbox: bool = True
    """Chromium's own sandbox, which cannot start in some containers."""
    timeout_seconds: Annotated[float, Meta(gt=0, le=3_600)] = 30
    """For one action."""


class BrowserTool(Tool[BrowserInput]):
    name = "Browser"
    description = sections(__file__)[name]
    input_type = BrowserInput
    deferred = runs_alone = True

    def __init__(self, settings: BrowserSettings, new_browser: Callable[[], "Chromium"]) -> None:
        self.visit: Visit | None = None
        self._settings, self._new_browser = settings, new_browser

    def parse(self, arguments: Json) -> BrowserInput:
        """What is typed into a field for numbers often comes as one."""
        is_number = type(text := arguments.get("text")) in (int, float)
        return super().parse(arguments | {"text": str(text)} if is_number else arguments)

    def effects(self, args: BrowserInput, context: Context) -> Sequence[Effect]:
        from treadle.features.browser.intents import effects_of

        return effects_of(self._completed(args, context), context.host)

    def subject(self, args: BrowserInput) -> str:
        from treadle.features.browser.intents import subject_of

        return subject_of(args)

    async def run(self, args: BrowserInput, context: Context) -> ToolOutput:
        if not self.visit or self.visit.is_over:
            browser = await threads.call(self._new_browser)  # it imports Playwright, which takes a while
            from treadle.features.browser.visit import Visit

            self.visit = Visit(browser, self._settings.timeout_seconds)
        return await self.visit.call(self._completed(args, context), context)

    def _completed(self, args: BrowserInput, context: Context) -> BrowserInput:
        from treadle.features.browser.intents import with_whole_url

        return with_whole_url(args, self.visit.site if self.visit else "", context.host)


class Browser(Extension):
    def __init__(self, settings: BrowserSettings, new_browser: Callable[[], "Chromium"]) -> None:
        self._tool = BrowserTool(settings, new_browser)
        self.tools = [self._tool]

    async def close(self) -> None:
        if self._tool.visit:
            await self._tool.visit.end()
