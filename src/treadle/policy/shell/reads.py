"""The programs that only read, and the options that would make them do more."""

import re
from collections.abc import Sequence

from msgspec import Struct

from treadle.policy.shell.arguments import Arguments
from treadle.policy.shell.find import Find
from treadle.policy.shell.words import Word

HERE = Word.of(".")


class Reading(Struct, frozen=True):
    """What a command reads. Unless it is `pure`, it may do other things too."""

    paths: Sequence[Word] = ()
    contents: bool = True  # or only names and sizes
    pure: bool = True


class _Reader(Struct, frozen=True):
    valued: str = ""  # options whose value is no file
    never: str = ""  # options that write, run something, or name more files
    pattern: str = ""  # the first operand is no file, unless one of these options is given
    contents: bool = True
    here: bool = False  # with no operand, it reads the current folder
    second_is_output: bool = False  # whether it writes to its second operand


_GREP = _Reader(
    "-e -m -A -B -C -d -D --regexp --include --exclude --exclude-dir", "-f --file --exclude-from", "-e --regexp"
)
_LISTS = "--files0-from"
_READERS = {
    **dict.fromkeys(("cat", "tac", "nl", "rev", "od", "hexdump", "strings", "cmp", "comm", "zcat"), _Reader()),
    **dict.fromkeys(("expand", "fold", "md5sum", "sha1sum", "sha256sum", "sha512sum", "shasum", "cksum"), _Reader()),
    **dict.fromkeys(("head", "tail"), _Reader("-n -c")),
    **dict.fromkeys(("grep", "egrep", "fgrep"), _GREP),
    "base64": _Reader("-w", "-o --output"),
    "column": _Reader("-s -o"),
    "cut": _Reader("-d -f -c -b"),
    "paste": _Reader("-d"),
    "diff": _Reader("-U -x -I", "-X --exclude-from --from-file --to-file"),
    "sort": _Reader("-t -k -S", f"-o -T --output --compress-program --temporary-directory {_LISTS}"),
    "uniq": _Reader("-f -s -w", second_is_output=True),
    "xxd": _Reader("-l -s -c -g", second_is_output=True),
    "jq": _Reader("--indent", "-f -L --from-file", "--args"),
    "rg": _Reader(
        "-e -g -t -T -m -A -B -C -M -r --regexp --glob --type --replace",
        "-f -z --file --pre --search-zip --hostname-bin --ignore-file",
        "-e --regexp --files",
        here=True,
    ),
    "wc": _Reader(never=_LISTS, contents=False),
    "file": _Reader(never="-C -f -m --compile --files-from --magic-file", contents=False),
    "stat": _Reader("-c --format", contents=False),
    "ls": _Reader("-I", contents=False, here=True),
    "du": _Reader("-d", f"-X {_LISTS}", contents=False, here=True),
    "tree": _Reader("-L -I -P", "-o -R --fromfile", contents=False, here=True),
}
# These open no file that an argument names.
_READ_NO_FILE = frozenset(
    """: true false echo pwd cd pushd popd dirs exit return break continue shift sleep seq expr tr yes basename dirname
    realpath readlink which type whereis whoami id groups uname arch nproc uptime free df ps pgrep printenv locale tty
    jobs cal""".split()  # noqa: SIM905
)
_VERSION_QUERY = re.compile(
    r"(python[\d.]*|pip3?|node|npm|uv|gcc|g\+\+|clang|make|cmake|ruby|perl|bash|cargo|rustc|java|php) --version"
    r"|python[\d.]* -V|(node|npm|ruby|php) -v|java -version|go version"
    r"|pip3? (list|freeze|show( \w[\w.-]*)+)|npm (ls|list)( --depth=\d| \w[\w.-]*)*"
)
_SED_ADDRESS = r"(?:[\d$~+]+|/(?:[^/\\\n\[]|\\.|\[[^\]/\n]+\])*/I?)"
_SED_SUBSTITUTION = (
    r"s(?P<mark>[/|#,@])(?:(?:(?!(?P=mark))[^\\\n\[]|\\.|\[(?:(?!(?P=mark))[^\]\n])+\])*(?P=mark)){2}[gpiI\d]*"
)
_SED_READS = re.compile(
    rf"(?>[\s;}}]*+(?:{_SED_ADDRESS}(?:,{_SED_ADDRESS})?)?\s*+!?(?:\{{|(?:[pdqQ=lnN]|{_SED_SUBSTITUTION})(?=[\s;}}]|$)))*+[\s;}}]*"
)
_AWK_DOES_MORE = re.compile(r"system|getline|ARGV|@\s*(load|include|\w+\s*\()|\\\n")
# These do more than read, but what they read is plain to see.
_ALSO_READ = frozenset({"cp", "mv", "less", "more", "bat", "source", ".", "scp", "rsync", "tar", "zip", "gzip", "ln"})


