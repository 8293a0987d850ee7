"""What a shell command is for, and what its output says, as far as a glance can tell."""

import re
from typing import Literal

from treadle.features.verify.reports import read_report

Purpose = Literal["test", "check", "look", "other"]

_LONGEST = 1_000
_WRAPPERS = (
    r"(?:(?:\w+=\S*|sudo|env|time|exec|npx|bunx|timeout \S+|(?:uv|poetry|pdm|pipenv) run|bundle exec"
    r"|\S*python[\d.]* -m)\s+){0,8}"
)
_SETTING_UP = {"cd", "export", "set", "source", ".", "echo", "printf", "true", "sleep", ""}
_LOOKING = {
    *("ls", "cat", "head", "tail", "find", "grep", "egrep", "rg", "wc", "sort", "uniq", "tree", "stat", "file", "pwd"),
    *("which", "type", "command", "test", "[", "diff", "cmp", "pgrep", "git status", "git diff", "git log", "git show"),
}
_NEVER_CHECKING = {"git", "rm", "mv", "cp", "mkdir", "touch", "chmod", "sed", "tee", "curl", "wget", "pip", "pip3"}
_TESTING = r"(?i)(?<![a-z])((py|unit|vi|c)?tests?|jest|mocha|r?spec|phpunit|tox|nox)(?![a-z])"
_CHECKING = r"(?i)(?<![a-z])(check|verify|lint|build|compile|make|mypy|ruff|eslint|tsc|vet|clippy|gcc|javac)(?![a-z])"
_FAILED_TEST = r"(?m)^[ \t]{0,12}(?:FAIL(?:ED)?:? +(?!\()(\S+)|not ok \d+ - (.+)|[✕✖×] (?!failing tests)([^(\n]+))"
_FAILING_TOTAL = r"(?m)\b[1-9]\d{0,6} (failed|failing)\b|^FAILED \(|^# fail [1-9]|^FAIL\b|^test result: FAILED"
_NO_PROGRAM = (
    r"([^\s:]{1,80}): (?:command not found|not found|未找到命令)|env: ['‘]?([^\s:'’]{1,80})['’]?: No such file"
    r"|make(?:\[\d+\])?: ([\w.+-]{1,80}): No such file|spawn(?:Sync)? (\S{1,80}) ENOENT"
    r"|child_exception_type.*\nFileNotFoundError: .*'([^'\n]{1,80})'|exec: \"(\S{1,80})\": executable file not found"
)
_NO_PACKAGE = r"No module named '?(\w{1,80})|Cannot find (?:module|package) '([\w@][^'\n]{0,80})'"
_NO_FILE = (
    r"(?:can't open file|cannot access|cannot stat) ['‘]([^'’\n]{1,300})|file or directory not found: (\S{1,300})"
    r"|(?<!\S)([^\s:]{1,300}): No such file or directory|Cannot find module '(/[^'\n]{1,300})"
    r"|(?:cannot|can't) open ([^\s:]{1,300}): No such file"
)
_NO_VARIABLE = (
    r"\b([A-Z]{2,30}_\w{1,60})(?::? (?:is not set|not set|must be set|is required|unbound variable|parameter n))"
    r"|KeyError: '([A-Z]{2,30}_[A-Z_\d]{1,60})'"
)
_NO_TASK = r"(?i)no rule to make target|no makefile found|missing script|no tests (ran|found)|ran 0 tests|package\.json"


def words_of(command: str) -> list[list[str]]:
    """The words of each simple command that does more than prepare, from its program on."""
    parts = re.split(r"&&|\|\||[;|\n]", command[:_LONGEST].partition("<<")[0])
    simple = (re.sub(f"^{_WRAPPERS}", "", part.strip(" \t(){}")).split() for part in parts)
    return [words for words in simple if words and words[0] not in _SETTING_UP]


def program_of(command: str) -> str:
    return next((words[0].rpartition("/")[2] for words in words_of(command)), "")


def purpose_of(command: str) -> Purpose:
    simple = words_of(command)
    acting = [words for words in simple if not _only_looks(words)]
    if not acting:
        return "look" if simple else "other"
    running = (words for words in acting if words[0] not in _NEVER_CHECKING and not {"install", "add"} & {*words})
    named = " ".join(_telling_part(word) for words in running for word in words[:4])
    if re.search(_TESTING, named):
        return "test"
    return "check" if re.search(_CHECKING, named) else "other"


def _telling_part(word: str) -> str:
    """The folders above an absolute path say where the project is kept, and not what the command is for."""
    return word.rpartition("/")[2] if word.startswith(("/", "~")) else word


def _only_looks(words: list[str]) -> bool:
    return words[0] in _LOOKING or words[1:] == ["--version"] or " ".join(words[:2]) in _LOOKING


def failed_tests(output: str) -> frozenset[str]:
    """Their names, from a runner's whole report, or else from single lines, as from a script or through `tail`."""
    lines = ("".join(groups).strip() for groups in re.findall(_FAILED_TEST, output))
    return frozenset(read_report(output).failures or lines)


def reports_failures(output: str) -> bool:
    """For a test whose exit code is lost, as in a pipe."""
    return re.search(_FAILING_TOTAL, output[-2_000:]) is not None


def missing_program(output: str) -> str:
    return _first(_NO_PROGRAM, output)


def missing_package(output: str) -> str:
    return _first(_NO_PACKAGE, output)


def missing_file(output: str) -> str:
    return _first(_NO_FILE, output)


def missing_variable(output: str) -> str:
    return _first(_NO_VARIABLE, output)


def finds_no_task(output: str) -> bool:
    """Whether the project is not built or tested in this way."""
    return re.search(_NO_TASK, output[-2_000:]) is not None


def _first(pattern: str, output: str) -> str:
    found = re.search(pattern, output[-2_000:])
    return "".join(filter(None, found.groups())) if found else ""
