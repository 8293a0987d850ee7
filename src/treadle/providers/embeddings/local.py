"""Embeds on this machine's CPU."""

import asyncio
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from treadle.core.errors import TreadleError, describe
from treadle.core.extras import has_modules
from treadle.core.text import one_line
from treadle.providers.embeddings.installed import MODULES, folder_for, installed_recipe
from treadle.providers.embeddings.lanes import in_lanes
from treadle.providers.embeddings.recipe import Recipe

if TYPE_CHECKING:
    from treadle.providers.embeddings.encoder import Encoder


def installed_embedder(model: str) -> "LocalEmbedder | None":
    recipe = installed_recipe(folder_for(model))
    return LocalEmbedder(model, recipe) if recipe and has_modules(*MODULES) else None


class LocalEmbedder:
    """Implements `core.retrieval.Embedder`, for any thread and event loop."""

    def __init__(self, model: str, recipe: Recipe) -> None:
        self.name = f"local/{Path(model).name}@{recipe.digest}"
        self._folder, self._recipe = folder_for(model), recipe
        self._encoder: Encoder | None = None
        self._loading = threading.Lock()
        cores = os.cpu_count() or 1
        self._threads = min(cores, max(cores // 2, 2), 8)  # the user is at work on this machine too
        # Not `threads.call`: a daemon thread that is inside onnxruntime at the exit aborts the process.
        # The exit waits for these, but each has only one text in hand.
        self._pool = ThreadPoolExecutor(self._threads, "embed")

    async def embed(self, texts: Sequence[str], *, are_queries: bool = False) -> list[bytes]:
        loop, habits = asyncio.get_running_loop(), self._recipe.habits
        prefix = habits.query_prefix if are_queries else habits.passage_prefix
        return await in_lanes(
            lambda text: loop.run_in_executor(self._pool, self._encode, prefix + text), texts, self._threads + 1
        )

    async def close(self) -> None:
        """Frees the memory and the threads. Whoever else holds it may still use it."""
        idle, self._pool = self._pool, ThreadPoolExecutor(self._threads, "embed")
        self._encoder = None
        idle.shutdown(wait=False)

    def _encode(self, text: str) -> bytes:
        try:
            return self._loaded().encode(text)
        except Exception as error:  # onnxruntime's errors share no base class
            raise TreadleError(
                f"The embedding model failed: {one_line(describe(error), 300).rstrip('.')}. "
                f"To set it up again, delete {self._folder}."
            ) from None

    def _loaded(self) -> "Encoder":
        with self._loading:
            from treadle.providers.embeddings.encoder import Encoder

            encoder = self._encoder = self._encoder or Encoder(self._folder, self._recipe)
            return encoder
