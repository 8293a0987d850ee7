"""The terminal app's pure parts: wrapping, streamed Markdown, diffs, and telling keys from pastes."""

import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prompt_toolkit.keys import Keys

from treadle.core import events
from treadle.core.diffs import unified
from treadle.core.effects import RunCommand
from treadle.core.messages import ToolCall
from treadle.frontends.terminal.drawing.diffs import diff_rows
from treadle.frontends.terminal.drawing.markdown import MarkdownStream, markdown
from treadle.frontends.terminal.drawing.palette import Palette
from treadle.frontends.terminal.drawing.text import paragraph
from treadle.frontends.terminal.inline.keyboard import ESCAPE, KeySorter
from treadle.frontends.terminal.view import View

WORDS = st.sampled_from(["word", "a", "你好", "很长的一句中文，带标点。", "🎉", "👨‍👩‍👧", "é", "x" * 50, "snake_case"])
MARKED = st.tuples(st.sampled_from(["{}", "{}", "**{} b**", "`{} c`", "*{}*", "[{}](u)"]), WORDS)
PROSE = st.lists(MARKED.map(lambda pair: pair[0].format(pair[1])), min_size=1, max_size=25).map(" ".join)
BLOCKS = st.one_of(
    st.tuples(st.sampled_from(["", "", "- ", "  1. ", "> ", "## "]), PROSE).map("".join),
    st.lists(WORDS, max_size=3).map(lambda lines: "\n".join(["```py", *lines, "```"])),
    st.tuples(WORDS, PROSE).map(lambda cells: "| a | b |\n|--|--|\n| {} | {} |\n".format(*cells)),
    st.just(""),
)
WIDTHS = st.integers(16, 100)


def streamed(source, width, piece):
    stream, rows = MarkdownStream(lambda: width), []
    for start in range(0, len(source), piece):
        rows += stream.feed(source[start : start + piece])
        stream.unfinished()
    return rows + stream.finish()


def shown(source, width=60):
    return "\n".join(row.plain for row in markdown(source, width))


@given(st.lists(WORDS).map(" ".join), WIDTHS)
def test_wrapping_fits_and_loses_nothing(text, width):
    rows = paragraph(text, width)
    assert all(row.cell_len <= width for row in rows)
    assert "".join(row.plain for row in rows).replace(" ", "") == text.replace(" ", "")
    assert not any(row.plain.startswith(("，", "。")) for row in rows)


@given(st.lists(BLOCKS, max_size=6).map("\n".join), WIDTHS, st.integers(1, 40))
def test_markdown_says_the_same_however_it_arrives(source, width, piece):
    def letters(rows):
        return re.sub(r"[\s│]", "", "".join(row.plain for row in rows))

    assert letters(streamed(source, width, piece)) == letters(markdown(source, width))


@given(st.text("ab你*_`|-#>[]()\\~ \n\t\r:1.\x1b\u202e", max_size=200), WIDTHS, st.integers(1, 40))
def test_no_markdown_loses_a_letter_or_reaches_the_terminal(source, width, piece):
    painted = "".join(map(Palette("dark").paint, streamed(source, width, piece)))
    assert painted.count("你") >= source.count("你")
    assert not re.search(r"\x1b(?!\[[\d;]*m)|[\r\n\u202e]", painted)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("call __init__ on List<T> &amp; 2 * 3 * 4", "call __init__ on List<T> &amp; 2 * 3 * 4"),
        ("**注意：**这里，**“重点”**内容", "注意：这里，“重点”内容"),
        ("**a `b` c**, *d*. ***e*** ~~f~~ \\*", "a b c, d. e f *"),
        *(
            (text, text)
            for text in ("2*3*4 = a*b + c*d", "2**10 和 3**2", "src/**/*.py and **/*.ts", "*args, **kwargs")
        ),
        *((text, text) for text in ("handlers[name](a.b)", r"C:\Users\.config \\server \d+\.\d+", "*.py or *.ts")),
        *((text, text) for text in (r"C:\dir\*.txt", "char *p, *q; int* r", "LIKE '*a*'", ">= 5", ">>> x", "+ added")),
        ("**/help** and **src/** but src/**/*.py, tests/**/a", "/help and src/ but src/**/*.py, tests/**/a"),
        ("1. ```sh\n   rm *a*\n   ```\n**b**", f"1. ── sh {'─' * 18}\n   rm *a*\n   {'─' * 24}\nb"),
        ("```md\n```sh\nx\n```\n```\n**b**", f"── md {'─' * 18}\n```sh\nx\n```\n{'─' * 24}\nb"),
        ("[docs](https://example.com/a)", "docs (https://example.com/a)"),
        ("a | b\nnot a table", "a | b\nnot a table"),
        ("- one\n  - two\r\n\n\n\n3) three", "• one\n  • two\n\n3) three"),
    ],
)
def test_markdown(source, expected):
    assert shown(source) == expected


