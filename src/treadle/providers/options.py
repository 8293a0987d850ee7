"""Fits the options that the user asks for to what a model has, and spells them as its request's fields."""

from typing import Any, get_args

import msgspec

from treadle.core.errors import ModelError
from treadle.core.json_values import overlaid
from treadle.core.messages import Json, Request, Turn
from treadle.core.text import suggestion
from treadle.providers.profiles import Profile
from treadle.providers.quirks import field_at
from treadle.providers.settings import Effort, RequestOptions

_EFFORTS = get_args(Effort)
_UNFORCED = ("auto", "none")
_IN_ASIDES = ("metadata", "serviceTier")  # the other wishes are about the work, and could spoil a summary
_ABOUT_TOOLS = ("toolChoice", "parallelToolCalls")
_SMALLEST_BUDGET = 1_024
_ROOM_TO_ANSWER = 8_000


class Options:
    """The request options that a model gets: our defaults and the user's wishes, as far as it supports them.

    `remarks` tell the user of each wish that cannot be met.
    """

    def __init__(self, profile: Profile, model: str, *, for_asides: bool = False) -> None:
        self._profile, self._model = profile, model
        wishes: Json = msgspec.to_builtins(profile.request)
        self._wishes = {name: value for name, value in wishes.items() if name in _IN_ASIDES or not for_asides}
        defaults: Json = msgspec.to_builtins(profile.defaults)
        self.values = {name: value for name, value in defaults.items() if self._fields_for(name, value) is not None}
        self.remarks = [profile.remark] if profile.remark else []
        self.server_tools = list(filter(None, map(self._server_tool, self._wishes.pop("serverTools", ()))))
        self._apply_wishes()
        self._settle_clashes()
        self._settle_thinking()

    def fields(self, request: Request, *, with_tools: bool) -> Json:
        """In the order of `RequestOptions`, so that thinking which is off has the last word on effort."""
        values = {name: self.values[name] for name in RequestOptions.__struct_encode_fields__ if name in self.values}
        if not with_tools:
            values = {name: value for name, value in values.items() if name not in _ABOUT_TOOLS}
        elif values.get("toolChoice") == "none":
            values.pop("parallelToolCalls", None)
        elif self._forces_a_tool and not self._may_force(request):
            del values["toolChoice"]
        if request.session_id:
            values["session"] = request.session_id
        if request.output_schema and not values.get("citations"):  # Anthropic refuses the two together
            values |= self._output_format(request.output_schema, with_tools)
        fields: Json = {}
        for name, value in values.items():
            fields = overlaid(fields, self._fields_for(name, value) or {})
        return fields

    @property
    def _forces_a_tool(self) -> bool:
        return self.values.get("toolChoice", "auto") not in _UNFORCED

    def _may_force(self, request: Request) -> bool:
        """A tool is forced only in a prompt's first step, or the model could never answer."""
        wanted, names = self.values["toolChoice"], [tool.name for tool in request.tools]
        if wanted not in ("any", *names, *(tool.get("name") for tool in self.server_tools)):
            hint = suggestion(wanted, [*names, *_UNFORCED, "any"])
            raise ModelError(f"The setting toolChoice is {wanted!r}, which is none of the tools on offer.{hint}")
        newest = request.messages[-1]
        return isinstance(newest, Turn) and bool(newest.said) and not newest.results

    def _output_format(self, schema: Json, with_tools: bool) -> Json:
        """The strictest way that both the model and the schema allow. The answer is checked in any case."""
        from treadle.providers.wires.schemas import closed, plain

        if schema.get("type") != "object" and "$ref" not in schema:
            return {}
        forms = {
            "strictSchema": closed(schema, all_required=True),
            "closedSchema": closed(schema, all_required=False),
            "schema": plain(schema, keeps_null=True),
        }
        if not with_tools:
            forms["schemaWithoutTools"] = plain(schema, self._profile.refused_keywords, keeps_null=True)
        return next(({name: form} for name, form in forms.items() if form and self._profile.options.get(name)), {})

    def _fields_for(self, name: str, value: Any) -> Json | None:
        """The request's fields for this value of an option. None if the model lacks it."""
        spelling = self._profile.options.get(name)
        if not isinstance(spelling, dict):
            return field_at(spelling, value) if spelling else None
        template = spelling.get(_key_of(value), spelling.get("*"))
        return None if template is None else _filled(template, value)

    def _server_tool(self, wanted: str | Json) -> Json | None:
        tool = wanted if isinstance(wanted, dict) else self._fields_for("serverTools", wanted)
        if tool is None:
            self._remark_on_missing("serverTools", wanted)
        return tool

    def _apply_wishes(self) -> None:
        if "thinkingBudget" in self._wishes:
            self._wishes.setdefault("thinking", "enabled")
        if "effort" in self._wishes and self.values.get("thinking") == "off" and self._profile.options.get("effort"):
            del self.values["thinking"]
        for name, value in self._wishes.items():
            if self._fields_for(name, value) is not None:
                self.values[name] = value
            elif name == "effort" and (level := self._nearest_effort(value)):
                self.values[name] = level
                self.remarks.append(f"{self._model} has no effort {value}, so it gets {level}.")
            else:
                self._remark_on_missing(name, value)

    def _nearest_effort(self, wanted: str) -> str:
        levels = [level for level in reversed(_EFFORTS) if self._fields_for("effort", level) is not None]
        return min(levels, key=lambda level: abs(_EFFORTS.index(level) - _EFFORTS.index(wanted)), default="")

    def _remark_on_missing(self, name: str, value: Any) -> None:
        if isinstance(spelling := self._profile.options.get(name), dict):
            others = ", ".join(spelling)
            self.remarks.append(f"{self._model} has no {name} {value}, so that is left out. It has: {others}.")
        else:
            self.remarks.append(f"{self._model} has no {name}, so that is left out.")

    def _settle_clashes(self) -> None:
        """What the user asked for comes before the thinking that we would have turned on."""
        clashing = [name for name in self._profile.not_while_thinking if name in self.values]
        clashing = [name for name in clashing if name != "toolChoice" or self._forces_a_tool]
        if not clashing or self.values.get("thinking") == "off":
            return
        names = ", ".join(clashing)
        if self._fields_for("thinking", "off") is not None and not {"thinking", "effort"} & self._wishes.keys():
            self.values["thinking"] = "off"
            self.remarks.append(f"{self._model} cannot have {names} while it thinks, so thinking is off.")
        else:
            self.values = {name: value for name, value in self.values.items() if name not in clashing}
            self.remarks.append(f"{self._model} cannot have {names} while it thinks, so that is left out.")

    def _settle_thinking(self) -> None:
        values = self.values
        if values.get("thinking") == "enabled" and values.get("thinkingBudget", 0) >= values.get("maxTokens", 10**9):
            self._fit_budget()
        if values.get("thinking") != "enabled":
            values.pop("thinkingBudget", None)
        # On Messages the display is a field of `thinking`, which then needs its type.
        needs_type = self._profile.options.get("thinkingDisplay") == "thinking.display" and "thinking" not in values
        if values.get("thinking") == "off" or needs_type:
            values.pop("thinkingDisplay", None)

    def _fit_budget(self) -> None:
        values = self.values
        if "maxTokens" not in self._wishes:
            values["maxTokens"] = values["thinkingBudget"] + _ROOM_TO_ANSWER
            return
        values["thinkingBudget"] = values["maxTokens"] // 2
        if values["thinkingBudget"] < _SMALLEST_BUDGET:
            values["thinking"] = "off"
        if "thinking" in self._wishes:
            outcome = "thinking is off" if values["thinking"] == "off" else f"it is {values['thinkingBudget']:,}"
            self.remarks.append(f"The thinkingBudget of {self._model} must be below its maxTokens, so {outcome}.")


def _key_of(value: Any) -> str:
    """The key under which a spelling lists the value."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return value if isinstance(value, str) else "*"


def _filled(template: Any, value: Any) -> Any:
    """The template, with the value in the place of each "$"."""
    if isinstance(template, dict):
        return {key: _filled(item, value) for key, item in template.items()}
    return value if template == "$" else template
