"""Asks a model to fill a gap, in the first of its ways that its server has."""

import time
from collections.abc import Callable

from treadle.core.errors import ModelError
from treadle.core.events import TextDelta
from treadle.core.gaps import Filling, Gap
from treadle.core.protocols import Publish
from treadle.providers.filling.ways import Way, ways_of
from treadle.providers.streaming import ServedModel

_MOST_WATCHED = 4_000  # characters, since a server may ignore the limit, and each piece costs as much as all before it


class ModelFiller:
    """Implements `core.gaps.Filler`."""

    def __init__(self, model: ServedModel, publish: Publish) -> None:
        self._model, self._publish = model, publish
        self._ways = ways_of(model.wire)
        self.name, self.usual_context = model.name, model.wire.profile.fill_context

    async def fill(self, gap: Gap, watch: Callable[[str], None] | None = None) -> Filling:
        *earlier, last = self._ways
        for way in earlier:
            try:
                return await self._fill(gap, way, watch)
            except ModelError as error:
                if not _may_lack_the_way(error):
                    raise
        return await self._fill(gap, last, watch)

    async def close(self) -> None:
        await self._model.close()

    async def _fill(self, gap: Gap, way: Way, watch: Callable[[str], None] | None) -> Filling:
        request, answer = way(gap, self._model.wire), ""

        def take(event: object) -> None:
            nonlocal answer
            if watch and isinstance(event, TextDelta) and len(answer) < _MOST_WATCHED:
                answer += event.text
                if request.opening in answer:
                    watch(request.inserted(answer))

        async with self._model.served(self._publish) as server:
            began = time.perf_counter()
            reply = await server.exchange(request.path, request.body, request.reader(take))
            seconds = time.perf_counter() - began
        self._ways = [way]  # from now on, a refusal is about the request
        return Filling(request.inserted(reply.text), reply.usage, reply.stop == "length", seconds)


def _may_lack_the_way(error: ModelError) -> bool:
    return type(error) is ModelError and error.fault in ("", "address")
