"""What git's subcommands do."""

import re
from collections.abc import Callable, Sequence

from treadle.policy.findings import Kind
from treadle.policy.shell.arguments import Arguments
from treadle.policy.shell.reads import HERE, Reading
from treadle.policy.shell.words import UNKNOWN, UnreadableError, Word

_VALUED = "-C -c --git-dir --work-tree --namespace --config-env"
_HARMLESS = "-C -c -P --no-pager --no-optional-locks --literal-pathspecs --version"
_HARMLESS_CONFIG = re.compile(r"(user\.(name|email)|color\.\w+|core\.quotepath|commit\.gpgsign|advice\.\w+)=", re.I)
_SHOWS_CONTENTS = frozenset(
    {"log", "diff", "show", "blame", "annotate", "grep", "cat-file", "whatchanged", "diff-tree", "diff-index"}
)
_SHOWS_NAMES = frozenset(
    """status rev-parse rev-list ls-files ls-tree shortlog describe merge-base show-ref for-each-ref name-rev
    check-ignore count-objects cherry version""".split()  # noqa: SIM905
)
_DOES_MORE = "--output --ext-diff -O --open-files-in-pager --contents -f --file"
_LISTING_VERBS = {
    "stash": ("list", "show"),
    "worktree": ("list",),
    "submodule": ("status", ""),
    "remote": ("get-url", ""),
    "reflog": ("show", ""),
}
_GETTING = "--get --get-all --get-regexp"
_FILTERS = "--contains --merged --no-merged --points-at --sort --format"
_LISTING_OPTIONS = f"-a -r -v -l -n --all --remotes --list --verbose --show-current --no-color {_FILTERS}"
_DESTRUCTIVE_OPTIONS = {
    "checkout": "-f -B --force --ours --theirs --pathspec-from-file",
    "switch": "-f -C --force --discard-changes",
    "branch": "-D -M -C -f --force",
    "rm": "-f --force",
    "gc": "--prune",
    "submodule": "-f --force",
    "checkout-index": "-f --force",
    "read-tree": "-u",
}
_DESTRUCTIVE_VERBS = {"stash": ("drop", "clear"), "reflog": ("expire", "delete"), "worktree": ("remove",)}
_WRITING_CONFIG = {"branch": "-m -u --move --set-upstream-to --unset-upstream", "submodule": "--init"}
_REWRITING_THE_TREE = frozenset({"checkout", "switch", "merge", "rebase", "pull", "stash", "cherry-pick", "revert"})
_HASH_OR_DATE = re.compile(
    r'"?(\w[\w-]*)?\$\((git merge-base( \w[\w/.~^-]*)+|git rev-parse( --short)? HEAD[~^\d]*'
    r'|date \+(%[FHMSTYdms][-_]?)+)\)(\.\.\.?\w+)?"?'
)
_FORCED_PUSH = "-f -d --force --force-with-lease --delete --mirror --prune"


