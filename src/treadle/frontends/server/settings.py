"""The setting `server`."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from treadle.app.settings import Loaded
from treadle.core.effects import Mode
from treadle.core.errors import TreadleError
from treadle.core.spelling import wrong_part

TOKEN_VARIABLE, SECRET_VARIABLE = "TREADLE_SERVER_TOKEN", "TREADLE_SERVER_JWT_SECRET"

_Count = Annotated[int, Meta(gt=0)]
_Text = Annotated[str, Meta(min_length=1)]
_Name = Annotated[str, Meta(pattern=r"^\w[\w.-]{0,63}$")]
_OnGitHub = Annotated[str, Meta(pattern=r"^[\w-]+/[\w.-]+$")]


class Section(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """A misspelt key is an error, since it may be the one that keeps strangers out."""


class JwtSettings(Section, frozen=True):
    issuer: _Text
    """The `iss` that a token must have."""
    audience: _Text
    """The `aud` that a token must have."""
    jwks: str = ""
    """The address or file of the keys. Without it, tokens are signed with a shared secret."""
    user_claim: _Text = "sub"
    """The claim that names the user."""
    roles_claim: _Text = "roles"
    """The claim that lists the roles."""


class Limits(Section, frozen=True):
    body_megabytes: _Count = 16
    """The size of a request's body."""
    requests_per_minute: _Count = 3_000
    """Of each user."""
    runs: _Count = 256
    """Runs at once, with those that wait."""
    runs_per_user: _Count = 32
    """The same for each user of a team."""
    streams_per_user: _Count = 512
    """Open streams of events."""
    sessions_per_user: _Count = 10_000
    """Sessions that are not archived."""
    tasks_per_user: _Count = 8
    """Tasks at work at once."""
    queued_tasks_per_user: _Count = 1_000
    """Tasks that wait for their turn."""
    clones_per_user: Annotated[int, Meta(ge=0)] = 20
    """Ended tasks that keep their clone."""
    shutdown_seconds: Annotated[float, Meta(ge=0, le=3_600)] = 8
    """How long runs get when the server stops. Docker kills after 10."""


class RepositorySettings(Section, frozen=True):
    url: str = ""
    """What is cloned and pushed to. By default the one on GitHub, or else the project of the same name."""
    github: _OnGitHub | None = None
    """`OWNER/NAME`, where pull requests are opened."""
    verify: str = ""
    """The check, in place of `verify.command`."""


class TemporalSettings(Section, frozen=True):
    address: _Text
    """Of the Temporal server."""
    remote: _Text
    """The git repository through which files travel."""
    queue: _Text = "treadle"
    """The task queue."""
    roles: tuple[_Text, ...] = ()
    """In a team, those whose tasks go to the workers."""


class ResultSettings(Section, frozen=True):
    url: _Text
    """Where the result of a task is posted."""
    secret_variable: _Text
    """The variable with the secret that signs it."""


class WebhookSettings(Section, frozen=True):
    senders: Annotated[dict[_Name, _Text], Meta(min_length=1)]
    """For each sender, the variable that holds its secret."""


class GitHubSettings(Section, frozen=True):
    secret_variable: _Text
    """The variable with the webhook's secret."""
    events: Annotated[tuple[_Text, ...], Meta(min_length=1)]
    """Each is `EVENT.ACTION`, such as `issues.labeled`."""
    senders: Annotated[tuple[_Text, ...], Meta(min_length=1)]
    """The logins that may set it off."""
    repository: _OnGitHub | None = None
    """`OWNER/NAME`. By default, the `github` of the trigger's repository."""
    label: str = ""
    """The issue or pull request must have it."""
    mention: str = ""
    """The comment must hold this word."""


class TriggerSettings(Section, frozen=True):
    schedule: str = ""
    """Five fields as for cron, a word such as `@daily`, or an interval such as `15m`."""
    time_zone: _Text = "UTC"
    """Of the schedule."""
    files: tuple[_Text, ...] = ()
    """Globs of files whose change sets it off."""
    quiet_seconds: Annotated[float, Meta(gt=0, le=3_600)] = 2
    """How long those must have been left alone."""
    webhook: WebhookSettings | None = None
    """A signed request sets it off."""
    github: GitHubSettings | None = None
    """An event on GitHub sets it off."""
    prompt: str = ""
    """The task."""
    workflow: str = ""
    """A workflow to run in the place of a prompt."""
    inputs: dict[str, Any] = field(default_factory=dict)
    """That workflow's inputs."""
    repository: str = ""
    """What it works on. By default, the first project."""
    clone: bool | None = None
    """Whether it works in a clone. By default it does, unless it is a workflow or is set off by files."""
    base: str = ""
    """The branch or commit to start from."""
    until: str = ""
    """A command that must pass."""
    mode: Mode | None = None
    """The permission mode."""
    model: str = ""
    """The model."""
    user: str = ""
    """In a team, whom it runs as."""
    roles: tuple[_Text, ...] = ()
    """That user's roles."""
    results: ResultSettings | None = None
    """A webhook for its results."""


class ServerSettings(Section, frozen=True):
    hosts: tuple[_Text, ...] = ()
    """The names that the server is reached by."""
    projects: dict[_Text, _Text] = field(default_factory=dict)
    """Folders, by name. By default, the one that it starts in."""
    models: tuple[_Text, ...] = ()
    """Those that a team's users may choose, beside the default."""
    jwt: JwtSettings | None = None
    """Serves a team, whose users have tokens."""
    limits: Limits = Limits()
    """Caps on requests, runs and tasks."""
    repositories: dict[_Name, RepositorySettings] = field(default_factory=dict)
    """What tasks can start from, by name. See tasks.md."""
    clones: _Text = "~/.cache/treadle/tasks"
    """Where the clones of tasks are. It must be outside `TREADLE_HOME`."""
    temporal: TemporalSettings | None = None
    """Sends tasks to workers. See workers.md."""
    results: ResultSettings | None = None
    """A webhook for the results of tasks."""
    triggers: dict[_Name, TriggerSettings] = field(default_factory=dict)
    """What starts tasks by itself, by name. See triggers.md."""

    @property
    def secret_variables(self) -> tuple[str, ...]:
        """Those of tasks and triggers."""
        triggers = self.triggers.values()
        signed = (self.results, *(one.results for one in triggers), *(one.github for one in triggers))
        uses_github = any(one.github for one in self.repositories.values())
        return (
            *(one.secret_variable for one in signed if one),
            *(name for one in triggers if one.webhook for name in one.webhook.senders.values()),
            *(("GH_TOKEN", "GITHUB_TOKEN") if uses_github else ()),
        )


def server_settings(loaded: Loaded) -> ServerSettings:
    try:
        return msgspec.convert(loaded.settings.server, ServerSettings)
    except msgspec.ValidationError as error:
        fault, _, place = str(error).removesuffix("`").partition(" - at `$")
        trail, advice = wrong_part(loaded.settings.server, ServerSettings, ("server",))
        lines = (where for layer in reversed(loaded.layers) if (where := layer.where(trail)) != layer.source)
        start = f"In {line}, " if (line := next(lines, "")) else "The setting "
        raise TreadleError(f"{start}`server{place}` is wrong: {fault}.{advice}") from None
