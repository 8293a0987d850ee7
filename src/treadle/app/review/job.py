"""One review, from the request to the report."""

import argparse
import os
import re
import shlex
import tempfile
from contextlib import AsyncExitStack
from functools import partial
from typing import NoReturn

from treadle.app.features.review import ReviewCommand
from treadle.app.language import tr
from treadle.app.review.gathering import Gathering
from treadle.app.review.pulls import PullRequest, address_of, names_a_pull
from treadle.app.review.targets import local_target
from treadle.app.safety.confinement import check_repository
from treadle.app.settings.credentials import given_variables
from treadle.app.setup import Setup
from treadle.core import threads
from treadle.core.commands import Job
from treadle.core.context import Context
from treadle.core.effects import Connect
from treadle.core.errors import TreadleError
from treadle.core.events import HostDecided, UserSaid
from treadle.core.text import count, one_line
from treadle.engine.context import SessionContext
from treadle.engine.screening import marked, orders_in, revealed
from treadle.features.review.comments import Comments
from treadle.features.review.panel import Brief, Panel
from treadle.features.review.report import Report, Target
from treadle.features.review.request import Request, add_request_flags
from treadle.features.review.showing import Markdown
from treadle.features.review.tools import tools_on
from treadle.host.git import GitError
from treadle.host.github import GitHub
from treadle.host.revisions import Repository, Stored
from treadle.policy.findings import Finding, Kind


class Review:
    """`report` is there from when the reviewers start, and holds what they had found however the run ends."""

    _setup: Setup

    def __init__(self, request: Request, title: str) -> None:
        self._request = request
        self.job = Job(title, self._run)
        self.report: Report | None = None
        self.was_not_posted = False

    async def _run(self, context: Context) -> str:
        assert isinstance(context, SessionContext)
        feature = next(one for one in context.parts.extensions if isinstance(one, ReviewCommand))
        self._setup = feature.setup
        async with AsyncExitStack() as closing:
            scratch = closing.enter_context(
                tempfile.TemporaryDirectory(prefix="treadle-review-", ignore_cleanup_errors=True)
            )
            if context.identity:
                await threads.call(check_repository, context.host.root)
            repository: Repository = await threads.call(_repository, context)
            if pull := self._pull(repository, closing):
                target = await pull.fetch(repository, scratch)
            else:
                target = await threads.call(local_target, self._request, repository)
            if target.kind == "commit" and repository.is_branch(name := target.name):
                context.warn(f"This reviews only the last commit of {name}. For all since then, use --base {name}.")
            gathered: Gathering = await threads.call(self._gather, target, repository, scratch, context)
            report = Report(target, [diff.path for diff in gathered.diffs], left_out=gathered.left_out)
            brief = await threads.call(self._brief, target, pull, repository, context)
            panel = Panel(gathered.diffs, brief, report, context)
            if len(panel.parts) > 1:
                context.warn(f"The diff is split into {len(panel.parts):,} parts, with three reviewers for each.")
            if target.kind != "working_tree":
                feature.tools = tools_on(Stored(repository, target.head), foreign=bool(pull))
                closing.callback(setattr, feature, "tools", ())
            self.report = report
            await panel.run()
            if pull and self._request.comment:
                await self._comment(pull, report, context)
        return Markdown(tr).report(report)

    def _pull(self, repository: Repository, closing: AsyncExitStack) -> PullRequest | None:
        request, setup = self._request, self._setup
        if not names_a_pull(request.target, repository):
            if request.comment:
                raise TreadleError("--comment needs a pull request's number or URL.")
            return None
        if setup.authority:
            raise TreadleError(
                "A session that works for a user cannot review a pull request, as that takes the operator's access to "
                "GitHub. Review a commit, a range or the working tree."
            )
        github = GitHub(env := given_variables(setup.loaded))
        closing.push_async_callback(github.close)
        setup.redactor.insist(filter(None, [github.token]))
        if request.comment and not github.token:
            raise TreadleError("--comment needs a token. Set GITHUB_TOKEN or GH_TOKEN.")
        address = address_of(request.target, repository, github, env)
        connection = Finding(Kind.NETWORK, effect=Connect(github.host, github.port))
        bans = (rule for rule in setup.policy.rules if rule.action == "deny" and rule.pattern)
        if any(rule.catches("WebFetch", connection) for rule in bans):
            raise TreadleError(f"A deny rule covers {github.host}, so the pull request cannot be fetched.")
        reason = "The user asked for a review of a pull request."  # from here on, the session has read outside text
        setup.journal.record(HostDecided("", github.host, github.port, True, "user", reason, foreign=True))
        return PullRequest(address, github)

    def _gather(self, target: Target, repository: Repository, scratch: str, context: Context) -> Gathering:
        gathering = Gathering(repository, target.base, self._request.exclude, scratch, context)
        if target.head:
            gathering.add(repository.between(target.base, target.head))
        elif target.kind == "staged":
            gathering.add(repository.staged(target.base))
        else:
            gathering.add(repository.working(target.base, scratch))
            seen = {*(diff.path for diff in gathering.diffs), *(one.file for one in gathering.left_out)}
            missed = {one.path for one in repository.staged(repository.commit("HEAD"))} - seen
            unseen = [one for one in repository.staged(target.base) if one.path in missed] if missed else []
            gathering.add(unseen, "as it is staged; the file on disk lacks this change")
        return gathering

    def _brief(self, target: Target, pull: PullRequest | None, repository: Repository, context: Context) -> Brief:
        if pull:
            description = revealed(pull.description)
        else:
            description = repository.messages(target.base, target.head) if target.head else ""
        return Brief(
            description=context.redact(description),
            focus=self._request.focus,
            language=_language(self._setup.loaded.settings.language, self._request.focus, context),
            top=str(repository.top),
            as_data=partial(_as_data, is_foreign=bool(pull)),
        )

    async def _comment(self, pull: PullRequest, report: Report, context: Context) -> None:
        """A failure here must not cost the user the findings."""
        self.was_not_posted = True
        try:
            new = await pull.comment(report, Comments(tr))
        except TreadleError as error:
            context.warn(f"The comments were not all posted. {error}")
        else:
            self.was_not_posted = False
            context.warn(f"Posted the summary and {count(new, 'comment')}.")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise TreadleError(
            f"Cannot read the arguments: {message}. "
            "Use /review [TARGET | --staged | --base BRANCH] [--exclude GLOB] [--comment] [--focus TEXT]."
        )


