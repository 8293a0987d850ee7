"""All that happens in a session. Every event is logged before it is published, except the live ones."""

from enum import Enum
from typing import Any, Literal

from msgspec import Struct

from treadle.core.display import Display
from treadle.core.effects import Effect, Mode, Risk
from treadle.core.errors import Fault, Part
from treadle.core.messages import Attachment, Citation, Json, Reply, Tagged, ToolCall, ToolSpec, Usage

Status = Literal[
    "done",
    "max_turns",
    "max_total_tokens",
    "max_seconds",
    "max_budget_usd",
    "max_structured_output_retries",
    "stuck",
    "blocked",
    "check_failed",
    "interrupted",
    "error",
]
SwitchCause = Literal["outage", "planning", "planned", "stuck", "chosen"]


class SessionStarted(Tagged, frozen=True):
    session_id: str
    cwd: str
    treadle_version: str
    forked_from: str = ""
    user: str = ""  # to whom it belongs


class Identified(Tagged, frozen=True):
    """The work from here on is for this user. With none, the machine's owner has gone on with a user's session."""

    user: str
    roles: tuple[str, ...] = ()


class IdentityExpired(Tagged, frozen=True):
    """The run waits for `Session.renew`. `Identified` follows when it goes on."""

    user: str


class Forked(Tagged, frozen=True):
    """What came before is another session's, up to its request number `step`. The next run goes on with no prompt."""

    session_id: str
    step: int
    original: str = ""  # the project's folder, if the work goes on in a `copy` of it
    copy: str = ""

    @property
    def title(self) -> str:
        return f"Fork of {self.session_id} at step {self.step}"


class Briefed(Tagged, frozen=True):
    """The system prompt and tool list, fixed for the session. Each style of model has its own."""

    style: str
    system: str
    tools: tuple[ToolSpec, ...]
    parts: tuple[tuple[str, int], ...] = ()  # of the system prompt: the source of each, and its estimated tokens


class RunStarted(Tagged, frozen=True):
    model: str
    cwd: str
    mode: Mode
    tools: tuple[str, ...]
    request: Json = {}  # noqa: RUF012 - the options that were asked for, such as the effort
    servers: dict[str, str] = {}  # noqa: RUF012 - the state of each that supplies tools
    banned: tuple[str, ...] = ()  # tools that are not offered, as a rule or a role forbids them
    taken_up: bool = False  # it has no prompt, and goes on with a run that was suspended or killed


class UserSaid(Tagged, frozen=True):
    """A prompt, or a message that steers a run."""

    text: str
    pictures: tuple[Attachment, ...] = ()
    mentions: tuple[str, ...] = ()  # of files or the like, to attach


class JobStarted(Tagged, frozen=True):
    """The run is a program's, such as a workflow, and has no prompt."""

    title: str


class AgentStarted(Tagged, frozen=True):
    """A descendant has been given a task, or a follow-up. What it does is in the log of its own `session_id`."""

    agent_id: str
    label: str
    expert: str
    parent_id: str = ""  # empty for the main agent
    call_id: str = ""  # the parent's, if a call started it
    session_id: str = ""
    model: str = ""
    read_only: bool = False
    isolated: bool = False

    @property
    def name(self) -> str:
        return f"{self.label} ({self.agent_id})"


class AgentEnded(Tagged, frozen=True):
    agent_id: str
    status: Status
    reason: str = ""
    usage: Usage = Usage()  # its own, without its children's. `Spent` events have counted it already.
    calls: int = 0
    duration_ms: int = 0
    foreign: bool = False  # whether it has read somebody else's text
    merged: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()
    unmerged: str = ""


class Noted(Tagged, frozen=True):
    """Treadle tells the model something. A note replaces the last one on the same `topic`.

    An empty one is not sent, and lets the last be compacted like any other.
    """

    text: str
    topic: str = ""


class RequestSent(Tagged, frozen=True):
    """All that came before went to the model, with the briefing of this `style`."""

    model: str
    style: str = ""
    request: Json | None = None  # the options, if the model at work is not the one that started the run


class Retrying(Tagged, frozen=True):
    """A request failed and will be sent again. Discard the deltas seen since it was sent."""

    reason: str
    attempt: int
    wait_seconds: float
    model: str


