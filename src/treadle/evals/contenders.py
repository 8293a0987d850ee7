"""How the agent under test is made for each folder."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from treadle.app.agent import Agent
from treadle.app.settings import load
from treadle.app.settings.credentials import chosen_model
from treadle.app.settings.layers import Layer, given_layers, impersonal, merged_values, project_layers
from treadle.core.messages import Json
from treadle.core.protocols import Model
from treadle.evals.cases import Case
from treadle.policy.rules import escaped
from treadle.providers.scripted import ScriptedModel

_USUAL: Json = {"personal": False, "permissions": {"defaultMode": "auto"}, "maxTurns": 100, "maxSeconds": 1800}
_JUDGE_SECONDS = 900
_CAP_KEYS = {
    "max_turns": "maxTurns",
    "max_total_tokens": "maxTotalTokens",
    "max_seconds": "maxSeconds",
    "max_budget_usd": "maxBudgetUsd",
}


class Contender(Struct, frozen=True):
    """One model, with one prompt and one set of settings."""

    label: str
    options: Mapping[str, Any]  # arguments of Agent's, apart from the settings
    below: Json  # the settings that a case overrides
    above: Json  # and those that override a case
    is_local: bool = False  # its model answers one request at a time
    make: Callable[..., Agent] = Agent

    @classmethod
    def of(cls, label: str = "", make: Callable[..., Agent] = Agent, **options: Any) -> "Contender":
        """It reaches its model as an agent in the current folder would. Raises TreadleError for a wrong setting."""
        here = Path.cwd().resolve()
        given = options.pop("settings", None)
        loaded = load(here, given, {}, trust=options.get("trust", False))
        inherited = (impersonal(layer).values for layer in project_layers(loaded.layers) if layer.ours)
        above = next((layer.values for layer in given_layers(given, here)), {})
        is_local = str(options.get("model") or chosen_model(loaded)).partition("/")[0] == "local"
        return cls(label, options, reduce(merged_values, inherited, _USUAL), above, is_local, make)

    def on_top_of(self, other: "Contender") -> "Contender":
        """With the settings that were given for the `other`, wherever its own are silent."""
        return self if self.above == other.above else replace(self, above=merged_values(other.above, self.above))

    def agent(self, folder: Path, case: Case | None = None, hidden: Sequence[Path] = ()) -> Agent:
        caps = {_CAP_KEYS[name]: cap for name, cap in (case.caps if case else {}).items()}
        bans = [f"Read(/{escaped(str(path))})" for path in hidden]
        settings = reduce(merged_values, (self.below, caps, {"permissions": {"deny": bans}}, self.above))
        return self.make(cwd=folder, settings=settings, **self.options)

    def judge(self, folder: Path, model: str | Model | None, **options: Any) -> Agent:
        """By default this very model, with nothing else of what is being measured."""
        settings = impersonal(Layer("", merged_values(self.below, self.above), folder)).values
        settings |= {"personal": False, "checkpoints": {"enabled": False}, "maxSeconds": _JUDGE_SECONDS}
        model = model or self.options.get("model")
        return Agent(model, cwd=folder, builtin_tools=[], settings=settings | {"fallbackModel": []}, **options)

    def checker(self, folder: Path) -> Agent:
        """For the suite's own commands: the same sandbox, but none of the agent's hooks, caps or choice of tools."""
        settings = merged_values(self.below, self.above)
        mode = self.options.get("permission_mode") or settings["permissions"]["defaultMode"]
        kept = {key: settings[key] for key in ("env", "sandbox") if key in settings}
        return Agent(
            ScriptedModel([]),
            cwd=folder,
            permission_mode="bypassPermissions" if mode == "bypassPermissions" else "auto",
            settings=kept | {"personal": False, "checkpoints": {"enabled": False}, "disableAllHooks": True},
            strict_mcp_config=True,
        )