def request_in(arguments: str) -> Request:
    """What was typed after /review. The focus is the rest of the line, and needs no quotes."""
    parser = _Parser(add_help=False, allow_abbrev=False)
    add_request_flags(parser)
    flags, *focus = re.split(r"(?:^|\s)--focus[\s=]", arguments, maxsplit=1)
    try:
        return parser.parse_args([*shlex.split(flags), f"--focus={''.join(focus).strip()}"], Request())
    except ValueError as error:
        parser.error(str(error).lower())


def _repository(context: Context) -> Repository:
    try:
        return Repository(context.host.root, context.host.which("git"), context.host.env)
    except GitError as error:
        raise TreadleError(f"A review needs a git repository. {error}") from None


def _as_data(text: str, *, is_foreign: bool) -> str:
    return marked(text, "the change", orders_in(text) if is_foreign else [])


def _language(setting: str, focus: str, context: Context) -> str:
    """The setting, or else that of the user's own words if they are not plain ASCII, or else the locale's."""
    if setting != "auto":
        return f"this language: {setting}"
    said = focus or next((one.text for one in reversed(context.past) if isinstance(one, UserSaid)), "")
    if any(letter.isalpha() and not letter.isascii() for letter in said[:80]):
        return f'the language of these words of the user\'s: "{one_line(said, 80)}"'
    locale = next(filter(None, map(os.environ.get, ("LANGUAGE", "LC_ALL", "LC_MESSAGES", "LANG"))), "")
    found = re.match(r"(?!en)[a-z]{2,3}(_[A-Z]{2})?\b", locale)
    return f"the language of the locale {found[0]}" if found else "English"
