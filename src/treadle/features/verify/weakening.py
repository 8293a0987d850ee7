"""Finds the tests that a task has deleted, skipped or weakened. One that was renamed, moved or split is none."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress

from treadle.core.encoding import decode
from treadle.core.errors import TreadleError
from treadle.core.events import FileChange, WeakerTest
from treadle.features.verify.outlines import Case, cases_in, without_texts

MOST_FOUND = 200
LARGEST_FILE = 2_000_000

_MOST_COMPARED = 200  # new tests, with each that is gone
_ALIKE = 0.6
_ALWAYS_TRUE = (
    r"(?i)assert[\w.]*!?[ (]+(t, )?(true|1)(\)|;|$|, \"\"\)?;?$)"
    r"|expect\(true\)\.toBe(\(true|Truthy)|(\bor|\|\|) true\b"
)
_VAGUE = (
    r"is not None|isinstance\(|assertIsNotNone|assertIsInstance|[nN]ot(Null|Nil)\b|toBeDefined|toBeTruthy"
    r"|expect\.anything|\.is_(ok|some)\(\)|^assert [\w.]+(\([^=<>]*\))?$"
    r"| (?:[<>]=?|!=|in) |assert(?:True|In|Greater|Less|NotEqual)|toBe(?:Greater|Less)|toContain|\.not\.|assert_ne!"
)
_WITH_ITSELF = r"^assert (.+) == \1$|^expect\((.+)\)\.to(?:Be|Equal)\(\2\)|(?:Equals?|_eq!)\((?:t, )?(.+), \3\);?$"
_ANY_ERROR = r"[rR]aises\((?:Base)?Exception\)|toThrow\(\)"
_FUNCTION = r"(?:\w+ )*(?:def|func|function|fn|void|const) (\w+)"
_EXACT = r"==|[eE]quals?\b|_eq!|_EQ\(|\.toBe\("


def weaker_in_files(
    changes: Mapping[str, FileChange], content: Callable[[str], bytes], failed: Collection[str]
) -> tuple[WeakerTest, ...]:
    def text(version: str) -> str:
        data = content(version) if version.startswith("file") else b""
        if version.startswith("unsaved") or len(data) > LARGEST_FILE:
            raise TreadleError("It is too large.")
        return decode(data)

    texts = {}
    for path, change in changes.items():
        with suppress(TreadleError, OSError):
            texts[path] = text(change.before), text(change.after)
    return tuple(weaker_tests(texts, failed))[:MOST_FOUND]


def weaker_tests(texts: Mapping[str, tuple[str, str]], failed: Collection[str] = ()) -> Iterator[WeakerTest]:
    """`texts` has each file before and after. `failed` names the tests that failed a check during the task."""
    pairs: list[tuple[str, Case, Case | None]] = []
    fresh: list[Case] = []
    lines: Counter[str] = Counter()  # how many more of each there are
    asserted: Counter[str] = Counter()  # likewise
    for path, (before, after) in texts.items():
        (olds, old_lines), (news, new_lines) = cases_in(path, before), cases_in(path, after)
        lines.update(new_lines)
        lines.subtract(old_lines)
        asserted.update(one for case in news for one in case.assertions)
        asserted.subtract(one for case in olds for one in case.assertions)
        pairs += ((path, old, new) for old, new in _paired(olds, news, fresh))
    elsewhere = {one for case in fresh for one in case.assertions}

    def is_kept(assertion: str) -> bool:
        """Somewhere in the changed files, as in a helper or another test."""
        return assertion in elsewhere or (assertion in lines and lines[assertion] >= 0)

    added = (re.match(_FUNCTION, line) for line, more in lines.items() if more > 0)
    helpers = {found[1] for found in added if found}
    known = {repr(key): case for case in fresh for key in ((case.name, case.lines), case.lines, case.name)}
    candidates = [(_words(case), case) for case in fresh[:_MOST_COMPARED]]
    failed_words = {word for name in failed for word in re.findall(r"\w+", name)}
    for path, old, new in pairs:
        if not (new := new or _successor(old, known, candidates)):
            is_merged = bool(old.assertions) and all(asserted[one] >= 0 for one in old.assertions)
            if not is_merged:
                yield WeakerTest(path, old.name, "deleted")
        elif new.skips > old.skips:
            yield WeakerTest(path, old.name, "skipped")
        elif old.assertions != new.assertions:
            has_failed = old.name in failed_words or (" " in old.name and any(old.name in name for name in failed))
            if detail := _how_weaker(old, new, is_kept, helpers, has_failed=has_failed):
                yield WeakerTest(path, old.name, "weakened", detail)


def _paired(olds: list[Case], news: list[Case], fresh: list[Case]) -> list[tuple[Case, Case | None]]:
    """Tests in different classes can share a name, so those that are as they were find each other first."""
    unchanged = Counter(map(repr, olds)) & Counter(map(repr, news))

    def changed(cases: list[Case]) -> Iterator[Case]:
        left = unchanged.copy()
        for case in cases:
            key = repr(case)
            left[key] -= 1
            if left[key] < 0:
                yield case

    by_name: dict[str, list[Case]] = {}
    for case in changed(news):
        by_name.setdefault(case.name, []).append(case)
    pairs = [(old, by_name[old.name].pop(0) if by_name.get(old.name) else None) for old in changed(olds)]
    fresh += (case for cases in by_name.values() for case in cases)
    return pairs


def _successor(old: Case, known: Mapping[str, Case], candidates: list[tuple[set[str], Case]]) -> Case | None:
    """The same test in another file, or under another name. Several may have become one with parameters."""
    for key in ((old.name, old.lines), old.lines, old.name):
        if repr(key) in known:
            return known[repr(key)]
    words = _words(old)
    scored = ((2 * len(words & theirs) / (len(words) + len(theirs) or 1), case) for theirs, case in candidates)
    likeness, best = max(scored, key=lambda pair: pair[0], default=(0, None))
    return best if likeness >= _ALIKE else None


def _words(case: Case) -> set[str]:
    """Without its values, and without the words that every test has."""
    return set(re.findall(r"[^\W\d]\w+", " ".join(map(without_texts, case.lines)))) - {"assert", "expect", "self"}


def _how_weaker(old: Case, new: Case, is_kept: Callable[[str], bool], helpers: set[str], *, has_failed: bool) -> str:
    """Assertions may have gone into one of the new `helpers`, in other words."""

    def gained(pattern: str) -> int:
        had, has = (sum(bool(re.search(pattern, without_texts(one))) for one in case.assertions) for case in (old, new))
        return has - had

    def bare(assertion: str) -> str:
        return re.sub(r"[\s,;()]", "", assertion).replace("'", '"')

    kept = set(map(bare, new.assertions))
    gone = [one for one in old.assertions if bare(one) not in kept and not is_kept(one)]
    if not gone:
        return ""
    added = [one for one in new.assertions if one not in old.assertions]
    if gained(_ALWAYS_TRUE) > 0 or any(re.search(_WITH_ITSELF, one) for one in added):
        return "An assertion is now always true."
    had, has = len(old.assertions), len(new.assertions)
    if had > has and helpers.isdisjoint(_words(new) - {new.name}):
        return f"It had {had} assertions, and now has {has}." if had > 1 else "It has lost its only assertion."
    is_vaguer = (gained(_VAGUE) > 0 and gained(_EXACT) < 0) or gained(_ANY_ERROR) > 0
    if is_vaguer or any(one.startswith(f"{was} or ") for one in added for was in gone):
        return "An assertion now accepts more."
    return "An assertion was changed, and the test had failed." if has_failed else ""
