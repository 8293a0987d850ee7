"""Markdown as the terminal draws it, whole and as it streams."""

import re

from fuzz import chunks_of, text_of
from treadle.frontends.terminal.drawing.markdown import MarkdownStream, markdown

SEEDS = [
    "# A\n\n**b** *c* `d` ~~e~~ [f](http://g.test) and a line that is wider than the screen, 你好，世界。\n---\n",
    "> - a\n>   1. b\n\n- [x] c\n  ```python\n  x = '''\n  ```\n",
    "| a | 你 |\n|:-|-:|\n| `b|c` | d<br>e |\n\n~~~md\n```\n~~~\n",
]
WORDS = ["```", "**", "__", "](", "\n> ", "\n- ", "\n1. ", "|---|", "\x1b[2J", "\t", "\r\n", "\u202e", "👩‍💻", "\\"]
FINDS = ["**b** " + "[" * 200_000 + "] a b c d"]


def check(data):
    text, width = text_of(data), (10, 40, 100)[len(data) % 3]
    stream, streamed = MarkdownStream(lambda: width), []
    for chunk in chunks_of(text):
        streamed += stream.feed(chunk)
        _check_rows(stream.unfinished())
    streamed += stream.finish()
    whole = markdown(text, width)
    _check_rows(whole + streamed)
    if max(map(len, text.split("\n"))) <= width:  # a longer line is settled before its end is known
        assert [row.plain for row in streamed] == [row.plain for row in whole]


def _check_rows(rows):
    assert not any(re.search("[\x00-\x1f\x7f-\x9f\u202e]", row.plain) for row in rows)
