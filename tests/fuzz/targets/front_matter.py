"""A Markdown file with fields at its top, as a rule, skill or agent is."""

from contextlib import suppress

from fuzz import text_of
from treadle.core.errors import ToolError
from treadle.core.front_matter import items_of, split_front_matter
from treadle.features.instructions.parsing import parse

SEEDS = [
    '---\nname: a # b\ndescription: >-\n  one\n  two\npaths:\n  - "src/**/*.{c,h}"\n  - "!a/[!b]?"\n---\nText\n',
    "\n---\nglobs：*.ts，'a, b'\nalwaysApply: false\ntools: [Read, Bash(a b)]\n---\n<!-- c -->\n`a`\n```\nb\n```\n",
    "---\nOnly a warning\n---\n",
]
WORDS = ["---\n", ": ", "：", "\n  - ", "paths: ", "|", "#", "'", '"', "“", "”", "{", "}", "**/", "<!--", "-->", "\t"]
FINDS = []


def check(data):
    text = text_of(data)
    fields, body = split_front_matter(text)
    assert text.endswith(body)
    assert all(isinstance(item, str) for value in fields.values() for item in items_of(value))
    for saved in ("\n \n" + text, text.replace("\n", " \t\n"), text.replace("\n", "\r\n")):
        assert split_front_matter(saved)[0] == fields
    with suppress(ToolError):
        if (rule := parse(text, ".treadle/rules/a.md")).globs:
            rule.covers("src/a/b/c/d/e/f/g/h/" + "a" * 40 + ".c")