class Replied(Tagged, frozen=True):
    reply: Reply
    duration_ms: int


class Overflowed(Tagged, frozen=True):
    """The provider refused a request of `tokens` for its length. So the window is `window`, and not `believed`."""

    model: str
    tokens: int
    window: int
    believed: int
    is_guess: bool = False


class Consulted(Tagged, frozen=True):
    """A request apart from the conversation, as for a summary. All that it shows the model is in the file `blob`."""

    model: str
    blob: str


class Spent(Tagged, frozen=True):
    """What has been paid for besides the replies of the conversation: a summary, a search, a reply that broke off."""

    usage: Usage
    model: str = ""  # empty for a service that is no model
    purpose: str = ""
    agent: str = ""  # the descendant that spent it


class ModelSwitched(Tagged, frozen=True):
    """Another model goes on with the run. The next run starts with the session's own again."""

    model: str
    previous: str
    cause: SwitchCause
    detail: str = ""

    @property
    def report(self) -> str:
        match self.cause:
            case "outage":
                return f"{self.previous} is failing, so {self.model} takes over for this run. {self.detail}"
            case "planning":
                return f"{self.model} does the planning."
            case "planned":
                return f"Plan mode is over, so {self.model} does the work."
            case "stuck":
                return f"{self.previous} is stuck, so {self.model} takes over for this run."
            case "chosen":
                return f"{self.model} takes over for this run, as {self.detail} asks."


class Stripped(Tagged, frozen=True):
    """The provider refused a part of the request. Later requests go without it, and the log keeps it."""

    part: Part
    model: str
    name: str = ""  # of the tool

    @property
    def report(self) -> str:
        match self.part:
            case "reasoning":
                return f"{self.model} refused its earlier reasoning, so that is left out."
            case "attachments":
                return f"{self.model} refused an attachment, so those sent so far are left out."
            case "tool":
                return f"{self.model} refused the schema of {self.name}, so that tool is left out of its list."
            case "format":
                return f"{self.model} refused the output's schema. It is told of it in words, and still checked."


class Described(Tagged, frozen=True):
    """What `model` sees or hears in an attachment, for models that cannot take it."""

    blob: str
    model: str
    text: str


class Withdrawn(Tagged, frozen=True):
    """The oldest attachments give way to words, since a request has no room for all. The log keeps them."""

    count: int


class Titled(Tagged, frozen=True):
    title: str


class Compacted(Tagged, frozen=True):
    """The first `dropped` messages give way to a `note` and the user's `request`. See `window.after_compaction`."""

    strategy: str
    tokens_before: int
    tokens_after: int
    by_user: bool = False
    dropped: int = 0
    note: str = ""
    request: str = ""  # the latest, if it is among what is dropped
    pictures: tuple[Attachment, ...] = ()  # of that request
    summary: str = ""  # the part of the note that a model wrote
    shortened: dict[str, str] = {}  # noqa: RUF012 - new texts, by a call's id, a file's blob or `window.key_of`

    @property
    def report(self) -> str:
        return f"Compacted the conversation from {self.tokens_before:,} to about {self.tokens_after:,} tokens."


class Always(Enum):
    """An answer that approves a call, and keeps the request's `rules` so that the like of it asks no more."""

    SESSION = "session"
    PROJECT = "project"
    EVERYWHERE = "everywhere"


class ApprovalRequested(Tagged, frozen=True):
    """A call waits for `Session.answer(id, True)`, or for an `Always`. Any other answer refuses it."""

    id: str
    call: ToolCall
    reason: str
    effects: tuple[Effect, ...]
    preview: Display | None = None
    risk: Risk = "medium"
    rules: tuple[str, ...] = ()  # what `Always` would store; with none, it must not be offered
    purpose: str = ""  # why the model says that it makes the call
    sandboxed: bool = False
    agent: str = ""  # the descendant that asks


class RuleAdded(Tagged, frozen=True):
    rule: str
    scope: Always


class QuestionAsked(Tagged, frozen=True):
    """The model waits for `Session.answer(id, text)`. The text need not be one of the options."""

    id: str
    question: str
    options: tuple[str, ...] = ()
    multiple: bool = False
    about: str = ""  # Markdown to read first, such as a plan
    draft: str = ""  # text to edit, which then is the answer
    own: bool = False  # the words are Treadle's, and may be translated
    aside: bool = False  # a command asks, and no run waits for it
    agent: str = ""  # the descendant that asks


