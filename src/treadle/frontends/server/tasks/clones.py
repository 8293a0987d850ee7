"""A task's two repositories: the agent's clone, and a bare one that only Treadle can reach. All of it blocks.

Once the agent has been in the clone, git is never run on its `.git`, where config and hooks could have been planted.
Its files and objects are read as data, from the bare one.
"""

import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from treadle.core.errors import TreadleError
from treadle.core.text import some
from treadle.host.git import Git, GitError, own_variables
from treadle.host.programs import trusted_program
from treadle.host.tether import Tether
from treadle.store.home import make_private_folder

_SECONDS = 1_800
_UNATTENDED = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_HTTP_LOW_SPEED_LIMIT": "1",
    "GIT_HTTP_LOW_SPEED_TIME": "120",
    "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh",
    "GIT_DEFAULT_REF_FORMAT": "files",
    "GIT_LITERAL_PATHSPECS": "1",
    "LC_ALL": "C",
}
# A .gitattributes could otherwise call on any filter of the operator's.
_NO_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_PARAMETERS": ""}
_CLONE = ("clone", "--quiet", "--bare", "--no-local", "--single-branch", "--template=")
_FETCH = ("fetch", "--quiet", "--no-auto-gc", "--no-recurse-submodules")
_PUSH = ("push", "--quiet", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")
_INTO_A_CHECKOUT = (
    "--receive-pack=git -c core.hooksPath=/dev/null -c receive.autogc=false -c receive.denyCurrentBranch=refuse "
    "-c core.alternateRefsCommand=true receive-pack"
)


class Start(NamedTuple):
    commit: str
    branch: str  # if the base is one


class Clone:
    def __init__(self, folder: Path, private: Path, branch: str, env: Mapping[str, str]) -> None:
        if not (program := trusted_program("git", env, [str(folder)])):
            raise TreadleError("A task needs git, which is not installed.")
        self.folder = folder
        self._bare = private / "git"
        self._branch = branch
        self._outward = Git(program, private, own_variables(env) | _UNATTENDED, _SECONDS)
        self._plain = _with(self._outward, **_NO_CONFIG, GIT_CONFIG_COUNT="0")
        self.git = _with(self._plain, GIT_DIR=str(self._bare))

    def make(self, url: str, base: str, login: Mapping[str, str], tether: Tether) -> Start:
        """Whatever a killed try has left is removed first."""
        self.remove()
        outward = _with(self._outward, **login)
        draft = f"git.{os.urandom(4).hex()}"  # the git of a server that was killed may not have ended yet
        outward.run(*_CLONE, "--", url, draft, tether=tether)
        (self._bare.parent / draft).rename(self._bare)
        if base:
            start = self._fetch_base(_with(outward, GIT_DIR=str(self._bare)), url, base, tether)
        else:
            start = Start(self.git.head(), self.git.run("symbolic-ref", "--quiet", "--short", "HEAD", fine=(0, 1)))
        if start.commit:
            self.git.run("update-ref", f"refs/heads/{self._branch}", start.commit)
        self.git.run("symbolic-ref", "HEAD", f"refs/heads/{self._branch}")
        make_private_folder(self.folder.parent)
        self._plain.run("clone", "--quiet", "--no-hardlinks", "--template=", "--", "git", f"{self.folder}.{draft}")
        os.rename(f"{self.folder}.{draft}", self.folder)
        fresh = replace(self._plain, top=self.folder)
        for section in ("remote.origin", f"branch.{self._branch}"):
            fresh.run("config", "--remove-section", section, fine=(0, 128))
        fresh.run("symbolic-ref", "HEAD", f"refs/heads/{self._branch}")
        fresh.run("config", "user.name", "Treadle")
        fresh.run("config", "user.email", "treadle@localhost")
        return start

    def commit(self, base: str, earlier: str, message: str) -> tuple[str, list[str]]:
        """The files as they are, on top of the agent's own commits and of any `earlier` result. With remarks.

        It is empty if there never was a change. No process of the agent's may be running.
        """
        if self.folder.is_symlink() or not self.folder.is_dir():
            raise TreadleError(f"The clone {self.folder} is gone.")
        remarks = []
        try:
            theirs = self._take_commits(base)
        except (TreadleError, OSError) as error:
            theirs = base
            remarks.append(f"Any commits of the agent's are left out, and only its files are taken. {error}")
        tree, nested = self._tree_of_files(theirs)
        if nested:
            remarks.append(f"Left out, as each is a repository of its own: {some(nested)}.")
        if not earlier and tree == self.tree_of(base):
            return "", remarks
        tips = [one for one in dict.fromkeys([earlier, theirs]) if one]
        parents = [one for one in tips if not any(other != one and self._leads_to(one, other) for other in tips)]
        if len(parents) == 1 and tree == self.tree_of(parents[0]):
            return parents[0], remarks
        flags = [word for parent in parents for word in ("-p", parent)]
        return self.git.run("commit-tree", "--no-gpg-sign", *flags, tree, stdin=message.replace("\0", "")), remarks

    def tree_of(self, commit: str) -> str:
        return self.git.run("rev-parse", f"{commit}^{{tree}}") if commit else self.git.run("mktree")

    def push(self, url: str, commit: str, login: Mapping[str, str], tether: Tether, *, is_a_checkout: bool) -> None:
        """Never by force. In a checkout that sessions work in, no hook is fired."""
        git = _with(self._outward, **login, GIT_DIR=str(self._bare))
        refspec = f"{commit}:refs/heads/{self._branch}"
        git.run(*_PUSH, *([_INTO_A_CHECKOUT] if is_a_checkout else []), "--", url, refspec, tether=tether)

    def remove(self) -> None:
        for folder in (self.folder, self._bare):
            for path in (folder, *folder.parent.glob(f"{folder.name}.*")):
                remove_tree(path)

    def _fetch_base(self, outward: Git, url: str, base: str, tether: Tether) -> Start:
        for name in (f"refs/heads/{base}", base):
            try:
                outward.run(*_FETCH, "--update-shallow", "--", url, name, tether=tether)
            except GitError as error:
                if not re.search("couldn't find remote ref|not our ref|unadvertised", str(error)):
                    raise
            else:
                return Start(self.git.run("rev-parse", "FETCH_HEAD^{commit}"), base if name != base else "")
        if commit := self.git.run("rev-parse", "--quiet", "--verify", f"{base}^{{commit}}", fine=(0, 1)):
            return Start(commit, "")
        raise TreadleError(f"The repository has no branch, tag or commit {base}.")

    def _take_commits(self, base: str) -> str:
        """Through a `.git` of our own making, which has only the clone's objects. Each is checked as it arrives."""
        theirs = self.folder / ".git"
        if odd := next(_odd_files(theirs), None):
            raise TreadleError(f"{odd.relative_to(self.folder)} could lead out of the clone.")
        if (head := _head_in(theirs)) in (base, ""):
            return base
        with tempfile.TemporaryDirectory(dir=self._bare.parent) as stand_in:
            Path(stand_in, "refs").mkdir()
            Path(stand_in, "objects").symlink_to(theirs / "objects")
            Path(stand_in, "HEAD").write_text(f"{head}\n")
            for name in ("config", "shallow"):
                with suppress(FileNotFoundError):
                    shutil.copyfile(self._bare / name, Path(stand_in, name))
            self.git.run("config", "fetch.fsckObjects", "true")
            self.git.run(*_FETCH, "--no-tags", "--", stand_in, "HEAD")
        if base and not self._leads_to(base, head):
            raise TreadleError("They do not build on the base.")
        return head

    def _tree_of_files(self, parent: str) -> tuple[str, list[str]]:
        with tempfile.TemporaryDirectory(dir=self._bare.parent) as scratch:
            git = _with(self.git, GIT_WORK_TREE=str(self.folder), GIT_INDEX_FILE=f"{scratch}/index")
            git = replace(git, top=self.folder)
            git.run("read-tree", parent or "--empty")
            submodules = {
                self.folder / line.partition("\t")[2]
                for line in git.names("ls-files", "--stage")
                if line.startswith("160000")
            }
            git.stage(lambda path: path not in submodules or not path.is_dir())
            nested = [name for name in git.names("ls-files", "--others", "--exclude-standard") if name.endswith("/")]
            return git.run("write-tree"), nested

    def _leads_to(self, older: str, newer: str) -> bool:
        return self.git.run("merge-base", older, newer, fine=(0, 1)) == older


def remove_tree(top: Path) -> None:
    """Tools such as Go's leave folders that are read-only."""
    if top.is_symlink():
        top.unlink()
    for folder, inner, _ in os.walk(top):
        for path in (os.path.join(folder, name) for name in inner):
            if not os.path.islink(path):
                with suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(top, ignore_errors=True)


def _with(git: Git, **variables: str) -> Git:
    return replace(git, env={**git.env, **variables})


def _odd_files(dot_git: Path) -> Iterator[Path]:
    if dot_git.is_symlink() or not dot_git.is_dir():
        yield dot_git
    for folder, inner, files in os.walk(dot_git):
        for path in (Path(folder, name) for name in (*inner, *files)):
            mode = path.lstat().st_mode
            if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)) or path == dot_git / "objects/info/alternates":
                yield path


def _head_in(dot_git: Path) -> str:
    """Empty on a branch that has no commit."""

    def text_of(name: str, most: int = 1_000) -> str:
        with suppress(FileNotFoundError), open(dot_git / name, "rb") as file:
            return os.fsdecode(file.read(most)).strip()
        return ""

    head = text_of("HEAD")
    if ref := re.fullmatch(r"ref: (?!.*\.\.)(refs/[^\0\n]+)", head):
        packed = re.search(rf"(?m)^(\w+) {re.escape(ref[1])}$", text_of("packed-refs", 10**8))
        head = text_of(ref[1]) or (packed[1] if packed else "")
    if not re.fullmatch(r"([0-9a-f]{40,64})?", head):
        raise TreadleError("The clone's HEAD names no commit.")
    return head
