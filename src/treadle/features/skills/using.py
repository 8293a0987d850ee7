"""A skill in use: its text, and what it asks of the rest of the run."""

import re
from collections import deque
from fnmatch import fnmatchcase
from typing import Any

from msgspec.structs import replace

from treadle.core.context import Context
from treadle.core.display import Printed
from treadle.core.effects import Invoke
from treadle.core.errors import ToolError, TreadleError
from treadle.core.front_matter import split_front_matter
from treadle.core.mentions import attach
from treadle.core.messages import ToolCall
from treadle.core.prompts import sections
from treadle.core.teams import GENERAL, Outcome, Task
from treadle.core.text import escape_note_tags, mentions_in, some
from treadle.features.skills import Rights
from treadle.features.skills.catalogue import Skill
from treadle.features.skills.filling import Values, pieces_of

MOST_COMMANDS = 20
MOST_TRIES = 5

_PROMPTS = sections(__file__)
_CHECK_MS = 600_000
_MOST_VALUES = 10_000  # in its hooks, with their aliases written out
_NEED_TRUST = ("allowed-tools", "hooks", "model")
_ALWAYS_ALLOWED = ("ToolSearch",)


class Use:
    def __init__(self, skill: Skill, text: str, arguments: str, rights: Rights, context: Context) -> None:
        fields, self._body = split_front_matter(text)
        self.skill = skill = skill._replace(fields=fields)
        self._arguments, self._rights, self._context = arguments, rights, context
        self._source = f"the skill {skill.name}"
        self._variables = {
            "CLAUDE_PROJECT_DIR": str(context.host.root),
            "CLAUDE_SKILL_DIR": skill.folder,
            "CLAUDE_SESSION_ID": context.session_id,
            **skill.place.variables,
        }
        self._values = Values(arguments, skill.words("arguments"), self._variables)
        self._is_trusted = rights.is_trusted(skill)
        self._pieces = [
            (self._values.in_text(text), self._values.in_command(line)) for text, line in pieces_of(self._body)
        ]
        if len(self._pieces) > MOST_COMMANDS + 1:
            raise ToolError(f"The skill {skill.name} has over {MOST_COMMANDS} commands to run, which is the limit.")
        self._outputs: dict[int, str] = {}  # by the piece
        self._check = self._values.in_command(skill.text("check"))
        self._hooks = _hooks_in(text, skill) if self._is_trusted and fields.get("hooks") else None
        self.forks = skill.text("context") == "fork" and context.may_delegate
        self._has_chosen_model = self.forks
        self._failures = 0
        self.has_worked = True  # since the check last failed

    @property
    def text(self) -> str:
        """The instructions, with the output of their commands so far."""
        body = ""
        for number, (text, command) in enumerate(self._pieces):
            body += text + self._outputs.get(number, command and f"[`{command}` has not been run.]")
        parts = [body.strip()]
        if self._arguments and not self._values.has_placed_arguments:
            parts.append(f"ARGUMENTS: {self._arguments}")
        if self.skill.place.holds == "skills" and self.skill.place.owner != "built-in":
            parts.append(_PROMPTS["Folder"].format(folder=self.skill.folder))
        return "\n\n".join(parts)

    @property
    def has_commands(self) -> bool:
        return any(command for _, command in self._pieces)

    @property
    def terms(self) -> str:
        """What binds the model for the rest of the run."""
        tools = "" if self.forks else ", ".join(self._tools)
        rules = ", ".join(self.skill.items("disallowed-tools"))
        given = {"Check": self._check, "Only tools": tools, "Banned": rules}
        values = {"name": self.skill.name, "check": self._check, "tools": tools, "rules": rules}
        return "\n".join(_PROMPTS[heading].format_map(values) for heading, value in given.items() if value)

    async def begin(self, *, is_typed: bool) -> None:
        await self._take_rights(is_typed)
        for number, (_, command) in enumerate(self._pieces):
            if command:
                self._outputs[number] = await self._output_of(command)

    async def in_subagent(self) -> Outcome:
        """Only its conclusion reaches the conversation."""
        skill = self.skill
        task = Task(self.text, skill.name, skill.text("agent") or GENERAL, tools=self._tools or None, by_model=True)
        model = skill.text("model") if self._is_trusted else ""
        return await self._context.delegate(replace(task, wished_model=model))

    async def attach_mentions(self) -> None:
        """Only where the skill has the @, since its arguments may be anybody's text."""
        await attach(deque(self._values.in_text(word)[:500] for word in mentions_in(self._body)), "Read", self._context)

    def choose_model(self) -> None:
        model = self.skill.text("model") if self._is_trusted and self.skill.text("model") != "inherit" else ""
        if (model or self.skill.text("effort")) and not self._has_chosen_model:
            self._has_chosen_model = True
            try:
                self._context.use_model(self._source, model or None, self.skill.text("effort") or None)
            except TreadleError as error:
                self._context.warn(f"The skill {self.skill.name} runs on {self._context.model_name}. {error}")

    def vet(self, call: ToolCall) -> None:
        """Raise ToolError if the skill's only-tools leave this call's tool out."""
        if self.forks or not self._tools:
            return
        names = (call.name, "Edit") if call.name == "apply_patch" else (call.name,)
        patterns = [*self._tools, *(f"{server}__*" for server in self._tools), *_ALWAYS_ALLOWED]
        if not any(fnmatchcase(name, pattern) for name in names for pattern in patterns):
            raise ToolError(f"The skill {self.skill.name} allows only {', '.join(self._tools)} in this run.")

    async def passes_check(self) -> bool:
        """If not, the model is sent back to work, unless it has given up or tried too often."""
        if not self._check:
            return True
        context, name = self._context, self.skill.name
        call = ToolCall("", "Bash", {"command": self._check, "timeout": _CHECK_MS})
        if not (finished := await context.call(call)).is_error:
            return True
        self._failures += 1
        if self._failures == MOST_TRIES or not self.has_worked:
            context.stop("check_failed", f"The check of the skill {name} does not pass: {self._check}")
        else:
            opening = _PROMPTS["Check failed"].format(name=name, check=self._check)
            context.note(escape_note_tags(f"{opening}\n{finished.text}"))
        self.has_worked = False
        return False

    @property
    def _tools(self) -> list[str]:
        return self.skill.words("only-tools")

    async def _take_rights(self, is_typed: bool) -> None:
        skill, context = self.skill, self._context
        context.add_rules(self._source, deny=skill.items("disallowed-tools"))
        if not self._is_trusted:
            if wanted := [key for key in _NEED_TRUST if skill.fields.get(key)]:
                context.warn(f"The skill {skill.name} gets no {some(wanted)}, as its project is not trusted.")
            return
        allowed = list(map(Values("", (), self._variables).in_text, skill.items("allowed-tools")))
        if allowed and (is_typed or await self._user_grants(", ".join(allowed))):
            context.add_rules(self._source, allow=allowed)
        if self._check and self._check == skill.text("check"):  # with no argument in it, which the model could choose
            context.add_rules(self._source, allow=[f"Bash({self._check})"])
        if self._hooks:
            self._rights.add_hooks(self._hooks, self._source, self._variables, context)

    async def _user_grants(self, rules: str) -> bool:
        """The model can load a skill in any mode, so that alone must not widen its rights."""
        name, context = self.skill.name, self._context
        if context.mode == "bypassPermissions" or self._rights.has_rule("allow", Invoke(name, self._arguments)):
            return True
        question = f"Let the skill {name} use {rules} without asking, until this run ends?"
        if context.mode != "dontAsk" and (answer := await context.ask(question, ("No", "Yes"), own=True)):
            return answer == "Yes"
        context.warn(f"The skill {name} gets its allowed-tools only if you invoke it, or allow Skill({name}).")
        return False

    async def _output_of(self, command: str) -> str:
        finished = await self._context.call(ToolCall("", "Bash", {"command": command}))
        if finished.is_error:
            return f"[`{command}` failed: {finished.text}]"
        return "" if isinstance(finished.display, Printed) and not finished.display.lines else finished.text


def _hooks_in(text: str, skill: Skill) -> Any:
    """Only this field is nested, and so only this one has to be real YAML."""
    import yaml

    block = re.search(r"(?m)^hooks[ \t]*:.*\n(?:(?:[ \t#].*)?\n)*", text)
    try:
        hooks = yaml.safe_load(block[0] if block else "hooks:")["hooks"]
    except (yaml.YAMLError, TypeError, ValueError, RecursionError) as error:
        raise ToolError(f"The hooks in {skill.path} are not YAML: {' '.join(str(error).split())}") from None
    values = [hooks]
    for value in values:  # which grows
        if isinstance(value, dict):
            values += value.values()
        elif isinstance(value, list):
            values += value
        if len(values) > _MOST_VALUES:
            raise ToolError(f"With their aliases, the hooks in {skill.path} come to over {_MOST_VALUES:,} values.")
    return hooks