def test_code_keeps_its_state_from_line_to_line():
    rows = streamed('````python\nx = """\n' + "if in\n" * 20 + '```\n"""\nif x: pass\n````\n**after**', 80, 3)
    styles = [{span.style for span in row.spans} - {""} for row in rows]
    assert styles[21:25] == [{"string"}, {"string"}, {"string"}, {"keyword"}]
    assert rows[-1].plain == "after"


def test_a_table_too_wide_becomes_records():
    assert "• name: some value\n  kind: another" in shown(
        "|name|kind|c|d|\n|-|-|-|-|\n|some value|another|`a|b`|x|", 24
    )


@given(*[st.lists(st.sampled_from(["a = 1", "a = 2", "", "-- b", "@@ 中", "+"]), max_size=30)] * 2)
def test_a_diff_numbers_each_line_as_in_its_file(old, new):
    before, after = ("".join(f"{line}\r\n" for line in lines) for lines in (old, new))
    for row in diff_rows("a.py", unified(before, after), 80):
        if found := re.fullmatch(r" *(\d+) ([-+ ]) (.*?) *", row.plain):
            text = found[3].partition("  [")[0].strip()
            assert (old if found[2] == "-" else new)[int(found[1]) - 1] == text
        else:
            assert row.plain.strip() == "⋮"


def test_a_change_that_would_not_show_is_made_visible():
    rows = diff_rows("a", unified("\ta\r\nb", "    a\nb\n"), 80)
    assert [row.plain[4:].rstrip() for row in rows][::2] == ["- →   a␍", "+ ····a"]
    assert "line break at its end" in rows[-1].plain


def sorted_keys(*reads):
    sorter = KeySorter()
    for text in reads:
        sorter.feed(text, 0)
    sorter.release()
    return [(press.key, press.data) if press.key == Keys.BracketedPaste else press.key for press in sorter.keys]


@given(st.text("a你/!\r\n\t\x1b[2", max_size=60), st.lists(st.integers(0, 80), max_size=8))
def test_a_marked_paste_is_whole_wherever_it_is_split(text, cuts):
    data, cuts = f"x\x1b[200~{text}\x1b[201~\r", [0, *sorted(cuts), 100]
    assert sorted_keys(*map(data.__getitem__, map(slice, cuts, cuts[1:]))) == [
        "x",
        (Keys.BracketedPaste, text),
        Keys.Enter,
    ]


@pytest.mark.parametrize(
    ("reads", "keys"),
    [
        (["hi\r"], ["h", "i", Keys.Enter]),
        (["/a\r", "!b\r"], [(Keys.BracketedPaste, "/a\r!b\r")]),
        (["\x1b"], [ESCAPE]),
        (["\x1b", "[A"], [Keys.Up]),
        (["\x1bb"], [Keys.Escape, "b"]),
        (["\x1b[13;2u"], [Keys.ControlJ]),
        (["\x1b[I", "\x1b[?62;c", "\x1b[31m", "\x1b[32;2u"], [" "]),
        (["\x1bno"], [ESCAPE, "n", "o"]),
        (["!a\r\x1b[31mb\r"], [(Keys.BracketedPaste, "!a\r\x1b[31mb\r")]),
        (["\x1b[B\r\x1b[B\r"], [Keys.Down, Keys.Enter] * 2),
    ],
)
def test_keys_and_bursts(reads, keys):
    assert sorted_keys(*reads) == keys


class Paper:
    """A screen that keeps nothing."""

    width, can_redraw = 80, True

    def write(self, rows):
        pass


def calls_made(view, deltas):
    """A measure of work that does not depend on the machine."""
    calls = []
    sys.setprofile(lambda *_: calls.append(None))
    try:
        for delta in deltas:
            view.take(events.TextDelta(delta))
            view.live_rows(80)
    finally:
        sys.setprofile(None)
    return len(calls)


@pytest.mark.parametrize(
    ("opening", "line"),
    [
        ("", "- some **bold** words\n"),
        ("", "one endless line of `words` "),
        ("", "没有空格的中文，"),
        ("```python\n", "x = f('a')  # b\n"),
        ('```python\n"""\n', "an endless string\n"),
        ("| a | b |\n|-|-|\n", "| 1 | 2 |\n"),
    ],
)
def test_a_token_costs_no_more_after_5000_lines_and_1000_steps(opening, line):
    view, lines = View(Paper(), "/"), [line] * 200
    view.take(events.RunStarted("m", "/", "auto", ()))
    view.take(events.TextDelta(opening + line))
    early = calls_made(view, lines)
    view.settle()
    for number in range(1_000):
        view.take(events.ToolDecided(ToolCall(str(number), "Bash", {}), True, "mode", "", (RunCommand("ls"),)))
        view.take(events.ToolFinished(str(number), "Bash", "out"))
    for text in (opening, *[line * 25] * 200):
        view.take(events.TextDelta(text))
    assert calls_made(view, lines) < 2 * early  # it varies with where in a row the text stands
