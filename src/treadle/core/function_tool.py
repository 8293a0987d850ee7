"""`@tool`: a plain Python function as a tool."""

import inspect
import re
from collections.abc import Callable, Sequence
from functools import update_wrapper
from types import MethodType
from typing import Any, Generic, ParamSpec, TypeVar, get_type_hints, overload

import msgspec

from treadle.core import threads
from treadle.core.context import Context, PublicContext
from treadle.core.effects import Effect, Unknown
from treadle.core.errors import TreadleError
from treadle.core.tool import Tool, ToolOutput

P = ParamSpec("P")
R = TypeVar("R")

_CONTEXTS = (PublicContext, PublicContext | None, Context, Context | None)


class FunctionTool(Tool[msgspec.Struct], Generic[P, R]):
    """Still callable as the function that it wraps."""

    def __init__(
        self, function: Callable[P, R], *, read_only: bool = False, deferred: bool = False, foreign: bool = False
    ) -> None:
        if not callable(function) or not hasattr(function, "__name__"):
            raise TreadleError(f"Cannot make a tool of {function!r}: give a function. For names, see builtin_tools.")
        update_wrapper(self, function, updated=())
        self.name = function.__name__
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise TreadleError(f"Cannot name a tool {self.name!r}: use up to 64 ASCII letters, digits, _ and -.")
        self.description = inspect.getdoc(function) or self.name
        self.deferred, self.foreign = deferred, foreign
        self._function = function
        self._read_only = read_only
        try:
            hints = get_type_hints(function, include_extras=True)
            self._context_names = [name for name, hint in hints.items() if hint in _CONTEXTS]
            self.input_type = self._input_type(hints)
            self.spec  # noqa: B018 - a type with no schema should fail here, not in the middle of a run
        except (TypeError, NameError) as error:
            raise TreadleError(f"Cannot make a tool of {self.name}: {error}") from None

    def _input_type(self, hints: dict[str, Any]) -> type[msgspec.Struct]:
        fields = []
        for name, parameter in inspect.signature(self._function).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"the parameter {parameter} cannot be passed by name")
            if name not in self._context_names:
                default = msgspec.NODEFAULT if parameter.default is parameter.empty else parameter.default
                fields.append((name, hints.get(name, Any), default))
        return msgspec.defstruct(self.name, fields, kw_only=True, forbid_unknown_fields=True)

    def __get__(self, instance: object, owner: type | None = None) -> "FunctionTool[..., R]":
        """On a method, each instance gets a tool of its own."""
        if instance is None:
            return self
        method = MethodType(self._function, instance)
        return FunctionTool(method, read_only=self._read_only, deferred=self.deferred, foreign=self.foreign)

    def __call__(self, *args: P.args, **keywords: P.kwargs) -> R:
        return self._function(*args, **keywords)

    def effects(self, args: msgspec.Struct, context: Context) -> Sequence[Effect]:
        return [] if self._read_only else [Unknown()]

    async def run(self, args: msgspec.Struct, context: Context) -> ToolOutput:
        keywords = msgspec.structs.asdict(args) | dict.fromkeys(self._context_names, context)
        value = await threads.call(self._function, **keywords)
        if isinstance(value, ToolOutput):
            return value
        if value is None or isinstance(value, str):
            return ToolOutput(value or "")
        return ToolOutput(msgspec.json.encode(value, enc_hook=_plain).decode())


def _plain(value: Any) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)


@overload
def tool(function: Callable[P, R], /) -> FunctionTool[P, R]: ...
@overload
def tool(
    *, read_only: bool = False, deferred: bool = False, foreign: bool = False
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    read_only: bool = False,
    deferred: bool = False,
    foreign: bool = False,
) -> Any:
    """Make a tool of a function, sync or async. The model reads its docstring and type hints.

    A `read_only` tool runs in plan mode and beside other calls. A `deferred` one stays out of
    the request until the model searches for it. A `foreign` one returns somebody else's text,
    such as a web page, which is screened for hidden orders.
    """

    def wrap(function: Callable[P, R]) -> FunctionTool[P, R]:
        return FunctionTool(function, read_only=read_only, deferred=deferred, foreign=foreign)

    return wrap if function is None else wrap(function)
