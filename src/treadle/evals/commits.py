"""The commit that a case starts from, without the answers that its repository may hold. All of it blocks."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from treadle.core.errors import TreadleError
from treadle.evals.cases import Commit
from treadle.evals.folders import git_in
from treadle.host.git import Git, GitError
from treadle.store.home import treadle_home

_FEW_PATHS = 50  # each is a rule, which the sandbox tries on every file
_MOST_PATHS = 1_000


def fetch(commit: Commit, suite: Path, store: Path) -> list[Path]:
    """Make the commit the HEAD of a new repository. Returns the paths on this machine that hold later work."""
    git = git_in(store, GIT_INDEX_FILE=str(store / "index"))
    source = _local(commit.repo)
    git.run("init", "--quiet", "--template=")
    repo, wanted = commit.repo, commit.name
    if source:
        wanted = source.run("rev-parse", "--quiet", "--verify", f"{commit.name}^{{commit}}", fine=(0, 1))
        if not wanted:
            raise TreadleError(f"There is no commit {commit.name} in {commit.repo}.")
        repo = os.path.realpath(source.top / source.run("rev-parse", "--git-common-dir"))
    try:
        git.run("-c", "protocol.version=2", "fetch", "--quiet", "--no-tags", "--depth=1", "--", repo, wanted)
    except GitError as error:
        said = str(error).partition(" failed: ")[2]
        hint = " Give a branch, a tag or a whole hash." if "remote ref" in said else ""
        raise TreadleError(f"{commit.name} cannot be fetched: {said}{hint}") from None
    top = _top_of(source) if source else None
    _start_from(git, commit, str(suite.relative_to(top)) if top and suite.is_relative_to(top) else "")
    (store / ".git" / "FETCH_HEAD").unlink()  # it names the source
    later = [Path(repo)] if source else []
    if top:
        later += _differing_paths(wanted, top)
    return [path for path in later if not _is_needed(path, store)]


def check_out(store: Path, folder: Path) -> None:
    shutil.copytree(store / ".git", folder / ".git")
    git_in(folder).run("reset", "--quiet", "--hard")


def _local(repo: str) -> Git | None:
    path = unquote(repo.removeprefix("file://")) if repo.startswith("file:///") else repo
    if not os.path.isabs(path):
        return None
    if not os.path.isdir(path):
        raise TreadleError(f"There is no repository at {path}.")
    git = git_in(Path(path))
    try:
        git.run("rev-parse", "--git-dir")
    except GitError as error:
        raise TreadleError(f"No commit can be taken from {path}. {error}") from None
    return git


def _top_of(source: Git) -> Path | None:
    with suppress(GitError):  # a bare one has none
        return Path(source.run("rev-parse", "--show-toplevel")).resolve()
    return None


def _start_from(git: Git, commit: Commit, suite: str) -> None:
    """The suite's own file is taken out, since it holds the solution."""
    head = tree = "FETCH_HEAD^{commit}"
    if suite and git.run("rev-parse", "--quiet", "--verify", f"{head}:{suite}", fine=(0, 1)):
        git.run("read-tree", head)
        git.run("update-index", "--force-remove", "--", suite)
        tree = git.run("write-tree")
    if commit.folder and not git.run("ls-tree", "-d", tree, "--", commit.folder):
        raise TreadleError(f"There is no folder {commit.folder} in {commit.name}.")
    if commit.folder or tree != head:
        head = git.run("commit-tree", "--no-gpg-sign", f"{tree}:{commit.folder}", stdin="Start")
    git.run("update-ref", "HEAD", head)


def _differing_paths(commit: str, top: Path) -> list[Path]:
    """The files that differ from the commit, or if they are many, their folders."""
    git = git_in(top, GIT_OPTIONAL_LOCKS="0")
    names = git.names("diff-index", "--name-only", "--no-renames", "--diff-filter=d", commit, "--")
    if not Path.home().resolve().is_relative_to(top):  # or every program that the user has installed would count
        names += git.names("ls-files", "--others", "--exclude-standard", "--directory")
    parts = {Path(name).parts for name in names if not (top / name).is_symlink()}  # a link's target would be hidden
    depth = max(map(len, parts), default=0)
    while len(parts) > _FEW_PATHS and depth > 1:
        depth -= 1
        parts = {one[:depth] for one in parts}
    return [top.joinpath(*one) for one in sorted(parts)[:_MOST_PATHS]]


def _is_needed(path: Path, store: Path) -> bool:
    """Without these, the sandbox or the agent's commands would not start."""
    package = Path(__file__).resolve().parents[1]
    programs = (Path(one) for one in (sys.prefix, sys.base_prefix, *os.get_exec_path()) if os.path.isabs(one))
    places = (package, treadle_home(), store.parent, *programs)
    return path.is_relative_to(package) or any(place.resolve().is_relative_to(path) for place in places)
