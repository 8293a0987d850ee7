import logging
import re
import shlex
from argparse import ArgumentParser
from importlib import import_module
from itertools import groupby, takewhile
from pathlib import Path

import pytest

from treadle.cli import SUBCOMMANDS
from treadle.cli.claude_flags import parse_with_claudes
from treadle.cli.run import build_parser, check_flags

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text(encoding="utf-8") for path in [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]}
EXAMPLES = sorted(code for text in PAGES.values() for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL))
MANUAL = PAGES | {path: path.read_text(encoding="utf-8") for path in sorted(ROOT.glob("examples/*/README.md"))}


@pytest.mark.parametrize("code", EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_runs(server, home, code):
    exec(code, {"__name__": "example"})
    assert '"status":"done"' in next(home.rglob("*.jsonl")).read_text()


def anchors(page):
    """As GitHub makes them from headings. A heading that repeats is numbered."""
    found = set()
    for heading in re.findall(r"(?m)^#+ (.*)", re.sub(r"(?ms)^ *```.*?^ *```$", "", page)):
        slug = re.sub(r"\]\(.*?\)|[^\w -]", "", heading.strip().lower()).replace(" ", "-")
        found.add(next(name for name in (slug, *(f"{slug}-{n}" for n in range(1, 99))) if name not in found))
    return found


def broken_links(path, text):
    for link in re.findall(r"\]\((?!http)([^)]+)\)", text):
        name, _, anchor = link.partition("#")
        target = path.parent / name if name else path
        if not target.exists() or (anchor and anchor not in anchors(target.read_text(encoding="utf-8"))):
            yield link


def test_links_lead_somewhere():
    assert [(path.name, link) for path, text in MANUAL.items() for link in broken_links(path, text)] == []


def test_a_broken_link_is_noticed(tmp_path):
    page = tmp_path / "a.md"
    text = "# `a` 用法, too\n## A\n## A\n```sh\n# code\n```\n[](#a-用法-too) [](a.md#a-1) [](#code) [](b.md)"
    page.write_text(text, encoding="utf-8")
    assert list(broken_links(page, text)) == ["#code", "b.md"]


def treadle_commands(page):
    """The arguments of each `treadle` that a block of shell starts, also after variables or another program's --."""
    for kind, block in re.findall(r"```(sh|bash|console)\n(.*?)```", page, re.DOTALL):
        script = block.replace("\\\n", " ")
        lines = re.findall(r"(?m)^\$ (.*)", script) if kind == "console" else script.splitlines()
        lexer = shlex.shlex("\n; ".join(lines), posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        for _, group in groupby(lexer, lambda word: word in (";", "|", "&", "&&", "||", "(", ")")):
            words = list(group)
            for at in (at for at, word in enumerate(words) if word == "treadle"):
                if all("=" in word for word in words[:at]) or words[at - 1] in ("--", "run"):
                    yield list(takewhile(lambda word: word not in ("<", "<<", ">", ">>", ">&"), words[at + 1 :]))


class ParsedError(Exception):
    """Ends a subcommand once its parser is done. It holds the flags that were left over."""


def parse(arguments):
    """Through the subcommand's own `main`, which may fill in a default action, but no further than its parser."""
    if not arguments or arguments[0] not in SUBCOMMANDS:
        parser = build_parser()
        args = parse_with_claudes(parser, arguments)
        check_flags(args, parser, is_headless=args.print)
        raise ParsedError(*re.findall(r"^[a-z]+$", "".join(arguments[:1])))  # one word is a wrong subcommand

    def stop_after(method, parser, *words):
        patch.undo()
        parsed = getattr(parser, method)(*words)
        raise ParsedError(*(word for word in (parsed[1] if method == "parse_known_args" else ()) if word[0] == "-"))

    with pytest.MonkeyPatch.context() as patch:
        for method in ("parse_args", "parse_known_args", "parse_intermixed_args"):
            patch.setattr(ArgumentParser, method, lambda *given, method=method: stop_after(method, *given))
        import_module(f"treadle.cli.{arguments[0]}").main(arguments[1:])


def is_accepted(arguments):
    """A parser that refuses says why on stderr."""
    with pytest.raises((ParsedError, SystemExit)) as end:
        parse(arguments)
    return end.value.args in ((), (0,))


def test_every_command_is_accepted(caplog):
    caplog.set_level(logging.INFO, "treadle")  # as `treadle memory` does; the fixture puts it back
    commands = [(path.name, arguments) for path, text in MANUAL.items() for arguments in treadle_commands(text)]
    assert len(commands) > 50
    assert [(page, shlex.join(arguments)) for page, arguments in commands if not is_accepted(arguments)] == []


def test_a_wrong_command_is_noticed():
    page = """```sh
treadle undo --dry-run > out  # it's fine
docker run -t treadle --wrong
ls | A=1 treadle -p "a; b" \\
  --max-turns many
treadle eval add; treadle sesions; treadle mcp list --wrong
other add treadle -- treadle mcp serve --wrong
```
```console
$ treadle audit --by nobody
treadle printed --this
```"""
    verdicts = [(arguments[0], is_accepted(arguments)) for arguments in treadle_commands(page)]
    assert verdicts == [("undo", True), *((name, False) for name in ("-p", "eval", "sesions", "mcp", "mcp", "audit"))]


def test_every_flag_is_in_the_manual():
    flags = set(re.findall(r"(?m)^  (?:-\w\b[^-]*)?(--[\w-]+)", build_parser().format_help())) - {
        "--help",
        "--version",
        "--print",
    }
    assert [flag for flag in flags if flag not in PAGES[ROOT / "docs/command.md"]] == []
