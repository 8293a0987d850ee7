"""Skills and Markdown commands. The model hears only a name and a description until one is used.

`catalogue.py` finds them, and `using.py` follows one through a run.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from msgspec import Struct

from treadle.core.commands import Command, PromptCommand
from treadle.core.context import Context
from treadle.core.display import Summary, Table
from treadle.core.effects import Effect, Invoke
from treadle.core.errors import ToolError
from treadle.core.events import LoggedEvent, RunStarted, UserSaid
from treadle.core.extension import Guide
from treadle.core.messages import ToolCall, is_users
from treadle.core.prompts import sections
from treadle.core.text import count, escape_note_tags, fair_share, harmless, one_line, some, suggestion
from treadle.core.tool import Tool, ToolOutput
from treadle.features.skills.catalogue import Catalogue, Skill

if TYPE_CHECKING:
    from treadle.features.skills.using import Use

_PROMPTS = sections(__file__)
_CHARACTERS_PER_WINDOW_TOKEN = 0.12  # for the listing: about 3% of the window
_TERMS = "terms of skills"
_MOST_CHARACTERS = 30_000
_SHORTEST_DESCRIPTION = 20


class SkillSettings(Struct, rename="camel"):
    enabled: bool = True
    """Whether there are skills at all."""
    built_in: bool = True
    """Whether Treadle's own are among them."""


class Rights(NamedTuple):
    is_trusted: Callable[[Skill], bool]
    has_rule: Callable[[Literal["allow", "deny"], Invoke], bool]
    add_hooks: Callable[[Any, str, Mapping[str, str], Context], None]
    only: Sequence[str] | None = None  # the skills that the model may use

    def withholds(self, skill: Skill) -> bool:
        return self.only is not None and not {skill.name, os.path.basename(skill.folder)}.intersection(self.only)


class SkillInput(Struct):
    skill: str
    args: str | None = None


class SkillTool(Tool[SkillInput]):
    name = "Skill"
    description = _PROMPTS[name]
    input_type = SkillInput
    runs_alone = True  # since it changes the rules

    def __init__(self, skills: "Skills", *, deferred: bool) -> None:
        self._skills, self.deferred = skills, deferred

    def effects(self, args: SkillInput, context: Context) -> Sequence[Effect]:
        return [Invoke(self._skills.for_model(args.skill).name, args.args or "")]

    async def run(self, args: SkillInput, context: Context) -> ToolOutput:
        use = self._skills.take_up(self._skills.for_model(args.skill), args.args or "", context)
        await use.begin(is_typed=False)
        if use.forks:
            outcome = await use.in_subagent()
            return ToolOutput(outcome.report, outcome.is_failure, foreign=outcome.foreign)
        return ToolOutput(use.text, display=Summary(count(use.text.count("\n") + 1, "line")))


