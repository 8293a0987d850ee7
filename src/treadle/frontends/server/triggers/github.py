"""GitHub's deliveries. It signs only the body, so nothing is decided by a header."""

import hashlib
import hmac
import re
from collections.abc import Mapping

import msgspec
from msgspec import Struct

from treadle.core.errors import TreadleError
from treadle.core.text import one_line
from treadle.frontends.server.refusals import RefusalError
from treadle.frontends.server.settings import GitHubSettings
from treadle.frontends.server.tasks.pulls import MARK
from treadle.frontends.server.triggers.trigger import Firing

_EVENTS = ("issues", "issue_comment", "pull_request", "pull_request_review_comment")
_SHORTEST_SECRET = 16
_LONGEST_TEXT = 12_000  # so that two fit in an event


class _User(Struct):
    login: str = ""
    type: str = ""


class _Label(Struct):
    name: str = ""


class _Repository(Struct):
    full_name: str = ""


class _Branch(Struct):
    ref: str = ""


class _Comment(Struct):
    body: str | None = None
    user: _User | None = None
    html_url: str = ""
    path: str | None = None
    line: int | None = None
    diff_hunk: str | None = None


class _Issue(Struct):
    """Or a pull request."""

    number: int
    title: str = ""
    body: str | None = None
    user: _User | None = None
    html_url: str = ""
    labels: list[_Label] = []
    pull_request: dict[str, object] | None = None  # in an issue that is one
    head: _Branch | None = None
    base: _Branch | None = None


class _Delivery(Struct):
    action: str = ""
    sender: _User | None = None
    repository: _Repository | None = None
    issue: _Issue | None = None
    pull_request: _Issue | None = None
    comment: _Comment | None = None
    label: _Label | None = None
    review: object = None
    thread: object = None

    @property
    def event(self) -> str:
        if self.issue:
            return "issue_comment" if self.comment else "issues"
        if self.pull_request and not (self.review or self.thread):
            return "pull_request_review_comment" if self.comment else "pull_request"
        return ""


class GitHubHook:
    def __init__(self, settings: GitHubSettings, repository: str | None, env: Mapping[str, str]) -> None:
        self._settings = settings
        self._secret = env.get(settings.secret_variable, "").strip().encode()
        self._repository = settings.repository or repository or ""
        self.when = ", ".join(settings.events)
        if len(self._secret) < _SHORTEST_SECRET:
            variable = settings.secret_variable
            raise TreadleError(f"{variable} must hold the webhook's secret, of {_SHORTEST_SECRET} characters or more.")
        if not self._repository:
            raise TreadleError("`github.repository` must name the repository whose events count, such as acme/shop.")
        if repository and self._repository.lower() != repository.lower():
            raise TreadleError(f"Its events are those of {self._repository}, but it works on {repository}.")
        for event in settings.events:
            if not re.fullmatch(rf"({'|'.join(_EVENTS)})\.[a-z_]+", event):
                raise TreadleError(
                    f"Write {event!r} as EVENT.ACTION, like issues.opened. Events: {', '.join(_EVENTS)}."
                )

    def read(self, headers: Mapping[str, str], body: bytes) -> Firing | str:
        """Or why it is ignored."""
        if not (given := headers.get("x-hub-signature-256", "")):
            raise RefusalError("no_token", "X-Hub-Signature-256 is missing. Give the webhook a secret on GitHub.")
        if not hmac.compare_digest(
            given.encode("latin-1"), b"sha256=" + hmac.digest(self._secret, body, "sha256").hex().encode()
        ):
            raise RefusalError("bad_token", "The signature does not fit this trigger's secret.")
        try:
            delivery = msgspec.json.decode(body, type=_Delivery)
        except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
            advice = "On GitHub, set the content type to application/json."
            raise TreadleError(f"The body is no event: {one_line(str(error))}. {advice}") from None
        if not (subject := delivery.issue or delivery.pull_request):
            return "It is a ping, or some other event that is not about an issue or a pull request."
        if reason := self._why_not(delivery, subject):
            return reason
        is_a_pull = bool(delivery.pull_request or subject.pull_request is not None)
        base = f"refs/pull/{subject.number}/head" if is_a_pull else ""
        key = hashlib.sha256(body).hexdigest()  # X-GitHub-Delivery could be changed by whoever replays the body
        return Firing(key, _summary(delivery, subject), f"#{subject.number}", base, subject.number)

    def _why_not(self, delivery: _Delivery, subject: _Issue) -> str:
        settings, sender = self._settings, delivery.sender or _User()
        is_labelling = delivery.action == "labeled"
        text = delivery.comment.body or "" if delivery.comment else f"{subject.title}\n{subject.body or ''}"
        labels = [delivery.label or _Label()] if is_labelling else subject.labels
        is_its_branch = not delivery.comment and subject.head and subject.head.ref.startswith("treadle/")
        mention = rf"(?i)(?<![A-Za-z0-9_@/-]){re.escape(settings.mention)}(?![A-Za-z0-9_-])"
        unquoted = re.sub(r"(?m)^[ \t]*>.*", "", text)
        reasons = {
            "It is another repository's.": (delivery.repository or _Repository()).full_name.lower()
            != self._repository.lower(),
            "Its event or action is not listed.": f"{delivery.event}.{delivery.action}" not in settings.events,
            "It is a bot's.": sender.type == "Bot",
            "It is Treadle's own.": not is_labelling and (MARK in text or is_its_branch),
            "Its sender is not listed.": sender.login.lower() not in map(str.lower, settings.senders),
            "It lacks the label.": settings.label
            and settings.label.lower() not in (one.name.lower() for one in labels),
            "It lacks the mention.": settings.mention and not re.search(mention, unquoted),
        }
        return next((reason for reason, holds in reasons.items() if holds), "")


def _summary(delivery: _Delivery, subject: _Issue) -> dict[str, object]:
    """Each key is always there, for a workflow's templates. The comment is first, as it is what asks."""
    comment = delivery.comment or _Comment()
    return {
        "event": f"{delivery.event}.{delivery.action}",
        "repository": delivery.repository and delivery.repository.full_name,
        "sender": delivery.sender and delivery.sender.login,
        "number": subject.number,
        "url": comment.html_url or subject.html_url,
        "comment": (comment.body or "")[:_LONGEST_TEXT],
        "path": comment.path,
        "line": comment.line,
        "diff_hunk": (comment.diff_hunk or "")[-2_000:],
        "title": subject.title,
        "author": subject.user and subject.user.login,
        "labels": [one.name for one in subject.labels],
        "base_branch": subject.base and subject.base.ref,
        "body": (subject.body or "")[:_LONGEST_TEXT],
    }
