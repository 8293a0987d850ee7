"""The user's repository: what leaves it for a run, and what comes back. All of it blocks."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from treadle.core.errors import TreadleError
from treadle.core.text import count, some
from treadle.host.git import Git, GitError
from treadle.host.programs import trusted_program
from treadle.workflows.temporal.depot import Depot, address_of, require_merging
from treadle.workflows.temporal.merging import commit_of, in_words, merge_all
from treadle.workflows.temporal.messages import Work

_NO_REMOTE = (
    "Code travels to the workers through a git remote, your uncommitted work included. "
    "Name one with --remote, such as `--remote origin`, or add one: git remote add treadle URL"
)


class Project:
    def __init__(self, root: Path, remote: str) -> None:
        """With no `remote`, it is the one named treadle. Never origin, which may be public."""
        try:
            self._git = git = Git.around(root, trusted_program("git", os.environ, [str(root)]), os.environ)
        except GitError as error:
            raise TreadleError(
                f"A run on Temporal needs a git repository, as code travels in commits. {error}"
            ) from None
        require_merging(git)
        if git.run("rev-parse", "--show-object-format") != "sha1":
            raise TreadleError("A run on Temporal needs a repository in git's usual format, SHA-1.")
        if not remote and "treadle" not in git.run("remote").split():
            raise TreadleError(_NO_REMOTE)
        self.top, self.folder = git.top, str(root.relative_to(git.top))
        self.depot = Depot(git, address_of(remote or "treadle", git))

    def send(self, run: str, may_read: Callable[[Path], bool]) -> Work:
        """Push the files as they are now. A file that a rule hides from the model goes only as git has it already."""
        git = self._git
        head = git.head()
        if not head or git.run("rev-parse", "--is-shallow-repository") == "true":  # whose history cannot be pushed
            head = commit_of(git, f"{head}^{{tree}}" if head else git.run("mktree"), "The start of the history")
        with git.staged(may_read) as staged:
            work = Work(staged.commit("The files at the start of a run", head), head)
        self.depot.send(run, work.commit, history=head)
        return work

    def has_submodules(self) -> bool:
        return (self.top / ".gitmodules").exists()

    def bring_back(self, run: str, sent: Work, works: Sequence[Work]) -> tuple[list[str], list[str]]:
        """Merge the run's changes into the files, or raise and change none. Returns remarks, and faults.

        HEAD, the index and the branches stay as they are.
        """
        if list(works) == [sent]:
            return [], []
        self.depot.fetch(run, (work.commit for work in works))
        merged = merge_all(self._git, works)
        changed = self._git.changed(sent.commit, merged.work.commit)
        if changed and (in_the_way := self._move_files(sent, merged.work, set(changed))):
            kept = self._keep(f"{run}/result", merged.work.commit)
            raise TreadleError(
                f"The run's changes conflict with yours in {some(in_the_way)}, so no file was changed. They are in "
                f"{kept}. Put yours aside and resume, or see theirs with: git diff {sent.commit[:12]} {kept}"
            )
        remarks = []
        if changed:
            remarks.append(f"Brought back changes to {count(len(changed), 'file')}. `treadle undo` takes them back.")
        if merged.work.head != sent.head:
            remarks.append(f"The commits that steps made are in {self._keep(f'{run}/head', merged.work.head)}.")
        faults = [
            f"{in_words(clash)} They are left out, and kept in {self._keep(f'{run}/left-out-{at}', clash.work.commit)}."
            for at, clash in enumerate(merged.clashes, 1)
        ]
        return remarks, faults

    def _move_files(self, sent: Work, result: Work, changed: set[str]) -> Sequence[str]:
        """Returns the files that are in the way. If there are any, nothing is changed."""
        with self._git.staged(lambda path: str(path.relative_to(self.top)) in changed) as git:
            now = git.commit("The files at the end of a run", sent.commit)
            merge = git.merge(now, result.commit)
            in_the_way = merge.conflicts or git.in_the_way(now, merge.tree)
            if not in_the_way:
                git.move_files(now, merge.tree)
            return in_the_way

    def _keep(self, name: str, commit: str) -> str:
        ref = f"refs/treadle/{name}"
        self._git.run("update-ref", ref, commit)
        return ref