class ToolDecided(Tagged, frozen=True):
    """The gate's verdict on a call, as it stood after any hooks. An allowed call starts now."""

    call: ToolCall
    allowed: bool
    decided_by: str  # validation, hook, rule, mode, role, taint or user
    reason: str
    effects: tuple[Effect, ...] = ()
    subject: str = ""  # what the call is about, in a few words
    risk: Risk = "low"
    sandboxed: bool = False
    purpose: str = ""  # why the model says that it makes the call


class HostDecided(Tagged, frozen=True):
    """The verdict on a host that a running call would reach. From the sandbox, `call_id` is the latest command's."""

    call_id: str
    host: str
    port: int
    allowed: bool
    decided_by: str
    reason: str
    foreign: bool = False  # whether what comes back counts as outside text


class Triggered(Tagged, frozen=True):
    """The work was set off by an event such as a webhook's, whose text counts as somebody else's."""


class HookRan(Tagged, frozen=True):
    """One of the user's hooks has ended. What came of it is in the events that follow."""

    event: str
    hook: str
    source: str
    outcome: Literal["passed", "blocked", "failed"]
    duration_ms: int
    call_id: str = ""


class ToolFinished(Tagged, frozen=True):
    call_id: str
    tool: str
    text: str
    is_error: bool = False
    duration_ms: int = 0
    display: Display | None = None
    state: Json | None = None
    foreign: bool = False
    attachments: tuple[Attachment, ...] = ()
    fault: Fault = ""


UNSAVED = "unsaved"
CACHE = f"{UNSAVED}:cache"
DEPENDENCIES = f"{UNSAVED}:dependencies"


class FileChange(Struct, frozen=True, omit_defaults=True):
    """A version is empty for no file, or `file:MODE:HASH`, `link:HASH`, `folder:MODE` or `unsaved:WHAT`."""

    path: str
    before: str
    after: str
    raw: bytes = b""  # the path, if it is not UTF-8

    @classmethod
    def of(cls, name: bytes, before: str, after: str) -> "FileChange":
        path = name.decode(errors="backslashreplace")
        return cls(path, before, after, b"" if path.encode() == name else name)

    @property
    def name(self) -> bytes:
        return self.raw or self.path.encode()

    @property
    def is_of_folder(self) -> bool:
        return all(version.startswith("folder") or not version for version in (self.before, self.after))

    @property
    def is_of_cache(self) -> bool:
        return {self.before, self.after} <= {CACHE, ""}

    @property
    def loses_something(self) -> bool:
        return self.before.startswith(UNSAVED) and self.before != CACHE


class FilesChanged(Tagged, frozen=True):
    """What a call did to the files. If it is `unsure`, some of this may have been the user's doing."""

    call_id: str
    changes: tuple[FileChange, ...]
    unsure: bool = False


class Rewound(Tagged, frozen=True):
    """The session went back to just before prompt number `to`, or with `is_redo`, took such a rewind back."""

    to: int
    files: bool
    conversation: bool
    is_redo: bool = False
    changes: tuple[FileChange, ...] = ()
    conflicts: tuple[str, ...] = ()  # changed by somebody else, and left for the user to decide
    kept: tuple[str, ...] = ()  # changed by somebody else, and the user chose to keep that; or banned
    lost: tuple[str, ...] = ()  # no checkpoint holds them
    failed: tuple[str, ...] = ()  # could not be written: each a path, and why
    only: str = ""  # the one file that the user has turned down

    @property
    def is_finished(self) -> bool:
        """If not, the conversation is left as it was, and the next rewind tries the same again."""
        return not self.conflicts and not self.failed

    @property
    def paths(self) -> list[str]:
        """The files that were put back."""
        return [change.path for change in self.changes if not change.is_of_folder and not change.is_of_cache]


class RewindPlanned(Tagged, frozen=True):
    """Logged before any file is put back, so that a rewind that is killed halfway can be taken back too."""

    plan: Rewound


class Accepted(Tagged, frozen=True):
    """The user has seen this file's changes so far, and wants them. To revert it now keeps them."""

    path: str


