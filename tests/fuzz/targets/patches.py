"""A file, a patch for it, and a second version of the file to make a diff from."""

from contextlib import suppress

from fuzz import APART, parts_of
from treadle.core.diffs import diff_of
from treadle.core.errors import ToolError
from treadle.features.files.patches.parsing import parse
from treadle.features.files.patches.splicing import patched

_FILE = "def a():\n    x = 1\n\n    return x\ndef b():\n    x = 1\n"


def _update(hunks):
    return f"*** Begin Patch\n*** Update File: a\n{hunks}\n*** End Patch"


SEEDS = [
    APART.join([_FILE, _update("@@ def b():\n-    x = 1\n+    x = 2\n*** End of File"), _FILE.replace("1", "2")]),
    APART.join([_FILE.replace("\n", "\r\n"), _update("@@ -2,1 +2,1 @@\n-  x = 1\n+  y\n@@\n def b():\n+z"), "a\n"]),
    APART.join(["a\nb", _update("*** Move to: b\n a\n-b\n+c\n\\ No newline at end of file\n@@ a\n+d"), "a\nc"]),
    APART + "cd x && apply_patch <<'E'\n*** Begin Patch\n*** Add File: a\n+a\n*** Delete File: b\n*** End Patch\nE",
]
WORDS = ["@@\n", "@@ def a():\n", "\n+", "\n-", "\n ", "\r\n", "\t", "```\n", "*** End of File\n", "“", APART]
FINDS = []


def check(data):
    text, patch, other = parts_of(data, 3)
    with suppress(ToolError):
        for section in parse(patch).sections:
            _check_kept(text, section.hunks)
    _check_own_diff(*(one.replace("\r", "").replace("***", "") + "\n" for one in (text, other)))


def _check_kept(text, hunks):
    """No more lines come or go than the patch says, but for a last one with no ending."""
    grown = sum((row.sign == "+") - (row.sign == "-") for hunk in hunks for row in hunk.rows)
    assert abs(patched(text, hunks).text.count("\n") - text.count("\n") - grown) <= 1


def _check_own_diff(before, after):
    diff = diff_of("a", before, after, 10**9, whole_lines=True).patch
    if before != after and "more characters]" not in diff:
        assert patched(before, parse(_update(diff)).sections[0].hunks).text == after
