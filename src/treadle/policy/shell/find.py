"""`find`, whose arguments are a language of their own."""

import re
from collections.abc import Sequence
from itertools import pairwise

from treadle.policy.shell.arguments import Arguments
from treadle.policy.shell.tree import Node, Simple
from treadle.policy.shell.words import Word

_RUNNING = ("-exec", "-execdir", "-ok", "-okdir")
_ACTING = ("-execdir", "-ok", "-okdir", "-delete", "-fls", "-fprint", "-fprint0", "-fprintf", "-files0-from")
_TAKES_ANY_TEXT = re.compile(
    r"-(i?(name|lname|path|wholename|regex)|f?printf|fprint0?|fls|[ac]?newer\w*|samefile|user|group|fstype|context)"
)
_REMOVERS = frozenset({"rm", "unlink", "rimraf", "shred", "truncate"})
# A name with a blank in it reaches these as several words, and no word can make them do more.
_SAFE_WITH_ANY_NAME = frozenset({"cat", "head", "tail", "grep", "egrep", "fgrep"})


class Find:
    def __init__(self, rest: Sequence[Word]) -> None:
        self.commands: list[list[Word]] = []  # those that it runs, with {} for what it found
        self._own: list[Word] = []
        command: list[Word] | None = None
        values_to_come = 0
        for word in rest:
            if command is None:
                self._own.append(word)
                if values_to_come:
                    values_to_come -= 1
                elif word.text in _RUNNING:
                    self.commands.append(command := [])
                elif _TAKES_ANY_TEXT.fullmatch(word.text):
                    values_to_come = 2 if word.text == "-fprintf" else 1
            elif word.text == ";" or (word.text == "+" and command[-1:] and command[-1].text == "{}"):
                command = None
            else:
                command.append(word)
        self._is_certain = all(word.is_known for word in rest)

    @property
    def starts(self) -> list[Word]:
        starts = []
        for before, word in pairwise([Word.of("find"), *self._own]):
            if not re.fullmatch(r"-([HLPDEXdsxf-]|O\d+)", word.text) and before.text != "-D":
                if word.text.startswith(("-", "(", "!")):
                    break
                starts.append(word)
        return starts or [Word.of(".")]

    @property
    def acts(self) -> bool:
        """Whether it may do more than print names and run its `commands`, where it is."""
        may_run = any(word.could_be("-exec") and not (word.is_literal and self._is_certain) for word in self._own)
        return may_run or any(word.could_be(action) for word in self._own for action in _ACTING)

    @property
    def deletes(self) -> bool:
        removes = any(word.text.rpartition("/")[2] in _REMOVERS for command in self.commands for word in command)
        return removes or any(word.text == "-delete" for word in self._own)

    def names(self) -> list[str]:
        """Globs, one of which fits all that it finds."""
        texts = [word.text for word in self._own]
        if not self._is_certain or any(one in ("!", "-not") and other == "(" for one, other in pairwise(texts)):
            return ["*"]
        alternatives: list[list[str]] = [[]]
        for before, text, value in zip(["", *texts], texts, [*texts[1:], ""], strict=False):
            if text in ("-o", "-or", ","):
                alternatives.append([])
            elif text == "-prune" and value in ("-o", "-or"):
                alternatives[-1] = [""]  # nothing is done to what this one finds
            elif text in ("-delete", *_RUNNING) and not alternatives[-1]:  # a later test comes too late
                return ["*"]
            elif text in ("-name", "-iname") and before not in ("!", "-not"):
                alternatives[-1].append(value.replace("[^", "[!"))
        return [name for names in alternatives for name in names] if all(alternatives) else ["*"]


def piped_as_found(source: Node, user: Simple) -> Simple | None:
    """Reads `find ... | xargs grep x` as `find ... -exec grep x {} +`, which says where the files are."""
    if not (isinstance(source, Simple) and _is_bare_xargs(user)):
        return None
    lister = [word.text for word in source.words]
    if lister[:1] == ["find"] and not {"-printf", "-ls", *_RUNNING}.intersection(lister):
        # Only then does rm get just what an -exec would, and each name whole.
        is_exact = "-print" not in lister and lister.count("-print0") == 1 and lister[-1] == "-print0"
        is_exact &= Arguments(user.words[1:], options_first=True).has("-0 --null")
        search = source.words
        programs = _SAFE_WITH_ANY_NAME | {"rm"} if is_exact else _SAFE_WITH_ANY_NAME
    elif lister[:2] == ["git", "ls-files"] and not re.search(r"--format|\.\.|\0", " ".join(lister)):
        search = [Word.of("find")]
        programs = _SAFE_WITH_ANY_NAME
    else:
        return None
    command = Arguments(user.words[1:], options_first=True).operands
    if command[0].text not in programs or any(word.text in (";", "+") for word in command):
        return None
    return Simple([*search, Word.of("-exec"), *command, Word.of("{}"), Word.of("+")], redirects=user.redirects)


def _is_bare_xargs(command: Simple) -> bool:
    arguments = Arguments(command.words[1:], options_first=True)
    has_other_input = command.stdin or any(redirect.operator.startswith("<") for redirect in command.redirects)
    is_plain = not (has_other_input or command.assignments or command.substitutions or command.latent)
    is_xargs = [word.text for word in command.words[:1]] == ["xargs"] and all(word.is_known for word in command.words)
    return is_xargs and is_plain and arguments.has_only("-0 -r --null --no-run-if-empty") and bool(arguments.operands)
