"""One project as a long-lived process sees it: its settings are read again whenever they change."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from treadle.app.completing.bans import Bans
from treadle.app.completing.finding import Finder, Given
from treadle.app.settings import Loaded, load
from treadle.app.settings.credentials import catalogue_for, redactor_for
from treadle.app.settings.layers import possible_files
from treadle.app.settings.trust import trust_file
from treadle.core.errors import NoModelError, TransientError, TreadleError
from treadle.core.gaps import Filler
from treadle.core.messages import Usage
from treadle.core.protocols import Publish
from treadle.core.window import BYTES_PER_TOKEN
from treadle.providers.catalogue import Catalogue
from treadle.store.keys import keys_file

_FIRST_BACKOFF, _LONGEST_BACKOFF = 2.0, 120.0  # seconds
_NO_MODEL = (
    "No model is set up. Either set a key, such as DEEPSEEK_API_KEY or MISTRAL_API_KEY, "
    "or run `treadle complete FILE:LINE --model local` once to download a small model (a few GB) that needs none."
)


class Terms:
    """All that follows from one reading of the settings. Nothing is opened until it is needed."""

    def __init__(self, root: Path, loaded: Loaded, given: Given, finder: Finder) -> None:
        self.root, self.loaded, self.finder = root, loaded, finder
        self.redactor = redactor_for(loaded)
        self.bans = Bans(root, loaded, self.redactor)
        self.is_closed = False
        self._given = given
        self._failure: TreadleError | None = None
        self._backoff, self._retry_at = 0.0, 0.0

    @cached_property
    def catalogue(self) -> Catalogue:
        return catalogue_for(self.loaded, self.redactor)

    @cached_property
    def model(self) -> str:
        settings = self.loaded.settings
        if name := self._given.model or settings.completion.model or settings.small_model:
            return name
        if settings.model and self.loaded.model_borrowed_from:  # Claude Code reaches models that we cannot
            try:
                self.catalogue.open(settings.model)
            except TreadleError:
                return self.catalogue.default_name()
        return settings.model or self.catalogue.default_name()

    @cached_property
    def filler(self) -> Filler:
        try:
            return self.catalogue.open_filler(self.model)
        except NoModelError as lack:
            if lack.provider:
                raise
            raise NoModelError(_NO_MODEL) from None

    def allow_download(self, publish: Publish) -> None:
        """Not for an editor, where a keystroke would cancel it."""
        self.filler = self.catalogue.open_filler(self.model, may_download=True, publish=publish)

    @cached_property
    def room(self) -> int:
        """In bytes."""
        return int((self.loaded.settings.completion.context_tokens or self.filler.usual_context) * BYTES_PER_TOKEN)

    def priced(self, usage: Usage) -> float | None:
        price = self.catalogue.profile(*self.catalogue.split(self.model)).price
        return price.of(usage) if price else None

    def check_backoff(self) -> None:
        """Raises the latest failure again, for a while that doubles with each one."""
        if self._failure and time.monotonic() < self._retry_at:
            raise self._failure.with_traceback(None)

    def note_outcome(self, failure: TreadleError | None) -> None:
        self._failure = failure
        self._backoff = min(self._backoff * 2 or _FIRST_BACKOFF, _LONGEST_BACKOFF) if failure else 0.0
        asked = (failure.retry_after or 0) if isinstance(failure, TransientError) else 0
        self._retry_at = time.monotonic() + max(self._backoff, asked)

    async def close(self) -> None:
        self.is_closed = True
        await self.finder.close()
        if "filler" in vars(self):
            await self.filler.close()


class Workspace:
    def __init__(self, root: Path, given: Given, make_finder: Callable[[Path, Given], Finder]) -> None:
        self._root, self._given, self._make_finder = root, given, make_finder
        named = [Path(given.settings).expanduser()] if given.settings else []
        self._files = list(map(str, (*possible_files(root), *named, trust_file(), keys_file())))
        self._stamps: list[object] = []
        self._terms: Terms | None = None
        self._closing: list[asyncio.Task[None]] = []

    def terms(self) -> Terms:
        """Raises TreadleError while the settings cannot be read, since they may hold a ban."""
        stamps = list(map(_stamp, self._files))
        if stamps != self._stamps or not self._terms:
            self._retire()
            root, given = self._root, self._given
            loaded = load(root, given.settings, {}, trust=given.trust)
            self._terms, self._stamps = Terms(root, loaded, given, self._make_finder(root, given)), stamps
        return self._terms

    async def close(self) -> None:
        self._retire()
        await asyncio.gather(*self._closing)

    def _retire(self) -> None:
        if self._terms:
            self._closing = [task for task in self._closing if not task.done()]
            self._closing.append(asyncio.create_task(self._terms.close()))
        self._terms = None


def _stamp(path: str) -> object:
    if os.access(path, os.F_OK):  # most are missing, and this is quicker than an exception
        with suppress(OSError):
            status = os.stat(path)
            return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None