class Git:
    """One git command, from the words after `git`."""

    def __init__(self, rest: Sequence[Word]) -> None:
        """Raises UnreadableError."""
        common = Arguments(rest, _VALUED, options_first=True)
        settings = common.values("-c --config-env")
        if common.uncertain or not all(word.is_literal for word in common.operands[:1]):
            raise UnreadableError("a git subcommand that is known only when it runs")
        if any(word.text.lower().startswith("alias.") or "=" not in word.text for word in settings):
            raise UnreadableError("a git alias that is defined on the spot")
        self.words = common.operands
        self.subcommand = self.words[0].text if self.words else "version"
        self.folders = common.values("-C")
        self.is_plain = common.has_only(_HARMLESS) and all(_HARMLESS_CONFIG.match(word.text) for word in settings)
        valued = "-s" if self.subcommand == "restore" else f"-m -b -B -e -S -G -L {_FILTERS}"
        valued += " -n" if self.subcommand == "reflog" else ""
        self._arguments = Arguments(list(map(_as_a_name, self.words[1:])), valued)
        self._verb = self._arguments.operands[0].text if self._arguments.operands else ""

    def reading(self) -> Reading | None:
        name, arguments = self.subcommand, self._arguments
        pure = self.is_plain and not arguments.may_have(_DOES_MORE)
        if name in _SHOWS_CONTENTS:
            operands = arguments.operands[1:] if name == "grep" and not arguments.has("-e") else arguments.operands
            in_commits = [Word.of(word.text.partition(":")[2]) for word in operands if ":" in word.text]
            return Reading([HERE, *operands, *in_commits], pure=pure)
        return Reading([HERE], contents=False, pure=pure) if name in _SHOWS_NAMES or self._only_lists() else None

    def danger(self, exists: Callable[[Word], bool]) -> tuple[Kind, str] | None:
        """What it risks, and the words that a rule must hold to name that."""
        name, arguments = self.subcommand, self._arguments
        if name == "push":
            forced = [option for option, _ in arguments.options if option in _FORCED_PUSH.split()]
            forced += [word.text for word in arguments.operands if word.text.startswith(("+", ":"))]
            return Kind.PUBLISHES, " ".join(["git push", *forced[:1]])
        if name in ("config", "remote") and not self._only_lists() and self._verb not in ("show", "update"):
            return Kind.PROTECTED, f"git {name}"
        if (words := self._destructive_words(exists)) is not None:
            return Kind.DESTROYS, f"git {name} {words}".strip()
        if arguments.has(_WRITING_CONFIG.get(name, "")) or (name == "submodule" and self._verb in ("init", "add")):
            return Kind.PROTECTED, f"git {name}"
        return None

    @property
    def rewrites_the_tree(self) -> bool:
        """Whether it may change files anywhere in the repository, whatever folder it runs in."""
        name, arguments = self.subcommand, self._arguments
        starts_a_branch_here = (name == "checkout" and arguments.has("-b") and not arguments.operands) or (
            name == "switch" and arguments.has("-c") and len(arguments.operands) == 1
        )
        return name in _REWRITING_THE_TREE and not starts_a_branch_here and not self._only_lists()

    def _only_lists(self) -> bool:
        name, arguments = self.subcommand, self._arguments
        if name in ("branch", "tag"):
            return arguments.has_only(_LISTING_OPTIONS) and (not self._verb or arguments.has("-l --list"))
        if name == "config":
            plain = arguments.has_only(f"{_GETTING} -l --list --global --local --show-origin --show-scope")
            gets = len(arguments.operands) < 2 and self._verb != "edit"
            return plain and (gets or self._verb == "get" or arguments.has(_GETTING))
        if name == "symbolic-ref":
            return arguments.has_only("--short -q") and len(arguments.operands) == 1
        if name == "clean":
            return arguments.has("-n --dry-run") and arguments.has_only("-n -d -x -X -f --dry-run")
        return self._verb in _LISTING_VERBS.get(name, ()) and not (name == "stash" and self.words[1].text != self._verb)

    def _destructive_words(self, exists: Callable[[Word], bool]) -> str | None:
        """The option, verb or path that makes it destroy work; "" if the subcommand alone does; None if it does not."""
        name, arguments = self.subcommand, self._arguments
        options = _DESTRUCTIVE_OPTIONS.get(name, "")
        if arguments.may_have(options) and not (name == "rm" and arguments.has("--cached")):
            return next((option for option, _ in arguments.options if option in options.split()), options.split()[0])
        if self._verb in _DESTRUCTIVE_VERBS.get(name, ()) and (name != "worktree" or arguments.may_have("-f --force")):
            return self._verb
        match name:
            case "checkout":
                if "--" in (word.text for word in self.words):
                    return "--"
                for position, word in enumerate(arguments.operands):
                    if position > 0 or word.text[:1] in ":*" or exists(word):  # only the first can be a branch
                        return word.text
                return None
            case "reset":
                destroys = arguments.may_have("--hard --merge")
            case "restore":
                destroys = arguments.may_have("-W --worktree") or not arguments.has("-S --staged")
            case "clean":
                destroys = not arguments.has("-n --dry-run")
            case _:
                destroys = name in ("prune", "update-ref", "filter-branch", "filter-repo")
        return "" if destroys else None


def _as_a_name(word: Word) -> Word:
    """Whatever `$(git merge-base a b)` prints, it is no option."""
    return Word.of(word.text.replace(UNKNOWN, "0")) if _HASH_OR_DATE.fullmatch(word.source) else word
