"""Programs that run other commands."""

import re
from collections.abc import Sequence

from msgspec import Struct

from treadle.policy.shell.arguments import Arguments
from treadle.policy.shell.find import Find
from treadle.policy.shell.words import ANY_WORDS, UNKNOWN, UnreadableError, Word

SHELLS = frozenset({"sh", "bash", "dash", "ash", "zsh", "ksh", "rbash", "fish", "csh", "tcsh"})

# These change nothing about what their command may do. For each: its plain options, those with a value, and how
# many operands come before the command.
_TRANSPARENT = {
    "builtin": ("", "", 0),
    "command": ("-p", "", 0),
    "env": ("-i -0 --ignore-environment", "-u --unset", 0),
    "exec": ("-c -l", "", 0),
    "nice": ("-0 -1 -2 -3 -4 -5 -6 -7 -8 -9", "-n --adjustment", 0),
    "nohup": ("", "", 0),
    "stdbuf": ("", "-i -o -e", 0),
    "time": ("-p -v", "-f", 0),
    "timeout": ("-v --foreground --preserve-status", "-k -s --kill-after --signal", 1),
    "xargs": ("-0 -r -t --null --no-run-if-empty", "-d -n -I -L -P --max-args --max-procs", 0),
}
# Any of their words may start a command, or be one.
_RUNNERS = frozenset(
    """sudo doas su runuser sg setsid setpriv chroot unshare nsenter flock watch script strace ltrace gdb valgrind perf
    ionice chrt taskset prlimit setarch linux64 numactl busybox toybox parallel entr hyperfine fakeroot caffeinate
    unbuffer xvfb-run proxychains proxychains4 ssh ssh-agent tmux screen at batch systemd-run logsave npx pnpx bunx uvx
    dotenv cross-env concurrently nodemon watchexec direnv fd fdfind nix-shell""".split()  # noqa: SIM905
)
_RUNNING_SUBCOMMANDS = frozenset({"run", "exec", "x", "dlx", "foreach"})
_REDEFINERS = frozenset({"alias", "enable", "compgen", "complete", "bind", "fc"})
# These take a program's name in the place of a subcommand.
_FRONTS = re.compile(r"uv pip|(pnpm|yarn|bun) (?!(rm|ln|ls|install|test|run|exec|x|dlx)$)\w\S*")
_MOST_SUSPECTS = 40


class Wrapped(Struct, frozen=True):
    """What a wrapper runs. If it is not `transparent`, it must be judged as a program too."""

    transparent: bool = False
    commands: Sequence[Sequence[Word]] = ()
    assignments: Sequence[Word] = ()
    scripts: Sequence[str] = ()
    same_shell: bool = False
    suspects: Sequence[Sequence[Word]] = ()  # guesses, which count against the command but never for it


def unwrap(program: str, rest: Sequence[Word], stdin: Word | None) -> Wrapped | None:
    """None for a program that runs no other. Raises UnreadableError if what it runs cannot be known."""
    if program in _TRANSPARENT:
        return _transparent(program, rest)
    if program in SHELLS:
        return _shell(program, rest, stdin)
    if program == "eval":
        return Wrapped(True, scripts=[_code(Arguments(rest, options_first=True).operands or rest)], same_shell=True)
    if program == "trap":
        return Wrapped(scripts=[_code(Arguments(rest, options_first=True).operands[:1])])
    if program in ("source", ".") and any(map(_is_stream, rest[:2])):
        return Wrapped(True, scripts=[_piped_code(program, stdin, rest[0])], same_shell=True)
    if (program in _REDEFINERS and rest) or (
        program in ("hash", "mapfile", "readarray") and Arguments(rest).may_have("-p -C")
    ):
        raise UnreadableError(f"{program}, which can make one command stand for another")
    if program == "find":
        return _find(rest)
    if program in _RUNNERS:
        return _runner(rest)
    return _guess_from_subcommand(program, rest)


def _guess_from_subcommand(program: str, rest: Sequence[Word]) -> Wrapped | None:
    """For the likes of `python -m x`, `uv run x` and `yarn x`."""
    start = next((place for place, word in enumerate(rest[:4]) if word.text in _RUNNING_SUBCOMMANDS), None)
    if re.fullmatch(r"python[\d.]*", program) and rest and rest[0].text == "-m":
        return Wrapped(suspects=[rest[1:]])
    suspects = [rest] if rest and _FRONTS.fullmatch(f"{program} {rest[0].text}") else []
    if start is not None and program not in ("echo", "grep", "rg"):
        suspects += _runner(rest[start + 1 :]).suspects
    return Wrapped(suspects=suspects) if suspects else None


