"""Positions, edits, windows and trimming: all of tab completion that needs no model."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.editor import CURSOR

from treadle.app.completing.buffer import Buffer, Point
from treadle.app.completing.edits import RecentEdits
from treadle.app.completing.trimming import trimmed
from treadle.app.completing.window import window_at
from treadle.core.gaps import Filling
from treadle.frontends.lsp.messages import path_of
from treadle.frontends.lsp.positions import PositionEncoding

TEXTS = st.text("a 中😀\n\r\f\u2028", max_size=12)
NUMBERS = st.integers(0, 8)
POINTS = st.builds(Point, NUMBERS, NUMBERS)
CODE = st.lists(st.sampled_from(["a", "bc", " ", "\n", "\n  ", *"():{}\"'\\中", "[redacted]"]), max_size=10).map(
    "".join
)


def window_in(text, room=10_000):
    before, _, after = text.partition(CURSOR)
    return window_at(Buffer(before + after), Point(0, 0).after(before), Point(0, 0), room, room)


@given(st.text("a中😀é", max_size=8), st.sampled_from([("utf-8", 1), ("utf-16", 2), ("utf-32", 4)]))
def test_each_unit_of_a_character_leads_to_its_start(line, encoding):
    name, width = encoding
    counting, codec = PositionEncoding([name]), name + "-le" * (width > 1)
    columns = [column for column, letter in enumerate(line) for _ in range(len(letter.encode(codec)) // width)]
    columns += [len(line)] * 3
    assert [counting.column(line, units) for units in range(len(columns))] == columns
    assert all(counting.units(line, column) == columns.index(column) for column in range(len(line) + 1))


@given(TEXTS, st.lists(st.tuples(POINTS, POINTS, TEXTS), max_size=4))
def test_edits_leave_the_text_that_the_editor_has(text, edits):
    def offset(point):
        starts = [0, *(found.end() for found in re.finditer(r"\r\n|\n|\r", text))]
        spans = [re.compile(r"[^\r\n]*").match(text, start).span() for start in starts]
        return min(spans[point.line][0] + point.column, spans[point.line][1]) if point.line < len(spans) else len(text)

    buffer = Buffer(text)
    for start, end, new in edits:
        first, last = sorted((offset(start), offset(end)))
        text = text[:first] + new + text[last:]
        buffer.replace(start, end, new)
        assert buffer.lines == re.split(r"(?<=\n)|(?<=\r)(?!\n)", text)
        assert buffer.size == len(text)


@given(st.lists(st.tuples(POINTS, POINTS, st.text("xy\n", max_size=4)), max_size=4))
def test_recent_edits_lead_back_to_the_old_text(changes):
    buffer, edits = Buffer(original := "a\nb\nc\nd\ne\nf\n"), RecentEdits()
    for change in changes:
        edits.note(buffer, buffer.replace(*change))
    lines = list(buffer.lines)
    for line, old, new in (edit.change for edit in reversed(edits._edits)):
        assert lines[line : line + len(new)] == new
        lines[line : line + len(new)] = old
    assert "".join(lines) == original


@given(st.text("a 中\n", max_size=80), st.text("a 中\n", max_size=80), POINTS, st.integers(10, 60))
def test_a_window_is_the_text_at_the_cursor_and_fits_its_room(before, after, start, room):
    window = window_at(Buffer(before + after), Point(0, 0).after(before), start, room, room)
    assert before.endswith(window.prefix)
    assert after.startswith(window.rest + window.below)
    assert max(len(window.prefix.encode()), len((window.rest + window.below).encode())) <= room


def test_a_window_seldom_moves_its_start_and_typing_is_followed_when_it_does():
    buffer = Buffer("line = 1\n" * 500)
    windows = [window_at(buffer, Point(500, 0), Point(0, 0), 1000, 100)]
    for letter in "value = 2\n" * 100:
        last = windows[-1]
        buffer.replace(last.cursor, last.cursor, letter)
        windows.append(window_at(buffer, last.cursor.after(letter), last.start, 1000, 100))
        assert windows[-1].typed_since(last, buffer) == letter
    assert 2 <= len({window.start for window in windows}) <= 5


@settings(max_examples=200)
@given(CODE, CODE, CODE, st.booleans(), st.booleans())
def test_trimming_keeps_a_start_of_the_answer_without_placeholders(before, after, answer, one_line, is_cut):
    text = trimmed(Filling(answer, is_cut=is_cut), window_in(before + CURSOR + after), one_line=one_line)
    assert answer.startswith(text)
    assert "[redacted]" not in text
    assert not (one_line and "\n" in text)


@given(st.recursive(st.sampled_from(["a", "'）)'", "1"]), lambda inner: st.builds("f({}, [{}])".format, inner, inner)))
def test_only_the_bracket_that_the_editor_added_is_trimmed(argument):
    window = window_in(f"print({CURSOR})")
    assert [trimmed(Filling(argument + end), window, one_line=True) for end in ("", ")", ");")] == [argument] * 3


@pytest.mark.parametrize(
    ("text", "answer", "kept"),
    [
        ("x = ‸\ny = 2", "1\nz = 3", "1"),
        ("if f(‸):", "a, b):", "a, b"),
        ("f(a, ‸, c)", "b, c)", "b"),
        ('print("‸")', '你好 \\" (", end="")', '你好 \\" ('),
        ("x = ‸ + 1", "y * 2 + 1", "y * 2"),
        ("f(‸username)", "user", "user"),
        ("def f():‸\n\ndef g(): ...", "\n    a = 1\n\n    return a\n\ndef h(): ...", "\n    a = 1\n\n    return a"),
        ("def f():‸\n    return 1", "  # one\n    return 2", "  # one"),
        ("if (a) {‸", "\n  b();\n}\nc();", "\n  b();\n}"),
        ("if (a) {‸\n}", "\n  if (b) {\n  }\n}\nc();", "\n  if (b) {\n  }"),
        ("def f():\n    ‸", "a = 1\n    return a\nprint(f())", "a = 1\n    return a"),
        ("def f():\n\t‸", "a = 1\n\n\tb = 2", "a = 1"),
        ("def f():\n    ‸", "\nprint(f())", ""),
        ("def f():\n‸", "    a = 1\nb = 2", "    a = 1"),
        ("a = 1\n‸\nc = 3\nd = 4", "b = 2\nc = 3\nd = 4\ne = 5", "b = 2"),
        ("a = 1\n‸\nc = 3", "c = 3", ""),
        ("‸\n@test\ndef b(): ...", "@test\ndef a(): ...", "@test\ndef a(): ..."),
        ("‸", 'a = 1\nkey = "[redacted]"\nb = 2', "a = 1"),
    ],
)
def test_an_answer_is_cut_to_what_belongs_at_the_cursor(text, answer, kept):
    window = window_in(text)
    assert trimmed(Filling(answer), window, one_line=not window.wants_several_lines) == kept


@pytest.mark.parametrize(("answer", "kept"), [("a = 1\nb = ", "a = 1"), ("a = f(", "a = f("), ('a = "[redac', "")])
def test_an_answer_that_ran_out_of_tokens_loses_its_broken_end(answer, kept):
    assert trimmed(Filling(answer, is_cut=True), window_in(CURSOR), one_line=False) == kept


def test_only_local_files_and_untitled_buffers_have_a_path():
    uris = ["file:///a/../%E4%B8%AD%20x.py", "file://", "untitled:Untitled-1", "git:/a/.env?ref", "file://host/a"]
    assert list(map(path_of, uris)) == ["/中 x.py", "", "", None, None]
