"""How to treat one model: our data in `quirks.py`, then what its provider has reported, then the user's settings."""

from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Meta, Struct, field

from treadle.core.errors import TreadleError
from treadle.core.json_values import overlaid
from treadle.core.media import Kind
from treadle.core.messages import Json
from treadle.core.text import suggestion
from treadle.providers.prices import Price
from treadle.providers.settings import RequestOptions
from treadle.providers.vendors import WireName

Spelling = str | dict[str, Json] | None
"""A field's dotted path; or for each value, the fields to send, where "*" is any other and "$" stands for it."""


class Aim(Struct, frozen=True, rename="camel"):
    """A kind of task, and what a small model may do for it."""

    tools: tuple[str, ...]
    done_by: tuple[str, ...] = ()  # it may not answer before one of these has worked
    reads_first: int = 0  # files to read before anything else
    checked_by: str = ""  # the tool that it must use right after the work
    thought: str = "thought"  # what it is asked to think about before the work


class Coaching(Struct, frozen=True, rename="camel"):
    """The data for `local/choices.py`."""

    aims: dict[str, Aim] = field(default_factory=dict)  # by the words that the model picks
    file_list: str = r"^Files: (.+?)(?:, \.\.\. .*)?$"  # finds the opening picture among the notes


FillWay = Literal["deepseek", "suffix", "codestral", "ollama", "infill", "tokens", "continuation", "chat"]
_Token = Annotated[str, Meta(min_length=2)]


class FillTokens(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """Those with which a model was trained to fill in the middle."""

    prefix: _Token
    suffix: _Token
    middle: _Token
    end: _Token = "<|endoftext|>"
    file: _Token | None = None  # starts each of several files
    name_in_prefix: bool = False  # whether the name of the file with the gap follows the prefix token

    @property
    def all(self) -> list[str]:
        """Those that most often follow an answer come first."""
        return list(filter(None, (self.end, self.file, self.prefix, self.suffix, self.middle)))


class Profile(Struct, frozen=True, rename="camel"):
    """The defaults are the careful ones, for a model that is not known."""

    window: Annotated[int, Meta(gt=0)] = 128_000  # tokens
    price: Price | None = None
    takes: tuple[Kind, ...] = ()
    remark: str = ""  # for whoever chooses it

    style: Literal["full", "small"] = "full"  # which system prompt and tool descriptions it gets
    tools: tuple[str, ...] | None = None  # the built-in tools that it gets; None is all
    edits: Literal["replace", "patch"] = "replace"
    output_limit: Annotated[int, Meta(ge=1_000)] = 50_000  # characters of one tool result
    steps_by_schema: bool = False  # whether a local model makes one call a step, held to a JSON schema
    coaching: Coaching = Coaching()  # which narrows that schema

    fills: tuple[FillWay, ...] = ("chat",)  # the ways to ask for a completion, best first
    fill_tokens: FillTokens | None = None
    fill_context: Annotated[int, Meta(ge=100)] = 2_000  # tokens

    request: RequestOptions = RequestOptions()  # the user's wishes
    defaults: RequestOptions = RequestOptions()  # ours, which are dropped in silence where they do not fit
    options: dict[str, Spelling] = field(default_factory=dict)  # the model lacks any option that is not here
    not_while_thinking: tuple[str, ...] = ()  # the options that it refuses while it thinks
    body: Json = field(default_factory=dict)  # joins every request, last

    plain_schemas: bool = False  # whether a tool's schema must do without references and mixed types
    refused_keywords: tuple[str, ...] = ()  # in a schema
    freeform_tools: dict[str, str] = field(default_factory=dict)  # called with bare text, which is this parameter
    needs_reasoning: bool = False  # whether every replayed reply must have some, if only blank
    binds_thinking: bool = True  # whether a signed thought is refused once the text before it has changed
    on_foreign_calls: Json = field(default_factory=dict)  # fields for a call that another model made
    files_as_pictures: bool = False  # whether a PDF or a video goes in an `image_url` part
    leaks_calls: bool = True  # whether a call may arrive as markup in the text


def layers_for(names: Iterable[str], by_pattern: Mapping[str, Json]) -> Iterator[Json]:
    """A pattern is matched without regard to case, and `|` parts its alternatives."""
    folded = [name.lower() for name in names]
    for patterns, layer in by_pattern.items():
        if any(_matches(name, pattern) for pattern in patterns.lower().split("|") for name in folded):
            yield layer


def _matches(name: str, pattern: str) -> bool:
    """Compiling every pattern would show in the start-up time, so most are ruled out first."""
    pieces = pattern.partition("[")[0].replace("?", "*").split("*")
    return name == pattern or (all(piece in name for piece in pieces) and fnmatchcase(name, pattern))


def profile_of(layers: Iterable[Json], wire: WireName) -> Profile:
    """A layer's part that is named after a wire counts only on that wire."""
    merged: Json = {}
    for layer in layers:
        merged = _with_part(merged, {key: value for key, value in layer.items() if key not in get_args(WireName)})
        merged = _with_part(merged, layer.get(wire) or {})
    return msgspec.convert(merged, Profile)


def _with_part(merged: Json, part: Json) -> Json:
    """The nulls in a body or a spelling are kept, since they are meant for the request."""
    kept = {key: {**merged.get(key, {}), **part[key]} for key in ("options", "body") if part.get(key)}
    if "price" in part:  # a price is replaced whole, never mixed with an earlier one
        merged = merged | {"price": None}
    return overlaid(merged, part) | kept


def check_layer(layer: Json, place: str) -> None:
    """Raise TreadleError if a layer from the settings is wrong. `place` says where it is written."""
    known = (*Profile.__struct_encode_fields__, *get_args(WireName))
    try:
        parts = [layer, *(msgspec.convert(layer.get(wire, {}), Json) for wire in get_args(WireName))]
        for part in parts:
            msgspec.convert({key: value for key, value in part.items() if value is not None}, Profile)
            _check_keys(part, known)
            for options in ("request", "defaults"):
                _check_keys(part.get(options) or {}, RequestOptions.__struct_encode_fields__)
    except msgspec.ValidationError as error:
        raise TreadleError(f"{place} is wrong: {str(error).replace(' - at `$.', ', at `')}") from None


def _check_keys(values: Json, known: tuple[str, ...]) -> None:
    if unknown := [key for key in values if key not in known]:
        key = unknown[0]
        raise msgspec.ValidationError(f"The key {key!r} is unknown.{suggestion(key, known)}")
