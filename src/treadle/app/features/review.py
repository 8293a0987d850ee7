"""Offers /review. What runs it is in `app/review/`, and loads when it is used."""

from functools import partial

from treadle.app.setup import Setup
from treadle.core.commands import Command, Job
from treadle.core.context import Context
from treadle.core.extension import Guide

FULL_NAME = "treadle:review"


class ReviewCommand(Guide):
    """While a review runs, its `tools` are lent to the reviewers. The main agent never has any."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    @property
    def commands(self) -> list[Command]:  # type: ignore[override]
        """Many people have a `review` of their own, which keeps the name."""
        names = (name for name, skill in self.setup.skills.skills().items() if skill.is_for_user)
        is_taken = any(name.rpartition(":")[2] == "review" for name in names)
        return [self._command(FULL_NAME if is_taken else "review")]

    def command_named(self, name: str) -> Command | None:
        return self._command(name) if name == FULL_NAME else None

    def _command(self, name: str) -> Command:
        summary = "Review the working tree, a commit, a range or a pull request"
        return Command(name, summary, partial(self._job, name), "[TARGET]", sends=True)

    async def _job(self, name: str, arguments: str, context: Context) -> Job:
        from treadle.app.review.job import Review, request_in

        return Review(request_in(arguments), f"/{name} {arguments}".strip()).job
