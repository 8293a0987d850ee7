"""Asks a model to fill a gap, in the first of its ways that its server has."""

import time

from treadle.core.errors import ModelError
from treadle.core.gaps import Filling, Gap
from treadle.core.protocols import Publish
from treadle.providers.filling.ways import Way, ways_of
from treadle.providers.streaming import ServedModel


class ModelFiller:
    """Implements `core.gaps.Filler`."""

    def __init__(self, model: ServedModel, publish: Publish) -> None:
        self._model, self._publish = model, publish
        self._ways = ways_of(model.wire)
        self.name, self.usual_context = model.name, model.wire.profile.fill_context

    async def fill(self, gap: Gap) -> Filling:
        *earlier, last = self._ways
        for way in earlier:
            try:
                return await self._fill(gap, way)
            except ModelError as error:
                if not _may_lack_the_way(error):
                    raise
        return await self._fill(gap, last)

    async def close(self) -> None:
        await self._model.close()

    async def _fill(self, gap: Gap, way: Way) -> Filling:
        asking = way(gap, self._model.wire)
        async with self._model.served(self._publish) as server:
            began = time.perf_counter()
            reply = await server.exchange(asking.path, asking.body, asking.reader)
            seconds = time.perf_counter() - began
        self._ways = [way]  # from now on, a refusal is about the request
        return Filling(asking.inserted(reply.text), reply.usage, reply.stop == "length", seconds)


def _may_lack_the_way(error: ModelError) -> bool:
    return type(error) is ModelError and error.fault in ("", "address")