def _transparent(program: str, rest: Sequence[Word]) -> Wrapped | None:
    plain, valued, skipped = _TRANSPARENT[program]
    arguments = Arguments(rest, valued, options_first=True)
    words = arguments.operands
    if program == "command" and arguments.has("-v -V"):
        return None
    if arguments.uncertain or not all(word.is_literal for word in words[:skipped]):
        raise UnreadableError(f"{program} with an argument that is known only when it runs")
    if not arguments.has_only(f"{plain} {valued}") or (words and words[0].text == "-"):
        if program == "xargs":
            return Wrapped(suspects=_runner([*_filled(rest, ["{}"]), ANY_WORDS]).suspects)
        return _runner([*arguments.values("--split-string"), *(Word.of(w.text.removeprefix("-S")) for w in rest)])
    words, assignments = words[skipped:], []
    while program == "env" and words and "=" in words[0].text and not words[0].splits:
        assignments.append(words.pop(0))
    if program == "xargs" and words:
        marks = [mark.text for mark in arguments.values("-I")]
        words = _filled(words, marks) if marks else [*words, ANY_WORDS]
    same_shell = program in ("builtin", "command")
    return Wrapped(True, [words], assignments, same_shell=same_shell) if words else None


def _shell(program: str, rest: Sequence[Word], stdin: Word | None) -> Wrapped | None:
    words = [Word.of("-" + word.text[1:]) if word.text.startswith("+") else word for word in rest]
    arguments = Arguments(words, "--rcfile --init-file", options_first=True)
    while arguments.options and arguments.has("-o -O") and arguments.operands:  # as in -eo pipefail
        later = Arguments(arguments.operands[1:], options_first=True)
        later.options += [option for option in arguments.options if option[0] not in ("-o", "-O")]
        arguments = later
    operands = [word for word in arguments.operands if word.text != "-"]
    if arguments.has("--version --help"):
        return None
    if arguments.has("-c"):
        script = _code(operands[:1])
    elif arguments.has("-s") or not operands or _is_stream(operands[0]):
        script = _piped_code(program, stdin, *operands[:1])
    elif arguments.uncertain and len(operands) > 1:
        return _runner(operands)
    else:
        return None
    like_bash = program in ("sh", "bash") and arguments.has_only("-c -e -u -x -s --norc --noprofile")
    return Wrapped(like_bash, scripts=[script])


def _find(rest: Sequence[Word]) -> Wrapped | None:
    if any(word.splits for word in rest):
        return Wrapped(suspects=_runner(rest).suspects)
    found = Word("{}", UNKNOWN, is_found=True)
    commands = [[found if word.text == "{}" else word for word in command] for command in Find(rest).commands]
    return Wrapped(commands=[_filled(command, ["{}"]) for command in commands if command]) if commands else None


def _runner(rest: Sequence[Word]) -> Wrapped:
    """Suspects each of the words of being the start of a command."""
    starts = range(min(len(rest), _MOST_SUSPECTS))
    return Wrapped(suspects=[[_without_version(rest[start]), *rest[start + 1 :]] for start in starts])


def _without_version(word: Word) -> Word:
    """As in `npx prisma@latest`."""
    versioned = re.fullmatch(r"([\w-]+)@[\w.^~-]+", word.text)
    return Word.of(versioned[1]) if versioned else word


def _filled(words: Sequence[Word], marks: Sequence[str]) -> list[Word]:
    """With an unknown value in the place of each mark."""
    pattern = "|".join(map(re.escape, marks))
    return [
        Word(word.source, Word.of(re.sub(pattern, UNKNOWN, word.text)).form, word.splits)
        if re.search(pattern, word.text)
        else word
        for word in words
    ]


def _is_stream(word: Word) -> bool:
    return re.search(r"(^|/)(stdin|fd/[^/]+)$", word.text) is not None


def _code(words: Sequence[Word]) -> str:
    if not all(word.is_literal for word in words):
        raise UnreadableError("code that is put together only when it runs")
    return " ".join(word.text for word in words)


def _piped_code(program: str, stdin: Word | None, file: Word | None = None) -> str:
    if stdin is None or (file and _is_stream(file) and file.text != "/dev/stdin"):
        raise UnreadableError(f"code that {program} reads from a pipe")
    return _code([Word.of(stdin.text)])
