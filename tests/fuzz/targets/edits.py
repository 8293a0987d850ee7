"""A file, the text to replace in it, and its replacement."""

from fuzz import APART, parts_of
from treadle.core.errors import ToolError
from treadle.features.files.replacing import replace_text, with_endings_of

SEEDS = [
    APART.join(parts)
    for parts in (
        ("a\r\nb\nc\r\n", "a\nb", "a\nx\nb"),
        ("if a:\n\tb = “x”，1  \n\tc\n", '    b = "x",1\n    c', '    b = "y",1\n        d'),
        ("a a\na\n", "a", "b"),
        ("one two three\n", "1\tone two", "one too three"),
    )
]
WORDS = ["\r\n", "\n", "    ", "\t", "’", "：", "\xa0", "\u3000", "\u2028", "\x0c", APART]
FINDS = []


def check(data):
    text, old, new = parts_of(data, 3)
    if "\r" not in new and "\r\r" not in text:
        assert _plain(with_endings_of(text, new)) == new
    try:
        edited = replace_text(text, old, new, everywhere=len(data) % 2 == 0 and len(new) < 100)
    except ToolError:
        assert not old or _plain(old) == _plain(new) or _plain(text).count(_plain(old)) != 1 or _overlaps(text, old)
        return
    assert edited.places > 0
    if _plain(old) in _plain(text) and "\r" not in _plain(text + "." + old + "." + new):
        assert _plain(edited.text) == _plain(text).replace(_plain(old), _plain(new))


def _plain(text):
    return text.replace("\r\n", "\n")


def _overlaps(text, old):
    return _plain(text).find(_plain(old)) != _plain(text).rfind(_plain(old))
