"""A worker's folders: one store of git objects, and a checkout for each step that runs at once. All of it blocks."""

import hashlib
import itertools
import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from treadle.core.errors import TreadleError
from treadle.host.git import Git, GitError, without_login
from treadle.host.locks import try_lock
from treadle.host.removing import remove_path
from treadle.store.home import make_private_folder
from treadle.workflows.temporal.depot import Depot
from treadle.workflows.temporal.merging import commit_of
from treadle.workflows.temporal.messages import Work


@contextmanager
def own_folder(address: str) -> Iterator[Path]:
    """A folder that no other worker is using. Not in Treadle's home, which the sandbox hides."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser().resolve()
    name = hashlib.sha256(os.fsencode(without_login(address))).hexdigest()[:12]
    for number in itertools.count(1):
        folder = make_private_folder(cache / "treadle" / "workers" / f"{name}-{number}")
        with open(folder / "lock", "ab") as lock:
            if try_lock(lock):
                yield folder
                return


def open_store(folder: Path, program: str) -> Git:
    env = {name: value for name, value in os.environ.items() if not name.startswith(("GIT_DIR", "GIT_WORK_TREE"))}
    Git(program, folder, env).run("init", "--quiet", "--template=", "--object-format=sha1", "store")
    store = Git.around(folder / "store", program, env)
    store.run("-c", "gc.autoDetach=false", "gc", "--quiet", "--auto", "--prune=now", fine=(0, 128))
    return store


class Checkout:
    """The step gets a new repository each time, and the worker's own git never trusts that one's config or index."""

    def __init__(self, folder: Path, depot: Depot) -> None:
        self.top = folder / "project"
        self._depot = depot
        self._index = folder / "index"
        env = {**depot.git.env, "GIT_WORK_TREE": str(self.top), "GIT_INDEX_FILE": str(self._index)}
        self._git = replace(depot.git, top=self.top, env=env)
        self._steps_git = replace(self._git, env=env | {"GIT_INDEX_FILE": f"{self.top}/.git/index"})
        self._one_thread = threading.Lock()  # the thread of a cancelled step may still be at work

    def fill(self, run: str, work: Work, folder: str) -> Path:
        """Make the checkout hold `work` and nothing else. Returns the project's folder."""
        with self._one_thread:
            if self._depot.fetch(run, [work.commit]):
                with suppress(GitError):  # by this ref, the next fetch knows what it can leave out
                    self._depot.git.run("update-ref", "refs/latest", work.commit)
            try:
                self._reset(work)
            except (GitError, OSError):  # a step, or a kill, has left it in a state that git cannot mend
                remove_path(self.top.parent)
                self._reset(work)
        if not (root := (self.top / folder).resolve()).is_relative_to(self.top):
            raise TreadleError(f"The folder {folder!r} is outside the repository.")
        root.mkdir(parents=True, exist_ok=True)
        return root

    def send(self, run: str, before: Work, by: str) -> Work | None:
        """Push the files as the step has left them. None if it changed nothing."""
        with self._one_thread:
            git = self._git
            head = self._head(before.head)
            if not git.stage() and head == before.head:
                return None
            parents = (before.commit,) if head == before.head else (before.commit, head)
            work = Work(commit_of(git, git.run("write-tree"), by, *parents), head, by)
            self._depot.send(run, work.commit)
            return work

    def _reset(self, work: Work) -> None:
        self.top.mkdir(parents=True, exist_ok=True)
        own = self.top / ".git"
        remove_path(own)
        self._git.run("read-tree", "--reset", "-u", work.commit)
        self._git.run("clean", "-ffdxq")
        (own / "objects" / "info").mkdir(parents=True)
        (own / "objects" / "info" / "alternates").write_bytes(os.fsencode(f"{self._git.env['GIT_DIR']}/objects\n"))
        (own / "refs").mkdir()
        (own / "config").write_text("[core]\n\trepositoryformatversion = 0\n")
        (own / "HEAD").write_text(f"{work.head}\n")
        shutil.copy2(self._index, own)  # for its times
        if work.head != work.commit:
            self._steps_git.run("read-tree", "--reset", work.head)

    def _head(self, before: str) -> str:
        """Where the step has left HEAD. Commits that it has made are copied to the store."""
        with suppress(GitError, OSError):
            if (self.top / ".git" / "HEAD").read_bytes().strip() != before.encode():
                fetch = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-gc")
                self._git.run(*fetch, "--recurse-submodules=no", str(self.top), "HEAD")
                return self._git.run("ls-remote", str(self.top), "HEAD").partition("\t")[0] or before
        return before
