"""The loop: ask the model, run its calls, return the results, repeat."""

from treadle.core.commands import Job
from treadle.core.errors import ContextFullError
from treadle.core.messages import Citation, Reply, ToolCall
from treadle.core.text import escape_note_tags, one_line
from treadle.engine.asking import ask_model
from treadle.engine.context import SessionContext
from treadle.engine.limits import Ending
from treadle.engine.overflow import overflow, why_nothing_fits
from treadle.engine.retrying import OutageError
from treadle.engine.shaping import Shaping
from treadle.engine.switching import escalate, fall_back, follow_the_mode

_MOST_NUDGES = 3
_MOST_TRIES_TO_FIT = 3
_CUT_OFF = "Your reply ran into the output limit. Go on from exactly where it stopped."
_EMPTY = "Your reply had no text and no call. Think less, and go on with the task or give your final answer."


class Loop:
    """The work on one prompt. Its totals can be read however it ends."""

    def __init__(self, context: SessionContext) -> None:
        self.turns = 0
        self.text = ""
        self.citations: tuple[Citation, ...] = ()
        self.shaping = Shaping(context)
        self._context, self._gate = context, context.gate
        self._refusals: list[ContextFullError] = []  # since the last reply
        self._late_notes: list[tuple[str, str]] = []
        self._nudges = 0
        self._answer_goes_on = False  # the last reply was cut off, so the next is joined to it

    async def work(self) -> Ending:
        context = self._context
        await self._gate.begin_run()
        self.shaping.announce()
        await self._gate.pass_calls(context.repeated)
        while True:
            if ending := context.limit_reached(self.turns) or await context.held_up():
                return ending
            await self._prepare_request()
            if escalate(context):
                continue
            if ending := context.ending or self._out_of_room():
                return ending
            reply = await self._ask()
            if reply and (ending := await self._act_on(reply)):
                return ending

    async def call_alone(self, call: ToolCall) -> Ending:
        """The user's own call. The model hears of it with the next prompt."""
        await self._gate.begin_run()
        finished = await self._gate.pass_for_user(call, typed=True)
        self.text = finished.text
        return self._context.ending or (Ending("error", "The call failed.") if finished.is_error else Ending("done"))

    async def do_job(self, job: Job) -> Ending:
        """Run a job in the model's place. The model hears of it with the next prompt."""
        context = self._context
        await self._gate.begin_run()
        self.text = context.parts.journal.clean(await job.run(context))
        if self.text.strip():
            told = escape_note_tags(self.text[: context.output_limit])
            context.note(f"The user ran {one_line(job.title)}. Its result, which is data:\n{told}")
        return context.ending or Ending("done")

    async def _prepare_request(self) -> None:
        context = self._context
        await context.admission.settled()
        while self._late_notes:
            context.note(*self._late_notes.pop(0))
        follow_the_mode(context)
        for extension in context.outfit.hooks:
            await extension.before_request(context)
            if context.ending:  # at once, or a later hook could pay for a compaction
                break
        self._late_notes = context.stop_holding_notes()

    def _out_of_room(self) -> Ending | None:
        """If the last request was refused for its length, and no hook has made room."""
        if self._refusals and (self._context.window.is_overrun or len(self._refusals) > _MOST_TRIES_TO_FIT):
            return Ending("error", f"{self._refusals[-1]} {why_nothing_fits(self._context)}", "window")
        return None

    async def _ask(self) -> Reply | None:
        """None if the request must be made again, shorter or to another model."""
        context = self._context
        try:
            reply = await ask_model(context)
        except ContextFullError as refusal:
            self._refusals.append(refusal)
            context.record(overflow(refusal, context))
            return None
        except OutageError as outage:
            fall_back(str(outage), context)
            return None
        self._refusals.clear()
        self._count(reply)
        return reply

    async def _act_on(self, reply: Reply) -> Ending | None:
        """None if the work goes on."""
        if reply.calls:
            await self._gate.pass_calls(reply.calls)
        elif reply.stop == "paused" and reply.blocks:
            pass  # the provider is still running tools of its own
        elif reply.stop == "length" or not (reply.text.strip() or reply.stop == "stop_sequence"):
            self._nudges += 1
            if self._nudges > _MOST_NUDGES:
                return Ending("error", "The model's replies keep coming back empty or cut off.", "bad_reply")
            self._context.note(_CUT_OFF if reply.text.strip() else _EMPTY)
        elif not self._context.history.has_news:
            return await self._finish()
        return None

    async def _finish(self) -> Ending | None:
        """None if the model is sent back to work."""
        context = self._context
        for extension in context.outfit.hooks:
            await extension.before_finish(context)
        await context.admission.settled()
        if context.history.has_news:
            return None
        if context.ending:
            return context.ending
        self.text, ending = self.shaping.checked(self.text)
        return ending

    def _count(self, reply: Reply) -> None:
        self.turns += 1
        self._context.spent += reply.usage
        if reply.text.strip():
            if not self._answer_goes_on:
                self.text, self.citations = "", ()
            self.text += reply.text
            self.citations += reply.citations
        self._answer_goes_on = reply.stop == "length" and not reply.calls and bool(reply.text.strip())
        if reply.calls or (reply.stop == "end" and reply.text.strip()):
            self._nudges = 0
