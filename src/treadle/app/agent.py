"""The library's front door."""

import asyncio
import copy
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from treadle.app.callbacks import Approve, Ask, Callbacks
from treadle.app.settings import Loaded, load
from treadle.app.settings.keys import checked_effort
from treadle.app.settings.layers import Extras, SettingsSource
from treadle.app.settings.mcp_sources import given_servers
from treadle.app.setup import Options, existing_folder
from treadle.app.wiring import wire
from treadle.core.commands import Job
from treadle.core.effects import Mode
from treadle.core.errors import TreadleError
from treadle.core.events import Event, Result
from treadle.core.extension import Extension
from treadle.core.identity import Identity
from treadle.core.memory import MemoryStore
from treadle.core.messages import Json
from treadle.core.protocols import Model, Shape
from treadle.core.retrieval import Retriever
from treadle.core.threads import refuse_inside_a_loop
from treadle.engine.session import Session
from treadle.policy.rules import split_rules
from treadle.store.sessions import Sessions


class Agent:
    """A model, tools and rules. An argument that is left out comes from the settings files.

    `output` is a type or a JSON schema. The final answer is held to it, and is `Result.output`.
    `until` is a command. The agent is kept at work until it passes.
    An Agent holds no conversation, so one can serve many sessions at once.
    """

    _extras = Extras()

    def __init__(
        self,
        model: str | Model | None = None,
        *,
        tools: Sequence[Callable[..., Any]] = (),
        extensions: Sequence[Extension] = (),
        context: Callable[..., Any] | None = None,
        retriever: Retriever | None = None,
        memory: MemoryStore | None = None,
        cwd: str | Path = ".",
        system_prompt: str | None = None,
        append_system_prompt: str | None = None,
        builtin_tools: Sequence[str] | None = None,
        permission_mode: Mode | None = None,
        allowed_tools: Sequence[str] = (),
        disallowed_tools: Sequence[str] = (),
        add_dirs: Sequence[str | Path] = (),
        approve: Approve | None = None,
        ask: Ask | None = None,
        max_turns: int | None = None,
        max_total_tokens: int | None = None,
        max_seconds: float | None = None,
        max_budget_usd: float | None = None,
        fallback_model: str | None = None,
        effort: str | None = None,
        output: Any = None,
        until: str | None = None,
        settings: SettingsSource | None = None,
        mcp_config: Sequence[SettingsSource] | SettingsSource = (),
        strict_mcp_config: bool = False,
        trust: bool = False,
    ) -> None:
        root = existing_folder(cwd)
        permissions = _given(
            defaultMode=permission_mode,
            allow=split_rules(_several(allowed_tools)),
            deny=split_rules(_several(disallowed_tools)),
            additionalDirectories=[str(existing_folder(folder)) for folder in _several(add_dirs)],
        )
        arguments = _given(
            model=model if isinstance(model, str) else None,
            fallbackModel=fallback_model,
            permissions=permissions,
            maxTurns=max_turns,
            maxTotalTokens=max_total_tokens,
            maxSeconds=max_seconds,
            maxBudgetUsd=max_budget_usd,
        )
        if effort is not None:
            arguments["effort"] = checked_effort(effort)
        handed = Extension()
        handed.tools = _several(tools)
        extensions = _several(extensions)
        _check_arguments(extensions, context, memory, until)
        loaded = load(root, settings, arguments, trust=trust, extras=self._extras)
        given = given_servers([mcp_config] if isinstance(mcp_config, Mapping) else _several(mcp_config))
        self._approve, self._ask = approve, ask
        self._options = Options(
            root=root,
            loaded=loaded.with_servers(given, only=strict_mcp_config),
            model=None if isinstance(model, str) else model,
            extensions=[handed, *extensions],
            background=context,
            retriever=retriever,
            memory=memory,
            builtin_tools=None if builtin_tools is None else split_rules(_several(builtin_tools)),
            system_prompt=system_prompt,
            append_system_prompt=append_system_prompt,
            shape=None if output is None else _shape_of(output),
            until=(until or "").strip(),
        )

    def acting_for(self, identity: Identity) -> "Agent":
        """The same agent, whose sessions belong to this user and are held to their roles."""
        if not isinstance(identity, Identity):
            raise TreadleError("acting_for takes an Identity, such as Identity('alice', ['developer']).")
        return with_options(self, identity=identity)

    def session(
        self, resume: str | None = None, *, fork: bool = False, attended: bool = False, new_id: str = ""
    ) -> Session:
        """Start a conversation, or go on with one by its id, or with "latest" for this folder's newest.

        `fork` goes on in a copy. `attended` promises that you will answer each ApprovalRequested
        and QuestionAsked event with `Session.answer`. `new_id` is a UUID for a session that starts, or for the copy.
        """
        identity = self._options.identity
        sessions = Sessions(self._options.root, identity.user if identity else "")
        if resume is not None:
            found = sessions.find_to_resume(resume)
            opened = sessions.fork(found, sessions.unused(new_id)) if fork else sessions.resume(found)
        elif fork:
            raise TreadleError("There is nothing to fork: name a session to resume.")
        else:
            opened = sessions.start(sessions.unused(new_id))
        callbacks = Callbacks(self._approve, self._ask, attended=attended, relayed=self._options.relayed)
        try:
            session = wire(self._options, opened, callbacks)
        except BaseException:
            opened.log.close()
            raise
        callbacks.answer = session.answer
        return session

    async def run(self, prompt: str | Job, *, resume: str | None = None) -> Result:
        """Work on one prompt to the end. Raises RunError if the model or an extension fails."""
        async with self.session(resume) as session:
            return await session.run(prompt)

    async def stream(self, prompt: str | Job, *, resume: str | None = None) -> AsyncGenerator[Event, None]:
        """Work on one prompt, yielding events. The last is the Result."""
        async with self.session(resume) as session, aclosing(session.stream(prompt)) as events:
            async for event in events:
                yield event

    def run_sync(self, prompt: str | Job, *, resume: str | None = None) -> Result:
        """`run`, for code that is not async."""
        refuse_inside_a_loop("agent.run")
        return asyncio.run(self.run(prompt, resume=resume))


