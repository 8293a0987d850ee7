"""A task's pull request and comments on GitHub. Each is looked for before it is made, so a restart makes no second."""

import base64
import re
from collections.abc import Mapping
from typing import Self
from urllib.parse import quote

import msgspec
from msgspec import Struct

from treadle.core.errors import TreadleError
from treadle.core.text import fenced, one_line
from treadle.frontends.server.tasks.records import Task
from treadle.host.github import GitHub

MARK = "<!-- treadle"  # starts the last line of all that is posted, so that it sets off no trigger
_LONGEST_ANSWER = 20_000


class _Repository(Struct):
    full_name: str


class _Head(Struct):
    ref: str
    repo: _Repository | None = None  # a fork can have been deleted


class _Pull(Struct):
    html_url: str = ""
    head: _Head | None = None


class _Comment(Struct):
    body: str | None = None


class OnGitHub:
    def __init__(self, repository: str, env: Mapping[str, str]) -> None:
        self._api = GitHub(env)
        self._name = repository
        self._env = env
        self._path = f"/repos/{repository}"
        if not self._api.token:
            raise TreadleError(f"Pull requests in {repository} need a token. Set GITHUB_TOKEN or GH_TOKEN.")

    @property
    def url(self) -> str:
        return f"{self._api.site}/{self._name}.git"

    @property
    def login(self) -> dict[str, str]:
        """Variables that have git send the token to GitHub alone. It is on no command line, and in no file."""
        number = int(self._env.get("GIT_CONFIG_COUNT") or 0)
        basic = base64.b64encode(f"x-access-token:{self._api.token}".encode()).decode()
        return {
            "GIT_CONFIG_COUNT": str(number + 1),
            f"GIT_CONFIG_KEY_{number}": f"http.{self._api.site}/.extraHeader",
            f"GIT_CONFIG_VALUE_{number}": f"Authorization: Basic {basic}",
        }

    async def branch_of_pull(self, number: int) -> str:
        """Empty if it is in a fork."""
        head = (await self._api.get(f"{self._path}/pulls/{number}", _Pull)).head
        return head.ref if head and head.repo and head.repo.full_name.lower() == self._name.lower() else ""

    async def open_pull(self, task: Task, target: str, *, is_draft: bool) -> str:
        head = quote(f"{self._name.partition('/')[0]}:{task.branch}", safe="")
        if found := await self._api.get(f"{self._path}/pulls?state=all&head={head}", list[_Pull]):
            return found[0].html_url
        body = f"{account_of(task)}\n\n{MARK} {task.id} -->"
        fields = {"title": task.order.title, "head": task.branch, "base": target, "body": body, "draft": is_draft}
        reply = await self._api.send("POST", f"{self._path}/pulls", fields)
        try:
            return msgspec.json.decode(reply, type=_Pull).html_url
        except msgspec.MsgspecError as error:
            raise TreadleError(f"{self._api.api} does not answer as GitHub does: {error}.") from None

    async def comment(self, issue: int, key: str, text: str) -> None:
        path, mark = f"{self._path}/issues/{issue}/comments", f"{MARK} {key} -->"
        if not any(mark in (one.body or "") for one in await self._api.all_of(path, list[_Comment])):
            await self._api.send("POST", path, {"body": f"{text}\n\n{mark}"})

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._api.close()


def account_of(task: Task) -> str:
    """In Markdown. The model's words are fenced, so they mention nobody, close no issue and load no picture."""
    checks = [f"{one_line(one.command) or 'The check'}: {one.verdict.replace('_', ' ')}" for one in task.checks]
    parts = {"Treadle's answer": task.answer, "Checks": "\n".join(checks), "Remarks": task.reason}
    return "\n\n".join(f"**{name}**\n\n{_fenced(text[:_LONGEST_ANSWER])}" for name, text in parts.items() if text)


def _fenced(text: str) -> str:
    return fenced(re.sub("`{100,}", "`" * 99, text), "text")
