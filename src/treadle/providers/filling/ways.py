"""The request for a gap at each kind of endpoint."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from msgspec.structs import replace

from treadle.core.gaps import Gap
from treadle.core.messages import Json
from treadle.core.protocols import Publish
from treadle.providers.filling import layouts
from treadle.providers.filling.streams import Translated, from_completions, from_llama, from_ollama
from treadle.providers.profiles import FillTokens, FillWay
from treadle.providers.settings import RequestOptions
from treadle.providers.wires.chat_stream import ChatReader
from treadle.providers.wires.wire import Reader, Wire

_LLAMA_MILLISECONDS = 3_000  # after which it stops at the next end of a line
_ROOM_TO_ECHO = 64
_ROOM_TO_THINK = 2_000


class FillRequest(NamedTuple):
    path: str
    body: Json
    reader: Callable[[Publish], Reader]
    inserted: Callable[[str], str] = str  # from the model's answer to the text to insert
    opening: str = ""  # until the answer holds this, `inserted` can make nothing of a part of it


Way = Callable[[Gap, Wire], FillRequest]


def _stops(gap: Gap) -> list[str]:
    return ["\n"] if gap.one_line else ["\n\n\n"]


def _completions_body(gap: Gap, wire: Wire, **fields: object) -> Json:
    limits = {"max_tokens": gap.max_tokens, "temperature": 0, "stop": _stops(gap)}
    return {"model": wire.model_id, "stream": True, **limits, **fields}


def _with_suffix(path: str, gap: Gap, wire: Wire) -> FillRequest:
    body = _completions_body(gap, wire, prompt=layouts.headed_prefix(gap), suffix=gap.suffix)
    return FillRequest(path, body | {"stream_options": {"include_usage": True}}, partial(Translated, from_completions))


def _codestral(gap: Gap, wire: Wire) -> FillRequest:
    body = _completions_body(gap, wire, prompt=layouts.headed_prefix(gap), suffix=gap.suffix)
    return FillRequest("/v1/fim/completions", body, partial(ChatReader, wire.name))


def _with_tokens(gap: Gap, wire: Wire) -> FillRequest:
    tokens = _tokens_of(wire)
    stops = [*_stops(gap), *tokens.all[:3]]  # OpenAI's form allows four
    body = _completions_body(gap, wire, prompt=layouts.between_tokens(gap, tokens), stop=stops)
    body["stream_options"] = {"include_usage": True}
    return FillRequest(
        "/completions", body, partial(Translated, from_completions), partial(layouts.without_tokens, tokens=tokens)
    )


def _tokens_of(wire: Wire) -> FillTokens:
    assert wire.profile.fill_tokens, "`ways_of` leaves the way out otherwise"
    return wire.profile.fill_tokens


def _ollama(gap: Gap, wire: Wire) -> FillRequest:
    """Its template knows no other files, and some models that can fill have none for it. So tokens come first."""
    options = {"num_predict": gap.max_tokens, "temperature": 0, "stop": _stops(gap)}
    body: Json = {"model": wire.model_id, "options": options}
    if tokens := wire.profile.fill_tokens:
        options["stop"] = [*_stops(gap), *tokens.all]
        body |= {"prompt": layouts.between_tokens(gap, tokens), "raw": True}
        inserted = partial(layouts.without_tokens, tokens=tokens)
        return FillRequest("/../api/generate", body, partial(Translated, from_ollama), inserted)
    body |= {"prompt": layouts.headed_prefix(gap), "suffix": gap.suffix or "\n"}  # with none, it would chat
    return FillRequest("/../api/generate", body, partial(Translated, from_ollama))


def _llama_body(gap: Gap, wire: Wire) -> Json:
    limits = {"n_predict": gap.max_tokens, "t_max_predict_ms": _LLAMA_MILLISECONDS, "stop": _stops(gap)}
    return {"model": wire.model_id, "stream": True, "temperature": 0, "cache_prompt": True, **limits}


def _infill(gap: Gap, wire: Wire) -> FillRequest:
    others = [{"filename": one.path, "text": one.text.rstrip() + "\n"} for one in gap.excerpts]
    body = _llama_body(gap, wire) | {"input_prefix": gap.prefix, "input_suffix": gap.suffix, "input_extra": others}
    return FillRequest("/../infill", body, partial(Translated, from_llama))


def _continuation(gap: Gap, wire: Wire) -> FillRequest:
    prompt, again = layouts.to_continue(gap)
    literal = "".join(f"\\U{ord(letter):08x}" for letter in again)
    body = _llama_body(gap, wire) | {"prompt": prompt, "grammar": f'root ::= "{literal}" .*'}
    if "\n" in again:  # which must not pass for the end of the line
        body["stop"] = []
        if gap.one_line:
            body["grammar"] = f'root ::= "{literal}" [^\\n]* "\\n"+'
    return FillRequest("/../completion", body, partial(Translated, from_llama), lambda answer: answer[len(again) :])


def _chat(gap: Gap, wire: Wire, *, hurried: bool) -> FillRequest:
    wire = _for_questions(wire, gap.max_tokens, hurried=hurried)
    request = layouts.as_question(gap)
    inserted = partial(layouts.from_answer, gap=gap)
    return FillRequest(
        wire.path, wire.body(request), partial(wire.reader, request), inserted, layouts.opening_of_answer(gap)
    )


@cache
def _for_questions(wire: Wire, tokens: int, *, hurried: bool) -> Wire:
    """Without the user's options, which are about an agent's work. What the model lacks is dropped."""

    def given(defaults: RequestOptions) -> Wire:
        profile = replace(wire.profile, request=RequestOptions(), defaults=defaults)
        return type(wire)(wire.model_id, wire.name, profile)

    if not hurried:
        return given(RequestOptions(max_tokens=tokens + _ROOM_TO_THINK))
    without_thinking = given(
        RequestOptions(thinking="off", effort="low", temperature=0, max_tokens=tokens + _ROOM_TO_ECHO)
    )
    if without_thinking.options.values.get("thinking") == "off":
        return without_thinking
    return given(RequestOptions(effort="low", max_tokens=tokens + _ROOM_TO_THINK))


_WAYS: dict[FillWay, tuple[Way, ...]] = {
    "deepseek": (partial(_with_suffix, "/../beta/completions"),),
    "suffix": (partial(_with_suffix, "/completions"),),
    "codestral": (_codestral,),
    "ollama": (_ollama,),
    "infill": (_infill,),
    "tokens": (_with_tokens,),
    "continuation": (_continuation,),
    "chat": (partial(_chat, hurried=True), partial(_chat, hurried=False)),  # a server may refuse to be hurried
}


def ways_of(wire: Wire) -> list[Way]:
    names = [name for name in wire.profile.fills if name != "tokens" or wire.profile.fill_tokens]
    return [way for name in names or ["chat"] for way in _WAYS[name]]