# For Treadle's own front ends. These are functions, since a method would be public and so kept for good.


def options_of(agent: Agent) -> Options:
    return agent._options


def loaded_of(agent: Agent) -> Loaded:
    """The agent's settings, with the rules, servers and warnings that were read with them."""
    return agent._options.loaded


def with_options(agent: Agent, **changes: Any) -> Agent:
    """A copy of the agent, with these fields of its `Options` changed."""
    changed = copy.copy(agent)
    changed._options = replace(agent._options, **changes)
    return changed


def _check_arguments(extensions: Sequence[object], context: object, memory: object, until: object) -> None:
    for extension in extensions:
        if not isinstance(extension, Extension):
            raise TreadleError(f"{extension!r} is not an instance of Extension.")
    if context is not None and not callable(context):
        raise TreadleError("context must be a function. For fixed text, use append_system_prompt.")
    if memory is not None and not isinstance(memory, MemoryStore):
        raise TreadleError(
            "memory must be a MemoryStore, with save, get, forget, latest and search. "
            'To turn memory off, pass settings={"memory": {"enabled": False}}.'
        )
    if until is not None and not (isinstance(until, str) and until.strip()):
        raise TreadleError("until must be a command, such as 'pytest -q'.")


def _shape_of(output: Any) -> Shape:
    from treadle.app.shapes import shape_of

    return shape_of(output)


def _several(values: Any) -> list[Any]:
    """A lone value counts as a list of one, and a string is not a list of letters."""
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def _given(**values: Any) -> Json:
    return {key: value for key, value in values.items() if value is not None}
