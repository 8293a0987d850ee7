"""A glob and a path. Both ways of matching must agree."""

import re
import warnings
from unittest.mock import patch

from fuzz import APART, parts_of
from treadle.core import globs
from treadle.core.errors import ToolError

SEEDS = [
    APART.join(pair)
    for pair in (
        ("src/**/*.{c,h}", "src/a/b.c"),
        ("a*?[!x-z]/**", "abcd/e/f"),
        ("**/[id]/{a,{b*,}}\\*", "x/[id]/bc*"),
        ("*/*/**/a", "a//b/a"),
    )
]
WORDS = ["**/", "**", "*", "?", "/", "{", ",", "}", "[", "[!", "]", "--", "&&", "\\", APART]
FINDS = [
    "*" * 170 + "<c" + APART + "a" * 40,
    "*a" * 30 + "b" + APART + "a" * 99,
    "{a,a}" * 50 + "b" + APART + "a" * 50,
    "[a--b]",
    "[!]a[^]",
    "[a&&b||c~~d]",
    "{" * 2_000 + "}" * 2_000,
]


def check(data):
    pattern, path = parts_of(data, 2)
    re.purge()
    try:
        with warnings.catch_warnings(action="error"):
            usual = globs.glob_matcher.__wrapped__(pattern)
    except ToolError:
        return
    with patch.object(globs, "_MOST_STARS", -1):
        stepwise = globs.glob_matcher.__wrapped__(pattern)
    assert bool(usual.fullmatch(path[:100])) == stepwise.fullmatch(path[:100])
