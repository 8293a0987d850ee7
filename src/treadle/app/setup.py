"""What the features that keep state, or reach the network, are built from."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from treadle.app.settings import Loaded
from treadle.core.context import Context
from treadle.core.errors import TreadleError
from treadle.core.extension import Extension
from treadle.core.secrets import Redactor
from treadle.engine.journal import Journal
from treadle.features.skills.catalogue import Catalogue
from treadle.host.machine import Machine
from treadle.host.sandbox import Plan
from treadle.policy.decide import Policy, hides_file

if TYPE_CHECKING:
    from treadle.engine.authority import Authority


class Setup(Struct, frozen=True, kw_only=True):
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
        """With the user's roles as they now are."""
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
