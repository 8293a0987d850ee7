"""What a session is built from: its Agent's `Options`, and the `Setup` that each feature is handed."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct, field

from treadle.app.settings import Loaded
from treadle.core.context import Context
from treadle.core.errors import TreadleError
from treadle.core.extension import Extension
from treadle.core.identity import Identity
from treadle.core.memory import MemoryStore
from treadle.core.protocols import Model, Shape
from treadle.core.retrieval import Retriever
from treadle.core.secrets import Redactor
from treadle.engine.journal import Journal
from treadle.features.skills.catalogue import Catalogue
from treadle.host.machine import Machine
from treadle.host.sandbox import Plan
from treadle.policy.decide import Policy, hides_file
from treadle.policy.rules import Rule

if TYPE_CHECKING:
    from treadle.core.buffers import Buffers
    from treadle.engine.authority import Authority


class Options(Struct, frozen=True, kw_only=True):
    """An Agent's arguments and settings, checked. Those from `identity` on are set by front ends."""

    root: Path
    loaded: Loaded
    model: Model | None  # an object in place of the name in the settings
    extensions: Sequence[Extension]
    background: Callable[..., Any] | None
    retriever: Retriever | None
    memory: MemoryStore | None
    builtin_tools: Sequence[str] | None
    system_prompt: str | None
    append_system_prompt: str | None
    shape: Shape | None
    until: str = ""
    identity: Identity | None = None
    project: str = ""  # the name that a server gives it, which roles can use
    hidden: Sequence[str] = ()  # folders to keep from the identity, apart from the project if it lies in one
    relayed: bool = False  # a front end answers each prompt through `Session.answer`, though no person attends
    buffers: "Buffers | None" = None
    stored_since: list[Rule] = field(default_factory=list)  # by "always allow", after the settings were read

    @property
    def has_builtin_tools(self) -> bool:
        """Without any, it is no coding agent."""
        return self.builtin_tools is None or bool(self.builtin_tools)


class Setup(Struct, frozen=True, kw_only=True):
    """The parts of one session that a feature may need."""

    root: Path
    project: Path  # the same, except for a subagent in a worktree
    session_id: str
    loaded: Loaded
    host: Machine
    policy: Policy
    redactor: Redactor
    attended: bool
    journal: Journal
    plan: Plan  # of the sandbox
    skills: Catalogue
    authority: "Authority | None" = None
    hidden: tuple[str, ...] = ()  # from its user

    def policy_now(self) -> Policy:
        """The policy, with the user's roles as they now are."""
        return self.authority.clearance.laid_on(self.policy) if self.authority else self.policy

    def hides(self, path: str) -> bool:
        return hides_file(self.policy_now(), path)


class Companion(Extension):
    """A feature that a front end hands to its Agent, and that has work to do before any prompt."""

    def join(self, setup: Setup, context: Context, builtins: Sequence[Extension]) -> None:
        """Runs when a session opens, with what a built-in feature would get."""


def existing_folder(name: str | Path) -> Path:
    path = Path(name).expanduser().resolve()
    if not path.is_dir():
        raise TreadleError(f"{path} is not a folder.")
    return path
