"""Chooses the tools and the prompt that suit a model."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from treadle.app.models.briefing import LateInstructions, brief, spec_for
from treadle.core.errors import TreadleError
from treadle.core.events import Briefed
from treadle.core.extension import Briefer, Extension, Supplier
from treadle.core.protocols import Model
from treadle.core.text import suggestion
from treadle.core.tool import Tool
from treadle.engine.journal import Journal
from treadle.engine.lineup import Outfit
from treadle.engine.supplies import LiveTools
from treadle.features.tool_search import DeferredTools, ToolSearch
from treadle.policy.decide import Policy, hides_tool
from treadle.providers.options import Options
from treadle.providers.profiles import Profile

Tools = dict[str, Tool[Any]]

_PATCH = "apply_patch"
_REPLACED_BY_PATCH = ("Edit", "Write")


class Outfitter(Struct, frozen=True, kw_only=True):
    """Makes an `Outfit` for each of a session's models."""

    builtins: Tools
    wanted: Sequence[str] | None  # of the built-in tools; None leaves it to the model's profile
    handed: Tools  # the program's own
    extensions: Sequence[Extension]
    system_prompt: str | None
    append_system_prompt: str | None
    attended: bool
    policy: Policy
    journal: Journal
    permits: Callable[[str], bool] | None = None  # a subagent's role may leave tools out

    def __post_init__(self) -> None:
        for name in self.wanted or ():
            if name not in self.builtins:
                hint, known = suggestion(name, self.builtins), ", ".join(self.builtins)
                raise TreadleError(f"There is no built-in tool {name}.{hint} Choose from {known}.")

    def outfit(self, model: Model, profile: Profile, options: Options) -> Outfit:
        offered = self._chosen(profile) | self.handed
        remarks = list(options.remarks)
        extensions, suppliers = self.extensions, self._suppliers
        if suppliers and profile.tools and self.wanted is None:  # a model that more tools would lead astray
            extensions, suppliers = [one for one in extensions if one not in suppliers], []
            remarks.append(f"{model.name} is given no MCP tools, unless you choose its tools with --tools.")
        elif suppliers:
            offered.setdefault(ToolSearch.name, self.builtins[ToolSearch.name])
        # Only bans, as hundreds of names may be looked up. Those of roles are left to the gate, since roles can change.
        bans = [rule for rule in self.policy.rules if rule.restricts and not rule.role]
        hides = cache(partial(self._hides, replace(self.policy, rules=tuple(bans))))
        tools = LiveTools({name: tool for name, tool in offered.items() if not hides(name)}, suppliers, hides)
        can_defer = _can_defer(tools)
        hooks = [one for one in extensions if can_defer or not isinstance(one, DeferredTools)]

        additions = [*(extension.instructions for extension in hooks), self.append_system_prompt or ""]
        briefing = self._briefing(profile, tools, hooks, additions)
        in_force = self.journal.history.briefings.get(briefing.style, briefing).system
        texts = filter(None, (self.system_prompt, *additions))
        if late := [text for text in texts if self.journal.clean(text) not in in_force]:
            hooks.append(LateInstructions(late))
        return Outfit(
            model=model,
            tools=tools,
            hooks=hooks,
            briefing=briefing,
            output_limit=profile.output_limit,
            window=profile.window,
            request=msgspec.json.decode(msgspec.json.encode(options.values)),  # as the log gives it back
            remarks=remarks,
            banned=tuple(filter(hides, offered)),
        )

    @property
    def users_tools(self) -> LiveTools:
        return LiveTools(self.builtins | self.handed, self._suppliers)

    @property
    def _suppliers(self) -> list[Supplier]:
        return [one for one in self.extensions if isinstance(one, Supplier)]

    def _briefing(self, profile: Profile, tools: LiveTools, hooks: list[Extension], additions: list[str]) -> Briefed:
        """The system prompt, and the tools that are listed in each request."""
        patches = _PATCH in tools and self.wanted is None and _PATCH not in self.handed
        deferred: set[str] = set()
        if _can_defer(tools):
            deferred = {name for name, tool in tools.items() if tool.deferred} - {_PATCH}
            if patches:
                deferred.update(name for name in _REPLACED_BY_PATCH if name not in self.handed)
        listed = [tools[name] for name in tools if name not in deferred]
        ours = self.builtins.keys() - self.handed.keys()
        specs = [spec_for(one, profile.style, self.attended) if one.name in ours else one.spec for one in listed]

        parts: dict[str, str] = {}
        for briefer in (one for one in hooks if isinstance(one, Briefer)):
            parts |= briefer.briefing(profile.style, profile.window)
        parts["additions"] = "\n\n".join(filter(None, additions))
        briefing = brief(profile.style, self.system_prompt, parts, specs)
        return replace(briefing, style=f"{profile.style}+patch") if patches else briefing

    def _hides(self, policy: Policy, name: str) -> bool:
        return hides_tool(policy, name) or not (self.permits is None or self.permits(name))

    def _chosen(self, profile: Profile) -> Tools:
        usual = profile.tools or [name for name in self.builtins if name != _PATCH or profile.edits == "patch"]
        names = usual if self.wanted is None else self.wanted
        return {name: self.builtins[name] for name in names if name in self.builtins}


def _can_defer(tools: LiveTools) -> bool:
    """With no way to load a deferred tool, it has to be listed."""
    return isinstance(tools.get(ToolSearch.name), ToolSearch)


def tools_of(extensions: Iterable[Extension]) -> Tools:
    tools: Tools = {}
    for item in (item for extension in extensions for item in extension.tools):
        if not isinstance(item, Tool):
            from treadle.core.function_tool import FunctionTool

            item = FunctionTool(item)
        if tools.setdefault(item.name, item) is not item:
            raise TreadleError(f"Two tools are named {item.name}. Rename one.")
    return tools
