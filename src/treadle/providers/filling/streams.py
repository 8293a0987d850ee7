"""Reads the answers of endpoints for plain text, by putting each event as Chat Completions would."""

from collections.abc import Callable

from treadle.core.messages import Json
from treadle.core.protocols import Publish
from treadle.providers.wires.chat_stream import ChatReader


class Translated(ChatReader):
    def __init__(self, translate: Callable[[Json], Json], publish: Publish) -> None:
        super().__init__("", publish)
        self._translate = translate

    def take(self, chunk: Json) -> None:
        super().take(chunk if chunk.get("error") else self._translate(chunk))


def from_completions(event: Json) -> Json:
    choices = [one | {"delta": {"content": one.get("text")}} for one in event.get("choices") or ()]
    return event | {"choices": choices}


def from_llama(event: Json) -> Json:
    if not event.get("stop"):
        return _chunk(event.get("content"))
    cached = (event.get("timings") or {}).get("cache_n")
    usage = _usage(event.get("tokens_evaluated"), event.get("tokens_predicted"), cached)
    return _chunk(event.get("content"), "length" if event.get("stop_type") == "limit" else "stop") | usage


def from_ollama(event: Json) -> Json:
    if not event.get("done"):
        return _chunk(event.get("response"))
    usage = _usage(event.get("prompt_eval_count"), event.get("eval_count"))
    return _chunk(event.get("response"), event.get("done_reason") or "stop") | usage


def _chunk(text: object, finish_reason: object = None) -> Json:
    return {"choices": [{"delta": {"content": text}, "finish_reason": finish_reason}]}


def _usage(read: object, written: object, cached: object = 0) -> Json:
    return {"usage": {"prompt_tokens": read, "completion_tokens": written, "cached_tokens": cached}}
