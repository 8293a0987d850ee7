"""The files that well-known programs change."""

from collections.abc import Sequence

from msgspec import Struct

from treadle.policy.shell.arguments import Arguments
from treadle.policy.shell.find import Find
from treadle.policy.shell.reads import sed_parts
from treadle.policy.shell.words import Word, quoted


class Writing(Struct, frozen=True):
    """A path that a command changes, and how."""

    path: Word
    replaces: bool = False  # whether what is there now is lost
    removes: bool = False  # the name itself goes, so a link is not followed
    moves: bool = False  # undo could not move back what it does not hold
    recursive: bool = False
    only: Sequence[str] = ()  # of all that is under the path, only what these globs name


_TARGET = "-t --target-directory"


def writings_of(program: str, rest: Sequence[Word]) -> list[Writing]:
    arguments = Arguments(rest, {"truncate": "-s -r", "sed": "-e --expression", "mkdir": "-m"}.get(program, ""))
    operands = arguments.operands
    match program:
        case "rm" | "unlink" | "rimraf":
            recursive = program == "rimraf" or arguments.has("-r -R --recursive")
            return [Writing(word, replaces=True, removes=True, recursive=recursive) for word in operands]
        case "rmdir":
            return [Writing(word, removes=True) for word in operands]
        case "cp" | "mv" | "ln" | "install" | "rsync":
            return _copies(program, Arguments(rest, f"{_TARGET} -m -S" if program != "rsync" else "-e --exclude"))
        case "shred" | "truncate":
            return [Writing(word, replaces=True) for word in operands]
        case "tee":
            return [Writing(word, replaces=not arguments.has("-a --append")) for word in operands]
        case "touch" | "mkdir":
            return [Writing(word) for word in operands]
        case "chmod" | "chown" | "chgrp":
            return [Writing(word) for word in operands[1:] or operands]
        case "sed" if arguments.has("-i --in-place"):
            return [Writing(word, replaces=True) for word in sed_parts(arguments)[1]]
        case "dd":
            outputs = (word for word in rest if word.text.startswith("of="))
            return [Writing(Word(word.source[3:], quoted(word.text[3:])), replaces=True) for word in outputs]
        case "find" if (find := Find(rest)).deletes:
            return [Writing(word, replaces=True, recursive=True, only=find.names()) for word in find.starts]
    return []


def _copies(program: str, arguments: Arguments) -> list[Writing]:
    operands, named = arguments.operands, arguments.values(_TARGET)
    if not named and len(operands) < 2:
        return []
    sources, target = (operands, named[0]) if named else (operands[:-1], operands[-1])
    if program == "rsync":
        deletes = any(option.startswith("--del") for option, _ in arguments.options)
        return [Writing(target, replaces=deletes, recursive=deletes)]
    # The target is a file that is replaced, or a folder in which files of the sources' names are.
    inside = [Word(target.source, f"{target.form}/{word.form.rstrip('/').rpartition('/')[2]}") for word in sources]
    moved = [Writing(word, removes=True, moves=True) for word in sources if program == "mv"]
    return [Writing(word, replaces=True) for word in (target, *inside) if word is target or word.is_literal] + moved
