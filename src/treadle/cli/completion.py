"""`treadle completion`. The scripts only ask Treadle, so they never fall behind its flags."""

import argparse
from collections.abc import Iterable
from glob import glob
from importlib import import_module
from pathlib import Path

from treadle.cli import SUBCOMMANDS
from treadle.cli.parser import Parser

_SCRIPTS = {
    "bash": """\
_treadle() {
  local IFS=$'\\n'
  COMPREPLY=($("${COMP_WORDS[0]}" completion --words "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null))
}
complete -o default -F _treadle treadle""",
    "zsh": """\
#compdef treadle
_treadle() {
  local -a found
  found=(${(f)"$(${words[1]} completion --words "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $#found )); then compadd -a found; else _files; fi
}
if [[ $funcstack[1] == _treadle ]]; then _treadle "$@"; else compdef _treadle treadle; fi""",
    "fish": """\
function __treadle_words
    set -l before (commandline -opc)
    set -l current (commandline -ct)
    treadle completion --words $before[2..-1] "$current" 2>/dev/null
    or __fish_complete_path "$current"
end
complete -c treadle -f -a '(__treadle_words)'""",
}
_MOST_SESSIONS = 30


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="treadle completion",
        description='Print a completion script. For bash, put this in ~/.bashrc: eval "$(treadle completion bash)"',
    )
    parser.add_argument("shell", choices=list(_SCRIPTS))
    return parser


def main(arguments: list[str]) -> int:
    if arguments[:1] != ["--words"]:
        print(_SCRIPTS[build_parser().parse_args(arguments).shell])
        return 0
    *before, current = arguments[1:] or [""]
    found = [word for word in _candidates(before, current) if word.startswith(current)]
    print(*found, sep="\n", end="\n" if found else "")
    return 0 if found else 1


def _candidates(before: list[str], current: str) -> Iterable[str]:
    name = before[0] if before and before[0] in SUBCOMMANDS else "run"
    module = import_module(f"treadle.cli.{name}")
    apart: dict[str, argparse.ArgumentParser] = getattr(module, "subcommands", dict)()
    if len(before) == 1 and (begun := [word for word in apart if word.startswith(current)]):
        return [*begun, *glob("*")]  # the shell offers files only if we offer nothing
    parser: argparse.ArgumentParser = apart.get("".join(before[1:2])) or module.build_parser()
    for word in before:
        nested = (action.choices for action in parser._actions if isinstance(action, argparse._SubParsersAction))
        parser = next(nested, {}).get(word, parser)
    flags = {flag: action for action in parser._actions for flag in action.option_strings}
    if current.startswith("-"):
        return [flag for flag, action in flags.items() if action.help != argparse.SUPPRESS]
    if before and (action := flags.get(before[-1])) and action.nargs != 0:
        return _values(action)
    positional = [value for action in parser._actions if not action.option_strings for value in _values(action)]
    return positional if before else SUBCOMMANDS


def _values(action: argparse.Action) -> list[str]:
    if action.metavar == "ID":
        from treadle.store.sessions import LATEST, Sessions

        return [LATEST, *Sessions(Path.cwd().resolve()).ids()[:_MOST_SESSIONS]]
    if action.metavar == "MODEL":
        from treadle.providers.vendors import ALIASES, PROVIDERS

        usual = (f"{name}/{provider.default_model}" for name, provider in PROVIDERS.items() if provider.title)
        return [*ALIASES, "local", *usual]
    return list(action.choices or ())