class Skills(Guide):
    def __init__(self, catalogue: Catalogue, rights: Rights) -> None:
        self._catalogue, self._rights = catalogue, rights
        has_own = any(one.is_for_model and one.place.owner != "built-in" for one in catalogue.skills().values())
        self.tools = [SkillTool(self, deferred=not has_own)]
        self._typed: tuple[Skill, str] | None = None  # with its arguments
        self._is_due = False  # whether the prompt for it has been sent
        self._is_new_run = False
        self._in_use: dict[str, Use] = {}  # in this run

    @property
    def commands(self) -> list[Command]:  # type: ignore[override]
        typed = [self._command(skill) for skill in self._catalogue.skills().values() if skill.is_for_user]
        return [*typed, Command("skills", "List the skills and commands", self._show)]

    def command_named(self, name: str) -> Command | None:
        skill = self._catalogue.find(name)
        return self._command(skill) if skill and skill.is_for_user else None

    def for_model(self, name: str) -> Skill:
        name = name.strip().removeprefix("/")
        if not (skill := self._catalogue.find(name)) or self._rights.withholds(skill):
            known = [one.name for one in self._offered()]
            raise ToolError(
                f"There is no skill {name}.{suggestion(name, known)} There are: {some(known, 50) or 'none'}."
            )
        if not skill.is_for_model:
            raise ToolError(f"Only the user can start this skill, by typing /{skill.name}.")
        return skill

    def take_up(self, skill: Skill, arguments: str, context: Context) -> "Use":
        from treadle.features.skills.using import Use

        use = Use(skill, harmless(self._catalogue.read(skill.path, skill.place)), arguments, self._rights, context)
        self._in_use[skill.name] = use
        loaded = context.standing_notes.get("skills in use", _PROMPTS["In use"]).split("\n")
        context.note("\n".join(dict.fromkeys([*loaded, f"{skill.name}: {skill.path}"])), "skills in use")
        if terms := [one.terms for one in self._in_use.values() if one.terms]:
            context.note("\n".join(terms), _TERMS)
        return use

    def on_event(self, event: LoggedEvent) -> None:
        if isinstance(event, RunStarted):
            self._is_new_run = True
            self._is_due = False
            self._in_use = {}
        elif isinstance(event, UserSaid) and not self._is_due:
            self._is_due = self._typed is not None and event.text.startswith(f"/{self._typed[0].name}")
            self._typed = self._typed if self._is_due else None

    async def before_request(self, context: Context) -> None:
        if self._is_new_run:
            self._is_new_run = False
            if _TERMS in context.standing_notes:
                context.warn(
                    "The last run ended early. Its skill's check and limits hold again only if you invoke it again."
                )
                context.note("", _TERMS)
            self._list(context)
        if self._is_due and self._typed:
            skill, arguments = self._typed
            self._typed = None
            use = self.take_up(skill, arguments, context)
            await (_hand_over if use.forks else _follow)(use, context)
        for use in self._in_use.values():
            use.choose_model()

    async def before_tool(self, call: ToolCall, context: Context) -> ToolCall:
        for use in () if is_users(call.id) else self._in_use.values():
            use.has_worked = True
            use.vet(call)
        return call

    async def before_finish(self, context: Context) -> None:
        for use in list(self._in_use.values()):
            if not await use.passes_check():
                return
        context.note("", _TERMS)

    def _command(self, skill: Skill) -> Command:
        basics = skill.name, one_line(skill.description), partial(self._prompt_for, skill), skill.text("argument-hint")
        if self._rights.has_rule("deny", Invoke(skill.name)):
            return Command(*basics, sends=True)
        parameters = tuple(skill.words("arguments"))
        return PromptCommand(*basics, sends=True, text_for=partial(self._text_for, skill), parameters=parameters)

    async def _prompt_for(self, skill: Skill, arguments: str, context: Context) -> str:
        """The log and the screen show what was typed. The skill's text follows as a note, once the run has begun."""
        self._typed = skill, arguments
        return f"/{skill.name} {arguments}".strip()

    async def _text_for(self, skill: Skill, arguments: str, context: Context) -> str:
        """A program asks for it, so the skill gets no more rights than when the model loads it."""
        if self._rights.has_rule("deny", Invoke(skill.name, arguments)):
            raise ToolError(f"A rule denies the skill {skill.name} with these arguments.")
        use = self.take_up(skill, arguments, context)
        if use.has_commands:
            await use.begin(is_typed=False)
        return use.text

    async def _show(self, _: str, context: Context) -> Table:
        skills = self._catalogue.skills(afresh=True).values()
        rows = [(one.name, one.place.owner, one_line(one.description, 160)) for one in skills]
        return Table((*rows, *(("", "", fault) for fault in self._catalogue.faults)))

    def _offered(self) -> list[Skill]:
        skills = (one for one in self._catalogue.skills().values() if not self._rights.withholds(one))
        return [one for one in skills if one.is_for_model and not self._rights.has_rule("deny", Invoke(one.name))]

    def _list(self, context: Context) -> None:
        self._catalogue.skills(afresh="skills" in context.standing_notes)
        for fault in self._catalogue.faults:
            context.warn_once(fault)
        if SkillTool.name in (*(tool.name for tool in context.briefing.tools), *context.unlisted_names()):
            room = min(context.window.size * _CHARACTERS_PER_WINDOW_TOKEN, _MOST_CHARACTERS)
            context.note(_listing(self._offered(), room), "skills")


async def _follow(use: "Use", context: Context) -> None:
    try:
        await use.begin(is_typed=True)
    finally:  # after an interrupt too, since the prompt means nothing without it
        context.note(f"{_PROMPTS['Typed'].format(name=use.skill.name)}\n{escape_note_tags(use.text)}")
    await use.attach_mentions()


async def _hand_over(use: "Use", context: Context) -> None:
    await use.begin(is_typed=True)
    report = escape_note_tags((await use.in_subagent()).report[: context.output_limit])
    context.note(f"{_PROMPTS['Forked'].format(name=use.skill.name)}\n{report}")


def _listing(skills: Sequence[Skill], room: float) -> str:
    """Where room is short, the longest descriptions give way first."""
    if not skills:
        return ""
    width = fair_share((len(one.description) for one in skills), room - sum(len(one.name) + 3 for one in skills))
    if width < _SHORTEST_DESCRIPTION and any(len(one.description) > width for one in skills):
        return f"{_PROMPTS['Listing']} {one_line(', '.join(one.name for one in skills), int(room))}"
    lines = (f"{one.name}: {one_line(one.description, width)}{_scope(one)}" for one in skills)
    text = escape_note_tags("\n".join([_PROMPTS["Listing"], *lines]))
    return text if text.replace("\n", "").isprintable() else harmless(text)


def _scope(skill: Skill) -> str:
    return f" (for {one_line(', '.join(paths))})" if (paths := skill.items("paths")) else ""
