"""The files that well-known programs change."""

from collections.abc import Sequence

from msgspec import Struct

from treadle.policy.shell.arguments import Arguments
from treadle.policy.shell.reads import find_starts, sed_parts
from treadle.policy.shell.words import Word, quoted


class Writing(Struct, frozen=True):
    path: Word
    replaces: bool = False  # whether what is there now is lost
    removes: bool = False  # the name itself goes, so a link is not followed
    recursive: bool = False
    only: Sequence[str] = ()  # of all that is under the path, only what these globs name


_TARGET = "-t --target-directory"


def writings_of(program: str, rest: Sequence[Word]) -> list[Writing]:
    arguments = Arguments(rest, {"truncate": "-s -r", "sed": "-e --expression", "mkdir": "-m"}.get(program, ""))
    operands = arguments.operands
    match program:
        case "rm" | "unlink" | "rmdir":
            recursive = program == "rm" and arguments.has("-r -R --recursive")
            return [Writing(word, program != "rmdir", True, recursive) for word in operands]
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
            return [Writing(Word(w.source[3:], quoted(w.text[3:])), True) for w in rest if w.text.startswith("of=")]
        case "find" if _deletes(texts := [word.text for word in rest]):
            simple = not {"!", "-not", "-path", "-regex"}.intersection(texts)
            names = [texts[at + 1] for at, text in enumerate(texts[:-1]) if simple and text in ("-name", "-iname")]
            return [Writing(word, True, recursive=True, only=names or ["*"]) for word in find_starts(rest)]
    return []


def _deletes(texts: Sequence[str]) -> bool:
    return "-delete" in texts or any(
        texts[at].startswith("-exec") and text == "rm" for at, text in enumerate(texts[1:])
    )


def _copies(program: str, arguments: Arguments) -> list[Writing]:
    operands, named = arguments.operands, arguments.values(_TARGET)
    if not named and len(operands) < 2:
        return []
    sources, target = (operands, named[0]) if named else (operands[:-1], operands[-1])
    if program == "rsync":
        deletes = any(option.startswith("--del") for option, _ in arguments.options)
        return [Writing(target, deletes, recursive=deletes)]
    # The target is a file that is replaced, or a folder in which files of the sources' names are.
    inside = [Word(target.source, f"{target.form}/{word.form.rstrip('/').rpartition('/')[2]}") for word in sources]
    moved = [Writing(word, removes=True) for word in sources if program == "mv"]
    return [Writing(word, replaces=True) for word in (target, *inside) if word is target or word.is_literal] + moved
