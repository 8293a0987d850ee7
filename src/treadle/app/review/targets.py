"""What a commit, a range or the working tree is compared with."""

from treadle.core.errors import TreadleError
from treadle.features.review.report import Target
from treadle.features.review.request import Request
from treadle.host.revisions import Repository

_DEEPEN = "This clone is shallow. Run `git fetch --unshallow`, or check out with fetch-depth: 0."


def local_target(request: Request, repository: Repository) -> Target:
    """As in a pull request, a range starts where its ends parted. What the other branch did since is no part of it."""
    name = request.target
    if request.staged:
        return Target("staged", "", repository.commit("HEAD"))
    if request.base:
        return Target("working_tree", request.base, _fork(request.base, "HEAD", repository))
    if not name:
        return Target("working_tree", "", repository.commit("HEAD"))
    if ".." in name:
        start, _, end = name.replace("...", "..").partition("..")
        base = _fork(start or "HEAD", end or "HEAD", repository)
        head = _commit(end or "HEAD", repository)
        if base == head != repository.commit(start or "HEAD"):
            raise TreadleError(f"The range {name} is empty, since its end is older than its start.")
        return Target("range", name, base, head)
    parent = repository.parent(head := _commit(name, repository))
    if parent and not repository.commit(parent):
        raise TreadleError(f"The parent of {name} is missing. {_DEEPEN}")
    return Target("commit", name, parent, head)


def _commit(name: str, repository: Repository) -> str:
    if commit := repository.commit(name):
        return commit
    advice = "Name a commit, a range or a pull request. Words for the reviewers go after --focus."
    raise TreadleError(f"There is no commit {name}. {_DEEPEN if repository.is_shallow else advice}")


def _fork(one: str, other: str, repository: Repository) -> str:
    if base := repository.merge_base(_commit(one, repository), _commit(other, repository)):
        return base
    advice = f" {_DEEPEN}" if repository.is_shallow else ""
    raise TreadleError(f"{one} and {other} have no commit in common.{advice}")
