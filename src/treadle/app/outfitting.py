"""Chooses the tools and the prompt that suit a model."""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct

from treadle.app.briefing import LateInstructions, brief, spec_for
from treadle.core.errors import TreadleError
from treadle.core.extension import Briefer, Extension
from treadle.core.protocols import Model
from treadle.core.text import suggestion
from treadle.core.tool import Tool
from treadle.engine.context import Outfit
from treadle.engine.journal import Journal
from treadle.features.tool_search import DeferredTools, ToolSearch
from treadle.policy.decide import Policy, hides_tool
from treadle.providers.profiles import Profile

Tools = dict[str, Tool[Any]]


class Outfitter(Struct, frozen=True, kw_only=True):
    builtins: Tools
    wanted: Sequence[str] | None  # of those; None leaves it to the model's profile
    handed: Tools  # by the program
    extensions: Sequence[Extension]
    system_prompt: str | None
    append_system_prompt: str | None
    window: int | None
    attended: bool
    policy: Policy
    journal: Journal

    def outfit(self, models: Sequence[Model], profile: Profile) -> Outfit:
        offered = self._chosen(profile) | self.handed
        tools = {name: tool for name, tool in offered.items() if not hides_tool(self.policy, name)}

        # With no way to load a deferred tool, it has to be listed.
        can_defer = isinstance(tools.get(ToolSearch.name), ToolSearch)
        hooks = [one for one in self.extensions if can_defer or not isinstance(one, DeferredTools)]
        listed = [tool for tool in tools.values() if not (tool.deferred and can_defer)]
        specs = [one.spec if one.name in self.handed else spec_for(one, profile.style, self.attended) for one in listed]

        additions = [*(extension.instructions for extension in hooks), self.append_system_prompt or ""]
        window, parts = self.window or profile.window, dict[str, str]()
        for briefer in (one for one in hooks if isinstance(one, Briefer)):
            parts |= briefer.briefing(profile.style, window)
        parts["additions"] = "\n\n".join(filter(None, additions))
        briefing = brief(profile.style, self.system_prompt, parts, specs)
        in_force = self.journal.history.briefings.get(briefing.style, briefing).system
        texts = filter(None, (self.system_prompt, *additions))
        if late := [text for text in texts if self.journal.clean(text) not in in_force]:
            hooks.append(LateInstructions(late))
        return Outfit(
            models=models,
            tools=tools,
            hooks=hooks,
            briefing=briefing,
            output_limit=profile.output_limit,
            window=window,
            sees_pictures=profile.sees_pictures,
        )

    def _chosen(self, profile: Profile) -> Tools:
        for name in self.wanted or ():
            if name not in self.builtins:
                hint, known = suggestion(name, self.builtins), ", ".join(self.builtins)
                raise TreadleError(f"There is no built-in tool {name}.{hint} Choose from {known}.")
        names = self.wanted if self.wanted is not None else profile.tools or self.builtins
        return {name: self.builtins[name] for name in names}


def tools_of(extensions: Iterable[Extension]) -> Tools:
    tools: Tools = {}
    for item in (item for extension in extensions for item in extension.tools):
        if not isinstance(item, Tool):
            from treadle.core.function_tool import FunctionTool

            item = FunctionTool(item)
        if tools.setdefault(item.name, item) is not item:
            raise TreadleError(f"Two tools are named {item.name}. Rename one.")
    return tools
