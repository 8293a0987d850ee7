"""The stand-in for ripgrep, held against the real one."""

import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from treadle.host.grep import matching, program
from treadle.host.grep.patterns import Pattern, PatternError
from treadle.host.grep.walking import Walk
from treadle.host.machine import Machine
from treadle.host.programs import ripgrep_command
from treadle.retrieval.listing import Listing
from treadle.testing import call

EFFORT = int(os.environ.get("TREADLE_TEST_EFFORT", "1"))
RG = str(Path(sys.executable).with_name("rg"))
WORDS = [
    "foo",
    "Foo",
    "bar",
    "def foo",
    "a",
    "b",
    "ab",
    "1",
    "42",
    "_",
    " ",
    "\t",
    "-",
    "(",
    "]",
    ".",
    "订单",
    "é",
    "Ω",
]
ATOMS = r"""foo bar a b F 订 é . \. \( \d \D \w \W \s \S \b \B ^ $ \< \> [ab] [^a] [a-f\d] [^\W_] []a] [a-] [[:alpha:]]
    [[:^digit:]] [\w&&[^a]] [a-z--[fo]] [^a[b-f]] \p{Han} \pL \P{Lu} \p{Greek}
    \x61 \x{8ba2} \u00e9 \t \- \_ } ]""".split()  # noqa: SIM905
NAMES = ["a", "b.py", "c.log", "build", ".hid", "文 件", "[x]", "ab"]
RULES = ["a", "*.log", "!c.log", "/a", "build/", "!build", "a/b.py", "**/a/*", "a/**", "a/**/ab", "*", "!*/", "!*.py"]
RULES += ["[ab]", "[!a]b", "?b", "# a", r"\[x]", "*.{py,log}", "文*", "ab  ", "a**", ".*", "/*/b.py", "[", "!/a/"]


@pytest.fixture
def without_ripgrep(monkeypatch):
    def switch():
        monkeypatch.setattr(Machine, "ripgrep", lambda self: ripgrep_command(None))
        monkeypatch.setattr("treadle.retrieval.listing.trusted_program", lambda *_: None)

    return switch


def some_pattern(chance, depth=2):
    def piece():
        if depth and chance.random() < 0.25:
            atom = chance.choice(["(", "(?:", "(?i:", "(?-i:"]) + some_pattern(chance, depth - 1) + ")"
        else:
            atom = chance.choice(ATOMS)
        return atom + chance.choice(["", "", "", "", "*", "+", "?", "{2}", "{1,2}?"])

    branches = ("".join(piece() for _ in range(chance.randint(1, 3))) for _ in range(chance.choice([1, 1, 2])))
    return chance.choice(["", "", "", "(?i)"]) + "|".join(branches)


def some_text(chance, lines, ending="\n"):
    return "".join("".join(chance.choices(WORDS, k=chance.randint(0, 5))) + ending for _ in range(lines))


def test_patterns_match_the_same_lines(write):
    chance = random.Random(1)
    write("f", text := some_text(chance, 60))
    for _ in range(60 * EFFORT):
        source = some_pattern(chance)
        theirs = subprocess.run([RG, "--no-config", "--crlf", "-ne", source, "f"], capture_output=True, text=True)
        pattern = Pattern(source, ignore_case=False, dot_all=False)
        ours = [line.number for line in matching.lines_of([text], pattern) if line.spans]
        assert ours == [int(row.partition(":")[0]) for row in theirs.stdout.splitlines()], source
        assert matching.count_in(text, pattern) == len(ours)


@pytest.mark.parametrize(
    "source", ["f(", "a)", "[a", "*a", "a{", "[b-a]", r"(a)\1", "a(?=b)", "\\", r"\q", r"\p{No such}"]
)
def test_the_same_patterns_are_refused(source, write):
    write("f", "a\n")
    assert subprocess.run([RG, "--no-config", "-e", source, "f"], capture_output=True).returncode == 2
    with pytest.raises(PatternError):
        Pattern(source, ignore_case=False, dot_all=False)


def test_ignore_files_hide_the_same_files(write, project, monkeypatch):
    for seed in range(15 * EFFORT):
        chance, top = random.Random(seed), project / str(seed)
        folders = [top.joinpath(*chance.choices(NAMES, k=chance.randint(0, 3))) for _ in range(8)] + [top]
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
        for folder in folders:
            for path in (folder / name for name in chance.sample(NAMES, 4)):
                path.touch()
            (folder / f"link{chance.random()}").symlink_to(top)
            for name in (".gitignore", ".gitignore", ".ignore", ".rgignore", ".git/info/exclude"):
                if chance.random() < 0.25:
                    write(folder / name, chance.choice(["\n", "\r\n"]).join(chance.sample(RULES, 3)))
        write("~/.config/git/ignore", chance.choice(["", "*.log", "build/"]))
        monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
        monkeypatch.chdir(chance.choice(folders))
        for in_git in (True, False):
            flags = [] if in_git else ["--no-require-git", "--no-ignore-parent"]
            theirs = subprocess.run([RG, "--files", "--hidden", "-g!.git", *flags], capture_output=True, text=True)
            ours = Walk([".git"], "", needs_git=in_git, heeds_parents=in_git).files()
            assert sorted(ours) == sorted(theirs.stdout.splitlines()), (seed, in_git)
        monkeypatch.chdir(project)
        shutil.rmtree(top)