class WeakerTest(Struct, frozen=True, omit_defaults=True):
    """A test that asks less than it did before the task."""

    path: str
    name: str
    how: Literal["deleted", "skipped", "weakened"]
    detail: str = ""


class Checked(Tagged, frozen=True):
    """The agent wanted to finish, and its work was checked. With the verdict "not_run", `reason` says why not.

    "old_failures" means that all that fails did so before the task. `baseline` is the run on the files as they were.
    """

    verdict: Literal["passed", "old_failures", "failed", "not_run"]
    command: str = ""
    source: Literal["", "settings", "detected", "until"] = ""
    exit_code: int | None = None
    new_failures: tuple[str, ...] = ()
    old_failures: tuple[str, ...] = ()
    flaky: tuple[str, ...] = ()  # failed, and then passed with no change between
    baseline: Literal["not_needed", "ran", "unusable"] = "not_needed"
    weaker_tests: tuple[WeakerTest, ...] = ()
    reason: str = ""
    duration_ms: int = 0
    call_id: str = ""  # of the call that ran it, whose result holds the output


class ModeChanged(Tagged, frozen=True):
    mode: Mode


class Warned(Tagged, frozen=True):
    """Something for the user to know. The model does not see it."""

    text: str
    routine: bool = False  # a part of the work, which is shown only where the steps are


class Result(Tagged, frozen=True):
    """How a run ended, and its last event. `reason` explains any status but "done"."""

    status: Status
    text: str
    session_id: str
    usage: Usage
    turns: int
    duration_ms: int
    reason: str = ""
    citations: tuple[Citation, ...] = ()
    output: Any = None  # the checked value, if one was asked for. The log holds it only as `text`.
    checks: tuple[Checked, ...] = ()  # the last word of each check
    fault: Fault = ""  # with the status "error"
    suspended: bool = False  # with the status "interrupted": the work is to be taken up again


class TextDelta(Tagged, frozen=True):
    """Live only: the next piece of the answer."""

    text: str


class ThinkingDelta(Tagged, frozen=True):
    """Live only: the next piece of the model's reasoning."""

    text: str


class CallDelta(Tagged, frozen=True):
    """Live only: the next piece of a call's arguments."""

    tool: str
    text: str


class Billed(Tagged, frozen=True):
    """From a model to the engine only: what a reply has cost that will not be returned."""

    usage: Usage


class Progress(Tagged, frozen=True):
    """Live only: slow work, such as a download. A `total` of 0 is unknown."""

    label: str
    done: int = 0
    total: int = 0


class ToolProgress(Tagged, frozen=True):
    """Live only: the latest output of a call that is still running. It replaces the one before."""

    call_id: str
    text: str


class Relayed(Tagged, frozen=True):
    """Live only: an event of a descendant. Its questions and approvals also come unwrapped: answer those."""

    agent_id: str
    event: "Event"


LoggedEvent = (
    SessionStarted
    | Identified
    | IdentityExpired
    | Forked
    | Briefed
    | RunStarted
    | UserSaid
    | JobStarted
    | AgentStarted
    | AgentEnded
    | Noted
    | RequestSent
    | Retrying
    | Replied
    | Overflowed
    | Consulted
    | Spent
    | ModelSwitched
    | Stripped
    | Described
    | Withdrawn
    | Titled
    | Compacted
    | ApprovalRequested
    | QuestionAsked
    | RuleAdded
    | ToolDecided
    | HostDecided
    | Triggered
    | HookRan
    | FilesChanged
    | ToolFinished
    | RewindPlanned
    | Rewound
    | Accepted
    | Checked
    | ModeChanged
    | Warned
    | Result
)
LiveEvent = TextDelta | ThinkingDelta | CallDelta | Billed | Progress | ToolProgress | Relayed
Event = LoggedEvent | LiveEvent


def brings_foreign_text(event: LoggedEvent) -> bool:
    """Whether the model has now seen somebody else's text, such as a web page, which may be steering it."""
    match event:
        case Replied(reply):
            return bool(reply.server_tools)
        case ToolFinished() | AgentEnded() | HostDecided(allowed=True):
            return event.foreign
    return isinstance(event, Triggered)


def is_users_own(event: LoggedEvent) -> bool:
    """False for a prompt that quotes outside text, as a trigger's does."""
    return isinstance(event, UserSaid) and "<outside-data" not in event.text
