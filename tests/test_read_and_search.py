import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from treadle.core.globs import glob_matcher
from treadle.features.files.reading import Page, Window
from treadle.testing import call


def test_a_cut_says_the_length_and_how_to_go_on(play, write):
    write("f", "".join(f"row {n}\n" for n in range(1, 5001)))
    first, second, last, beyond = play(*(call("Read", file_path="f", offset=n) for n in (1, 2001, -2, 6000)))
    assert first.text.endswith("2000\trow 2000\n[Lines 1-2000 of 5000. For more, Read with offset=2001.]")
    assert second.text.startswith("2001\trow 2001\n")
    assert last.text.startswith("4999\trow 4999\n5000\trow 5000\n")
    assert "has 5,000 lines" in beyond.text


@given(st.lists(st.text("ab\n", max_size=8), max_size=8), st.integers(1, 6), st.integers(1, 6))
def test_a_page_does_not_depend_on_how_the_file_is_chunked(pieces, offset, limit):
    page = Page(Window(offset, limit, 1), 10_000)
    page.fill(pieces)
    rows = [f"{n}\t{line}" for n, line in enumerate("".join(pieces).splitlines(), 1)]
    assert (page.rows, page.total) == (rows[offset - 1 :][:limit], len(rows))


def test_a_huge_line_can_be_searched_and_read_anywhere(play, write):
    write("min.js", "a" * 10**6 + "NEEDLE" + "b" * 10**6)
    found, start, middle = play(
        call("Grep", pattern="NEEDLE"),
        call("Read", file_path="min.js"),
        call("Read", file_path="min.js", offset=1, limit=1, column=999_901),
    )
    assert "aNEEDLEb" in found.text
    assert "column=999901" in found.text
    assert "2000006 characters" in start.text
    assert "aNEEDLEb" in middle.text
    assert max(len(found.text), len(start.text)) < 3000


def test_what_is_not_a_text_file(play, write, project):
    write("pkg/a.py", "")
    write("pkg/sub/b.bin", bytes(range(256)))
    os.mkfifo("pipe")
    paths = ("pkg", "pkg/a.py", "pkg/sub/b.bin", "pipe", "pkg/A.py.", "nul\0")
    folder, empty, binary, pipe, typo, nul = (r.text for r in play(*(call("Read", file_path=p) for p in paths)))
    assert folder.split("\n")[1:] == ["a.py", "sub/"]
    assert "empty" in empty
    assert "binary file of 256 bytes" in binary
    assert "pipe" in pipe
    assert "Did you mean a.py?" in typo
    assert "NUL" in nul


def test_a_name_that_is_not_unicode_can_be_listed_and_read(play):
    try:
        with open(b"bad\xff.txt", "w") as file:
            file.write("inside")
    except OSError:
        pytest.skip("this file system refuses such names")
    listed, found, read = play(
        call("Glob", pattern="*"), call("Grep", pattern="inside"), call("Read", file_path="bad\ufffd.txt")
    )
    assert listed.text == "bad\ufffd.txt"
    assert found.text == "bad\ufffd.txt:1:inside"
    assert read.text.endswith("1\tinside")


def test_the_most_relevant_comes_first(play, write):
    write("vendor/lib.py", "def login(): ...\n")
    write("tests/test_a.py", "login()\n" * 9)
    write("a_user.py", "login()\n" * 3)
    write("login_form.py", "login()\n")
    write("z_auth.py", "def login(): ...\n")
    (result,) = play(call("Grep", pattern="login", output_mode="files_with_matches"))
    assert result.text.split() == ["z_auth.py", "login_form.py", "a_user.py", "tests/test_a.py", "vendor/lib.py"]


def test_pages_of_matches_cover_everything_once(play, write):
    for n in range(5):
        write(f"f{n}", "hit\nmiss\n" * 7)
    pages = [
        r.text.split("\n")
        for r in play(*(call("Grep", pattern="hit", head_limit=10, offset=n) for n in range(0, 35, 10)))
    ]
    assert pages[0][-1] == "[10 of 35 matching lines, in 5 files. For more, pass offset=10.]"
    rows = [row for page in pages for row in page[:-1]]
    assert sorted(rows) == sorted(f"f{n}:{line}:hit" for n in range(5) for line in range(1, 14, 2))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"pattern": "TWO", "-i": True, "-C": 1, "glob": "*.py"}, "a.py-1-one\na.py:2:two\na.py-3--three"),
        ({"pattern": "two$", "type": "py", "-A": 1}, "a.py:2:two\na.py-3--three"),
        ({"pattern": "-three"}, "a.py:3:-three"),
        ({"pattern": "one.*?two", "multiline": True}, "a.py:1:one\na.py:2:two"),
        ({"pattern": "t.o", "-o": True, "path": "sub"}, "sub/b.md:1:two"),
        ({"pattern": "two", "output_mode": "count", "glob": "!*.py"}, "sub/b.md:1"),
        ({"pattern": "two", "path": "sub/b.md"}, "sub/b.md:1:a two"),
    ],
)
def test_grep_options(play, write, arguments, expected):
    write("a.py", "one\r\ntwo\r\n-three\r\n")
    write("sub/b.md", "a two\n")
    assert play(call("Grep", **arguments))[0].text == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize("pattern", ["总金额", "total"])