def test_the_tools_answer_the_same(play, write, project, without_ripgrep):
    chance = random.Random(2)
    for name, encoding, ending in [("a.py", "utf-8", "\n"), ("b.py", "utf-16", "\r\n"), ("sub/c.md", "gbk", "\r\n")]:
        write(name, some_text(chance, 25, ending).encode(encoding))
    for name in (".hidden", "sub/left.out", "secret", "re.py", "-", "two\nlines"):
        write(name, some_text(chance, 5) + "foo")
    write("binary", b"foo\n\0foo\n")
    write(".gitignore", "*.out\n")
    steps = [
        call("Glob", pattern="**/*"),
        call("Grep", pattern="a", type="nosuch"),
        call("Grep", pattern="订单", path="sub"),
    ]
    for _ in range(6 * EFFORT):
        pattern = chance.choice(["foo", "a.?b", r"\d+$", r"a\n\w", "^.oo", r"bar\s+\S", "foo.*?42", "订单|é"])
        options = [("-i", True), ("-C", 1), ("-A", 2), ("-o", True), ("multiline", True), ("type", "py"), ("offset", 2)]
        options += [("output_mode", "count"), ("head_limit", 3), ("path", "a.py"), ("path", "sub")]
        steps.append(call("Grep", pattern=pattern, **dict(chance.sample(options, 2))))

    def answers():
        (listing := Listing(project)).check()
        results = play(*steps, disallowed_tools=["Read(secret)"])
        return [sorted(listing.stamps), *(result.text.removeprefix("rg: ") for result in results)]

    theirs = answers()
    without_ripgrep()
    for step, mine, real in zip([None, *steps], answers(), theirs, strict=True):
        assert mine == real, step


@pytest.mark.parametrize("has_ripgrep", [True, False])
def test_odd_files_are_searched_and_no_link_is_followed(play, write, without_ripgrep, has_ripgrep):
    for name in ("-", "two\nlines", "secret/in\nside", "binary"):
        write(name, "foo\n" + "\0" * (name == "binary"))
    os.symlink("secret", "link")
    os.mkfifo("pipe")
    if not has_ripgrep:
        without_ripgrep()
    steps = [call("Grep", pattern="foo", **more) for more in ({}, {"multiline": True}, {"path": "binary"})]
    lines, across, binary = (result.text for result in play(*steps, disallowed_tools=["Read(secret/**)"]))
    assert lines == across == "-:1:foo\ntwo\nlines:1:foo"
    assert "Lines of a binary file are not shown" in binary


@pytest.fixture
def impatient(monkeypatch):
    *start, code, folder = ripgrep_command(None)
    code = code.replace("sys.exit(", f"sys.modules[{program.__name__!r}]._PATIENCE = 0.1; sys.exit(")
    monkeypatch.setattr(Machine, "ripgrep", lambda self: [*start, code, folder])


def test_a_pattern_that_backtracks_is_given_up(play, write, impatient):
    write("slow", "a" * 60 + "!\n")
    write("quick", "a\n")
    stuck, without = play(call("Grep", pattern="(a+)+$"), call("Grep", pattern="(a+)+$", glob="!slow"))
    assert stuck.is_error
    assert "too long to match in slow" in stuck.text
    assert "`search` extra" in stuck.text
    assert without.text == "quick:1:a"


def test_getting_stuck_tells_nothing_about_a_denied_file(play, write, impatient):
    write("secret", "a" * 60 + "!\n")
    (result,) = play(call("Grep", pattern="(a+)+$"), disallowed_tools=["Read(secret)"])
    assert result.text.startswith("No matches")


def test_an_ignore_file_that_backtracks_is_blamed(play, write, impatient):
    write(".gitignore", "*a" * 12 + "*b\n")
    write("a" * 60, "")
    (result,) = play(call("Glob", pattern="*"))
    assert "A pattern in an ignore file" in result.text


@pytest.mark.parametrize("block", [7, 60])
def test_skipping_ahead_loses_no_match_and_no_context(write, monkeypatch, block):
    monkeypatch.setattr(matching, "_BLOCK", block)
    write("f", text := some_text(random.Random(3), 300, "\r\n"))
    pattern, lines = Pattern("42.*Ω", ignore_case=False, dot_all=False), text.splitlines()
    matched = [number for number, line in enumerate(lines, 1) if pattern.whole.search(line)]
    assert matched
    for before, after in ((0, 0), (2, 0), (1, 3)):
        near = [row for row in enumerate(lines, 1) if any(at - before <= row[0] <= at + after for at in matched)]
        blocks, margin = matching.blocks_of("f", "auto", whole=False, on_block=list), max(before, after)
        for found in (matching.lines_of(blocks, pattern, margin), matching.lines_across(text, pattern, margin)):
            assert [line[:2] for line in matching.in_context(found, before, after, None)] == near
