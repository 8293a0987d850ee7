"""The public surface is as tests/data/promises has it. docs/compatibility.md says what may change."""

import json
import os
import re

import pytest
from support import surface
from support.processes import treadle
from support.server import Say, use

FOLDER = surface.ROOT / "tests/data/promises"
HEAD = "# Made by scripts/promises. Lines may be added or gain choices. None may be taken away or changed.\n"


def keep_to(name, lines):
    path, actual = FOLDER / f"{name}.txt", HEAD + "".join(f"{line}\n" for line in lines)
    promised = path.read_text(encoding="utf-8")
    if broken := surface.breaks(promised, actual):
        advice = "Users rely on these. Keep the old form working, and add the new one beside it as an option."
        pytest.fail("\n".join([*broken, advice]), pytrace=False)
    if os.environ.get("TREADLE_TEST_PROMISE"):
        path.write_text(actual, encoding="utf-8")
    else:
        assert actual == promised, "An addition is kept for good. If users need it, run scripts/promises."


@pytest.mark.parametrize("name", ["library", "commands", "settings", "variables", "routes"])
def test_what_is_declared(name):
    keep_to(name, getattr(surface, name)())


def test_what_commands_print_and_exit_with(server, write):
    write("a.py", "def swim(): ...\n")
    write("suite.yaml", "cases: [{name: a, prompt: Hi., assert: [{answer_contains: Hello}]}]")
    write("paused.yaml", "steps: {go: {approve: Go on}}")
    work = (use("Read", file_path="a.py"), use("Write", file_path="b.py", content="b"), Say("Done."))
    lines = []
    for command, *replies in [
        ("-p Go. --output-format json", *work),
        ("-p Go. --output-format stream-json", *work),
        ("audit latest --json",),
        ("trace latest --json",),
        ("why latest --json",),
        ("sessions list --json",),
        ("usage --json",),
        ("memory add Otters. --json",),
        ("memory list --json",),
        ("index search swim --json",),
        ("index search nothing",),
        ("models anthropic --offline --json",),
        ("complete a.py:1:5 --json", Say("x")),
        ("eval suite.yaml --json", Say("Goodbye.")),
        ("workflow run paused.yaml --output-format json",),
        ("-p Go. --max-turns 1", *work),
        ("-p Go. --no-such-flag",),
    ]:
        server.play(*replies)
        done = treadle(*command.split())
        lines += [f"treadle {command}", f"    exits with {done.returncode}"]
        if "json" in command:
            values = [json.loads(one) for one in re.split(r"\n(?=[{\[])", done.stdout)]
            lines += surface.indented(sorted({line for one in values for line in shape_by_type(one)}))
    keep_to("output", lines)


def shape_by_type(value):
    return surface.shape_of(value, value.get("type", "") if isinstance(value, dict) else "")


def test_the_manual_names_all_that_the_library_promises():
    manual = "".join(path.read_text(encoding="utf-8") for path in surface.ROOT.glob("docs/*.md"))
    code = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`\n]+`", manual, re.DOTALL))))
    names = re.findall(r"(?m)^ +(?:class |(?:async )?def |\d+\. )?([A-Za-z]\w*)", "\n".join(surface.library()))
    assert sorted(set(names) - code - {kind.__name__ for kind in surface.RETURNED} - {"other", "args"}) == []
    page = (surface.ROOT / "docs/library.md").read_text(encoding="utf-8")
    rows = re.findall(r"(?m)^\| `(\w+)` \| (.*) \|$", page.partition("| Class | Members |")[2])
    assert {name: re.sub("[`,]", "", members) for name, members in rows} == surface.NOT_PROMISED


BEFORE = "def run\n    1. prompt: str (required)\n    mode: a | b = a\nserver: object\n"


@pytest.mark.parametrize(
    ("old", "new", "is_broken"),
    [
        ("a | b", "a | b | c", False),
        (" (required)", " = ''", False),
        ("server:", "    fast: bool = False\nserver:", False),
        ("server:", "def stop\n    1. why: str (required)\nserver:", False),
        ("object\n", "object\nserver.jwt: object\nserver.jwt.issuer: string (required)\n", False),
        ("a | b", "a", True),
        ("= a", "= b", True),
        ("1. prompt", "2. prompt", True),
        ("def run", "def go", True),
        ("def run", "async def run", True),
        ("server:", "    fast: bool (required)\nserver:", True),
        ("object\n", "object\nserver.port: integer (required)\n", True),
    ],
)
def test_what_counts_as_a_break(old, new, is_broken):
    assert bool(surface.breaks(BEFORE, BEFORE.replace(old, new))) == is_broken
