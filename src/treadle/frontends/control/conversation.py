"""The program's messages, a turn at a time."""

import asyncio
import os
import sys
from collections import deque
from contextlib import aclosing

from treadle.app.agent import loaded_of
from treadle.app.settings.credentials import catalogue_for
from treadle.core import events
from treadle.core.commands import Job
from treadle.core.effects import Mode
from treadle.core.errors import TreadleError, describe
from treadle.core.messages import Json, Reply, Text, Usage
from treadle.engine.running import Stream
from treadle.engine.session import Session
from treadle.frontends.control.asking import Asker
from treadle.frontends.control.channel import Channel
from treadle.frontends.control.launch import Launch
from treadle.frontends.control.messages import Messages, failure
from treadle.frontends.control.places import go_back_to, place_of, uuid_at
from treadle.frontends.control.prompts import Prompt, prompt_in
from treadle.frontends.headless.commands import carry_out, command_in
from treadle.frontends.headless.formats import assistant_message
from treadle.frontends.headless.progress import Reporter

CLEAR = "clear"


class Conversation:
    session: Session
    usual_model: str

    def __init__(self, launch: Launch, channel: Channel) -> None:
        self.has_failed = False  # in its latest turn
        self._launch = launch
        self._channel = channel
        self.backstage = launch.backstage
        self._reporter = Reporter(sys.stderr, detailed=False)
        self._queue: deque[Prompt] = deque()
        self._input_arrived = asyncio.Event()
        self._has_ended = self._is_interrupted = False
        self._command: asyncio.Task[str | Job | events.Result] | None = None
        self._one_at_a_time = asyncio.Lock()
        self._next_model = ""
        self._adopt(launch.agent.session(launch.resume, fork=launch.fork, attended=launch.can_ask))
        channel.on_hang_up = self.abandon

    async def open(self) -> None:
        """Raises TreadleError if the session is not what the program has asked for."""
        launch = self._launch
        self._check_mode(loaded_of(launch.agent).settings.permissions.mode)
        if launch.needs_sandbox and not await self.backstage.has_sandbox():
            raise TreadleError("No sandbox can start here, and sandbox.failIfUnavailable is set. Run `treadle doctor`.")
        if launch.resume_at is not None:
            await go_back_to(launch.resume_at, launch.drops_turn, self.session, self.backstage.standing_prompts)
        await self._wait_for_servers()
        self.usual_model = self.session.overview.model

    async def work(self) -> None:
        while self._queue or not self._has_ended:
            if not self._queue:
                self._input_arrived.clear()
                await self._input_arrived.wait()
                continue
            self._announce("running")
            while self._queue:
                await self._turn(self._queue.popleft())
            self._announce("idle")

    async def close(self) -> None:
        await self.session.close()

    def take(self, line: Json | TreadleError) -> None:
        self._queue.append(prompt_in(line))
        self._input_arrived.set()

    def end_input(self) -> None:
        self._has_ended = True
        self._input_arrived.set()

    def interrupt(self) -> list[str]:
        """Returns the uuids of the messages that still wait, and will have their turns."""
        self._is_interrupted = True
        self.session.interrupt()
        if self._command:
            self._command.cancel()
        return [prompt.uuid for prompt in self._queue if prompt.uuid]

    def abandon(self) -> None:
        self._queue.clear()
        self.interrupt()
        self.end_input()

    def set_mode(self, mode: Mode) -> None:
        self._check_mode(mode)
        self.session.set_mode(mode)

    async def set_model(self, name: str) -> None:
        """During a turn, the change starts with the next. The answer cannot wait, as a callback may be asking."""
        if self.is_busy:
            await catalogue_for(loaded_of(self._launch.agent)).open(name, may_download=True).close()
            self._next_model = name
            return
        async with self._one_at_a_time:
            await self.session.set_model(name)
            self._next_model = ""

    def prompt_number(self, uuid: str) -> int:
        if uuid in self._numbers:
            return self._numbers[uuid]
        prompt, reply = place_of(uuid, self.session, self.backstage.standing_prompts)
        if reply:
            raise TreadleError(f"{uuid} is a reply. Name a user's message.")
        return prompt

    @property
    def commands(self) -> list[Json]:
        if not self._launch.has_commands:
            return []
        usable = (one for one in self.session.commands.values() if command_in(f"/{one.name}", self.session))
        listed = [(one.name, one.summary, one.usage) for one in usable]
        listed.append((CLEAR, "Start a new conversation", ""))
        return [{"name": name, "description": summary, "argumentHint": usage} for name, summary, usage in listed]

    @property
    def is_busy(self) -> bool:
        return self._one_at_a_time.locked()

    @property
    def compacts(self) -> bool:
        return loaded_of(self._launch.agent).settings.compaction.enabled

    def _adopt(self, session: Session) -> None:
        launch = self._launch
        self.session = session
        self._numbers: dict[str, int] = {}  # of the prompts, by the uuids that the program gave them
        self._messages = Messages(
            session.id, partial=launch.partial, hook_events=launch.hook_events, subagent_text=launch.subagent_text
        )
        asker = Asker(self._channel, session, self.backstage, self.set_mode)
        session.watch(self._show)
        session.watch(asker.take)

    async def _wait_for_servers(self) -> None:
        """Before the first request, so that it lists their tools."""
        await asyncio.gather(*(server.settle() for server in self.backstage.servers.values() if server.is_listed))

    def _check_mode(self, mode: Mode) -> None:
        if mode == "bypassPermissions" and self._launch.objection_to_bypass:
            raise TreadleError(self._launch.objection_to_bypass)

    async def _turn(self, prompt: Prompt) -> None:
        self._is_interrupted = False
        async with self._one_at_a_time:
            number = len(self.session.rewind_points()) + 1
            self._messages.begin_turn(number)
            try:
                result = await self._result_of(prompt, number)
            except Exception as error:
                result = failure(describe(error), self.session.id)
        if prompt.uuid and prompt.uuid not in self._messages.answered:
            self._messages.answered.append(prompt.uuid)
        for fields in self._messages.objects(result):
            self._channel.send(fields)
            self.has_failed = bool(fields.get("is_error"))

    async def _result_of(self, prompt: Prompt, number: int) -> events.Result:
        if prompt.fault:
            raise TreadleError(prompt.fault)
        if name := self._next_model:
            self._next_model = ""
            await self.session.set_model(name)
        if isinstance(work := await self._work_in(prompt), events.Result):
            return work
        self._messages.introduction = self._introduction()
        stream = self.session.stream(work, pictures=prompt.pictures, mentions=prompt.mentions)
        if prompt.uuid:
            self._numbers[prompt.uuid] = number
        if self._is_interrupted:  # before the run had begun
            self.session.interrupt()
        return await self._follow(stream, prompt, number)

    async def _work_in(self, prompt: Prompt) -> str | Job | events.Result:
        """What to run for the prompt, or the result if it is a command that has done all of its work."""
        if not (self._launch.has_commands and prompt.typed.startswith("/")):
            return prompt.text
        if prompt.text.strip() == f"/{CLEAR}":
            return await self._clear()
        if not (found := command_in(prompt.text, self.session)):
            return prompt.text
        self._command = asyncio.create_task(carry_out(*found, self.session))
        await asyncio.wait([self._command])
        if self._command.cancelled():
            return events.Result("interrupted", "", self.session.id, Usage(), 0, 0, "Interrupted.")
        if isinstance(outcome := self._command.result(), events.Result) and outcome.text:
            message = assistant_message(Reply("<synthetic>", (Text(outcome.text),)))
            self._send({"type": "assistant", "message": message, "parent_tool_use_id": None})
        return outcome

    async def _follow(self, stream: Stream, prompt: Prompt, number: int) -> events.Result:
        """Messages that wait join the run once a reply's calls are over. Any others get turns of their own."""
        calls: set[str] = set()
        async with aclosing(stream):
            async for event in stream:
                if isinstance(event, events.RunStarted):
                    self._acknowledge(prompt, uuid_at(self.session.id, number))
                elif isinstance(event, events.Replied):
                    calls = {call.id for call in event.reply.calls}
                elif isinstance(event, events.ToolFinished) and event.call_id in calls:
                    calls.remove(event.call_id)
                    if not calls:
                        self._steer()
        assert isinstance(event, events.Result)
        return event

    def _steer(self) -> None:
        while self._queue and (prompt := self._queue[0]).may_steer and self.session.can_steer:
            try:
                self.session.steer(prompt.text, pictures=prompt.pictures, mentions=prompt.mentions)
            except TreadleError:  # which it will be told in its own turn
                return
            self._acknowledge(self._queue.popleft(), "")

    async def _clear(self) -> events.Result:
        before, launch = self.session.overview, self._launch
        turned_off = [name for name, server in self.backstage.servers.items() if server.state == "disabled"]
        fresh = launch.agent.session(attended=launch.can_ask)
        self._send({"type": "conversation_reset", "new_conversation_id": fresh.id})
        await self.session.close()
        self._adopt(fresh)
        fresh.set_mode(before.mode)
        for name in turned_off:
            await self.backstage.servers[name].disable()
        await self._wait_for_servers()
        await fresh.set_model(before.model)
        return events.Result("done", "", fresh.id, Usage(), 0, 0)

    def _acknowledge(self, prompt: Prompt, own_uuid: str) -> None:
        if prompt.uuid:
            self._messages.answered.append(prompt.uuid)
        if self._launch.replays:
            message = {"message": {"role": "user", "content": prompt.content}, "parent_tool_use_id": None}
            self._send({"type": "user", **message, "isReplay": True, "uuid": prompt.uuid or own_uuid})

    def _introduction(self) -> Json:
        plugins = [{"name": one.name, "path": one.root} for one in loaded_of(self._launch.agent).plugins]
        commands = [one["name"] for one in self.commands]
        return {"slash_commands": commands, "agents": list(self.backstage.experts), "plugins": plugins}

    def _announce(self, state: str) -> None:
        """The SDK keeps the input open for its callbacks until it hears `idle`."""
        is_shown = _is_on("CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS")
        is_read = _is_on("CLAUDE_CODE_SDK_READS_SESSION_STATE")
        if is_shown or is_read:
            self._send(
                {"type": "system", "subtype": "session_state_changed", "state": state, "sdk_host_only": not is_shown}
            )

    def _show(self, event: events.Event) -> None:
        if isinstance(event, events.Result):  # the run's own stream has it with the output
            return
        for fields in self._messages.objects(event):
            self._channel.send(fields)
        if not isinstance(event, events.ToolDecided | events.Relayed):  # the result lists what was denied
            self._reporter.show(event)

    def _send(self, fields: Json) -> None:
        self._channel.send(self._messages.stamped(fields))


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "yes", "on")
