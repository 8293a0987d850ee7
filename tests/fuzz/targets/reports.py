"""What a review and a check read: two versions of a file, a model's findings, and JUnit XML."""

from fuzz import APART, parts_of
from treadle.app.shapes import shape_of
from treadle.features.review.answers import Claims, salvaged
from treadle.features.review.changes import compare, lines_in
from treadle.features.verify.junit import read_junit

_CLAIMS = shape_of(Claims)
SEEDS = [
    "a\nb\r\nc\n" + "d\n" * 9 + APART + "b\nx\n" + "d\n" * 9 + "e",
    '```json\n[{"file":"a","line":"L12","title":"t","severity":"high"}]\n```',
    'So: {"findings":[{"file":"a","line":1,"title":"t","code":"","explanation":"","severity":"low","fix":""}]} [1]',
    '<?xml version="1.0"?><testsuite><testcase name="a"><failure message="m">\x1b[1mb&#27;</failure></testcase></testsuite>',  # noqa: E501
]
WORDS = ["<error/>", "<skipped type='todo'/>", "<![CDATA[", "]]>", "&#x", "<!DOCTYPE a [", "\n", APART]
FINDS = ['[{"file":' + "[" * 20_000]


def check(data):
    before, after = parts_of(data, 2)
    diff = compare("a", before, after)
    rows = [row for hunk in diff.hunks for row in hunk]
    old, new = lines_in(before), lines_in(after)
    assert all(row.text == new[row.line - 1] for row in rows if row.mark != "-")
    assert sum((row.mark == "+") - (row.mark == "-") for row in rows) == len(new) - len(old)
    try:
        claims = _CLAIMS.read(before)[1]
    except ValueError:
        claims = salvaged(before)
    assert all(claim.number >= 0 and claim.rated for claim in (claims.findings if claims else ()))
    assert all(read_junit(data))
