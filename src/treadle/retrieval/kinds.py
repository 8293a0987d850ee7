"""What part a file plays in a project, judged by its name and its first lines."""

import posixpath
import re
from enum import IntEnum

from treadle.retrieval.grammars import language_of

PROSE = (".md", ".markdown", ".mdx", ".rst", ".adoc", ".txt", ".text")
WEB_PAGES = (".html", ".htm", ".xhtml")
PDF = ".pdf"


class Role(IntEnum):
    """Those from BORROWED on are found by their words only, as they would take most of the time to embed."""

    SOURCE = 0
    DOCUMENT = 1
    TEST = 2
    BORROWED = 3  # or generated
    TRANSLATION = 4
    BULK = 5  # only its start is indexed


_PRIVATE = re.compile(r"(^|/)(\.env(\.[^/]*)?|\.netrc|\.npmrc|\.pypirc|id_(rsa|dsa|ecdsa|ed25519))$|\.(pem|key|env)$")
_BULK = re.compile(r"[.-]min\.\w+$|\.(lock|map|svg|csv|tsv|log|jsonl|ndjson|snap|sum)$|-lock\.\w+$")
_TRANSLATION = re.compile(r"\.(pot?|xlf|xliff|arb|strings)$")
_IN_LOCALES = re.compile(r"(^|/)(locales?|i18n|l10n|translations?|langs?)/(.*/)?[a-z]{2,3}([-_]\w+)?[/.]")
_BORROWED = re.compile(r"(^|/)(_?vendor(ed)?|third[-_]?party|dist|generated)/|(_pb2|\.pb|[._]generated|\.gen)\.\w+$")
_GENERATED = re.compile(r"(?i)@generated|generated\b.{0,80}\bdo not (edit|modify)")
_TEST = re.compile(
    r"(^|/)(tests|specs?|__tests__|fixtures|testdata)/|^test/|/src/test/"
    r"|(^|/)(test_[^/]*|conftest\.py)$|([._](test|spec)|[a-z]Tests?)\.\w+$"
)
_WIDEST_AVERAGE = 400  # characters to a line, in code that a person wrote


def suffix_of(path: str) -> str:
    return posixpath.splitext(path)[1].lower()


def holds_keys(path: str) -> bool:
    """Such a file stays out of the index even if no rule bans it."""
    return _PRIVATE.search(path) is not None


def role_of(path: str, text: str) -> Role:
    is_prose = suffix_of(path) in PROSE
    if _BULK.search(path) or (not is_prose and len(text) > 5_000 + _WIDEST_AVERAGE * text.count("\n")):
        return Role.BULK
    if _TRANSLATION.search(path) or (not is_prose and _IN_LOCALES.search(path)):
        return Role.TRANSLATION
    if _BORROWED.search(path) or _GENERATED.search(text, 0, 500):
        return Role.BORROWED
    if _TEST.search(path):
        return Role.TEST
    return Role.DOCUMENT if is_prose and not language_of(path) else Role.SOURCE
