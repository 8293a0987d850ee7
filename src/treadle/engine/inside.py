"""What Treadle's own front ends ask of a session, beyond its public methods. None of it is promised."""

from collections.abc import Sequence

from msgspec.structs import replace

from treadle.core.commands import Command
from treadle.core.effects import UseDatabase
from treadle.core.extension import Guide, command_named
from treadle.engine.running import Onward, Stream
from treadle.engine.session import Session
from treadle.engine.views import NetChange, text_of_version
from treadle.policy.decide import hides_tool
from treadle.policy.rules import Rule


class Inside:
    """A view of a session. It holds no state, so make one where it is needed."""

    def __init__(self, session: Session) -> None:
        self._session, self._context = session, session._context

    @property
    def can_redo(self) -> bool:
        return self._context.parts.journal.timeline.latest_rewind() is not None

    @property
    def rules(self) -> Sequence[Rule]:
        return self._context.policy.rules

    def command_named(self, name: str) -> Command | None:
        return command_named(name, self._context.parts.extensions)

    async def mentionable(self) -> list[str]:
        """What a prompt can name after an @."""
        return [name for guide in self._guides() for name in await guide.mentionable(self._context)]

    async def with_dependents(self, change: NetChange) -> NetChange:
        paths = [path for guide in self._guides() for path in await guide.dependents(change.path, self._context)]
        return replace(change, dependents=tuple(paths))

    def may_read(self, path: str) -> bool:
        """Whether no rule keeps this file from the model."""
        if hides_tool(self._context.policy, "Read"):
            return False
        return self._context.may_read(path) and self._context.may_read(self._context.host.resolve(path))

    def may_call(self, tool: str) -> bool:
        """Whether it has the tool, and no role denies every call of it."""
        return tool in self._context.outfit.tools and not hides_tool(self._context.policy, tool)

    def may_use(self, use: UseDatabase) -> bool:
        """As far as the user's roles go."""
        return not (clearance := self._context.policy.clearance) or clearance.may_use(use)

    def redacted(self, text: str) -> str:
        return self._context.redact(text)

    def text_of(self, version: str) -> str | None:
        """The text of one side of a FileChange, if it was saved. It blocks."""
        return text_of_version(version, self._context.parts.checkpoints)

    def stream_onward(self, *, exact: bool) -> Stream:
        """For a fork at a step, whose conversation waits for the model and not for a prompt."""
        self._session._check_idle()
        return self._session._start(Onward(exact))

    def _guides(self) -> list[Guide]:
        return [one for one in self._context.parts.extensions if isinstance(one, Guide)]