def test_grep_reads_files_as_people_save_them(play, write, encoding, pattern):
    write("a.py", "total = 1  # 订单的总金额\r\n".encode(encoding))
    assert play(call("Grep", pattern=pattern))[0].text == "a.py:1:total = 1  # 订单的总金额"


def test_a_bad_pattern_is_explained(play, write):
    write("a", "x")
    (result,) = play(call("Grep", pattern="f("))
    assert result.is_error
    assert "backslash" in result.text


@pytest.mark.parametrize("in_git", [True, False])
def test_ignored_files_are_skipped_unless_named(play, write, in_git):
    write("../.gitignore", "*\n")
    write(".gitignore", "build/\n*.gen.py\n")
    for name in ("src/a.py", "src/a.gen.py", "build/b.py", ".github/c.py"):
        write(name, "needle\n")
    if in_git:
        subprocess.run(["git", "init", "-q"], check=True)
    names, lines, named = play(
        call("Glob", pattern="**/*.py"),
        call("Grep", pattern="needle", glob="*", output_mode="files_with_matches"),
        call("Glob", pattern="build/*.py"),
    )
    assert names.text.split() == lines.text.split() == ["src/a.py", ".github/c.py"]
    assert named.text == "build/b.py"
    assert play(call("Glob", pattern="src/*.py"))[0].text == "src/a.py"


def test_glob_puts_the_newest_first_and_pages(play, write):
    for n in range(120):
        os.utime(write(f"f{n}.txt", ""), (n, n))
    first, rest = play(call("Glob", pattern="*.txt"), call("Glob", pattern="*.txt", offset=100))
    assert first.text.startswith("f119.txt\nf118.txt")
    assert first.text.endswith("[100 of 120 files. For more, pass offset=100.]")
    assert rest.text.startswith("f19.txt")


@pytest.mark.parametrize(
    ("pattern", "name", "matches"),
    [
        ("*.py", "a/b.py", True),
        ("a/*.py", "a/b/c.py", False),
        ("/*.py", "b/c.py", False),
        ("**/*.{ts,tsx}", "x.tsx", True),
        ("a,b", "a,b", True),
        ("[!a]?.c", "ab.c", False),
        ("app/[id]/page.tsx", "app/[id]/page.tsx", True),
    ],
)
def test_globs(pattern, name, matches):
    assert bool(glob_matcher(pattern).fullmatch(name)) == matches


def test_a_search_cannot_leave_the_project_unasked(play, write, project):
    write("../outside/secret.txt", "needle")
    steps = [call("Glob", pattern="../outside/*"), call("Glob", pattern=f"{project.parent}/**/*.txt")]
    results = play(*steps, call("Grep", pattern="needle", path=".."), permission_mode="default")
    assert ["Permission denied" in result.text for result in results] == [True] * 3


def test_a_file_under_a_read_ban_is_left_out(play, write):
    write(".env", "TOKEN=hidden\n")
    write("code.py", "TOKEN = env\n")
    assert play(call("Grep", pattern="TOKEN"), disallowed_tools=["Read(.env)"])[0].text == "code.py:1:TOKEN = env"


def test_ripgrep_comes_with_the_package(play, write, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    write("a", "needle\n")
    assert play(call("Grep", pattern="needle"))[0].text == "a:1:needle"


def test_the_encoding_is_found_past_a_long_plain_start(play, write):
    write("f", b"x = 1\n" * 200_000 + "# 计算订单\n".encode("gbk"))
    assert play(call("Read", file_path="f", offset=200_001))[0].text.startswith("200001\t# 计算订单")


def test_a_line_full_of_matches_does_not_drown_the_rest(play, write):
    write("a.min.js", "var a=1;" * 300_000)
    write("ok.py", "x\n")
    assert play(call("Grep", pattern="[a-z]"))[0].text.startswith("ok.py:1:x\na.min.js:1:var a=1;")


def test_matches_across_lines_are_counted_and_paged_by_line(play, write):
    write("my dir/f", "foo\r\nbar\r\n" * 3)
    whole, page = play(*(call("Grep", pattern=r"foo\nbar", glob="my dir/*", offset=n) for n in (0, 5)))
    assert len(whole.text.split("\n")) == 6
    assert page.text == "my dir/f:6:bar\n[1 of 6 matching lines, in 1 file.]"


@pytest.mark.parametrize("rule", ["Read(.env)", "Read(./.env)", "Read(./door/*)", "read(./hidden/secre[st])"])
def test_a_ban_holds_through_links(play, write, project, rule):
    write("hidden/secret", "TOKEN\n")
    (project / "door").symlink_to("hidden")
    (project / ".env").symlink_to("hidden/secret")
    assert "denied" in play(call("Read", file_path=".env"), disallowed_tools=[rule])[0].text