def reading_of(program: str, rest: Sequence[Word]) -> Reading | None:
    """None if nothing is known about what the program reads."""
    if program in _READ_NO_FILE:
        return Reading()
    if program in _READERS:
        return _by_table(_READERS[program], program, rest)
    if program == "find":
        find = Find(rest)
        return Reading(find.starts, contents=bool(find.commands), pure=not find.acts)
    if program == "sed":
        arguments = Arguments(rest, "-e --expression")
        scripts, files = sed_parts(arguments)
        plain = arguments.has_only("-n -E -r -e -s -z --quiet --expression") and not arguments.uncertain
        return Reading(files, pure=plain and all(s.is_literal and _SED_READS.fullmatch(s.text) for s in scripts))
    if program in ("awk", "gawk", "mawk"):
        arguments = Arguments(rest, "-F -v", options_first=True)
        plain = arguments.has_only("-F -v") and not arguments.uncertain
        return Reading(arguments.operands[1:], pure=plain and all(map(_awk_only_reads, arguments.operands[:1])))
    if program in _ALSO_READ:
        operands = Arguments(rest).operands
        return Reading(operands[:-1] if program in ("cp", "mv", "scp", "rsync", "ln") else operands, pure=False)
    return Reading() if _changes_nothing(program, rest) else None


def sed_parts(arguments: Arguments) -> tuple[list[Word], list[Word]]:
    """The scripts and the files."""
    scripts = arguments.values("-e --expression")
    return (scripts, arguments.operands) if scripts else (arguments.operands[:1], arguments.operands[1:])


def _by_table(reader: _Reader, program: str, rest: Sequence[Word]) -> Reading:
    arguments = Arguments(rest, reader.valued)
    starts_with_pattern = reader.pattern and not arguments.has(reader.pattern)
    files = arguments.operands[1:] if starts_with_pattern else arguments.operands
    here = reader.here or (program.endswith("grep") and arguments.has("-r -R --recursive"))
    writes = reader.second_is_output and (len(files) > 1 or not all(word.is_literal for word in files))
    # What an expansion could add to wc or du shows no file's content.
    barred = arguments.has(reader.never) if program in ("wc", "du") else arguments.may_have(reader.never)
    return Reading([HERE] if here and not files else files, reader.contents, pure=not (writes or barred))


def _awk_only_reads(program: Word) -> bool:
    after_print = program.text.partition("print")[2].replace("||", "")
    return program.is_literal and not _AWK_DOES_MORE.search(program.text) and not re.search("[>|]", after_print)


def _changes_nothing(program: str, rest: Sequence[Word]) -> bool:
    texts = [word.text for word in rest]
    match program:
        case "printf":  # -v assigns, and its subscript can run commands
            return bool(rest) and rest[0].is_literal and not texts[0].startswith("-v") and "%n" not in texts[0]
        case "test" | "[":
            return not any(word.text == "-v" or word.splits for word in rest)
        case "date":
            return all(text.startswith(("+", "-I", "--iso", "--rfc")) or text in ("-u", "-R") for text in texts)
        case "set":
            return all(re.fullmatch(r"[-+][euxo]+|pipefail|errexit|nounset", text) for text in texts)
        case "command":
            return texts[:1] in (["-v"], ["-V"])
        case "env" | "hostname" | "wait":
            return not rest
    return _VERSION_QUERY.fullmatch(" ".join([program, *texts])) is not None
