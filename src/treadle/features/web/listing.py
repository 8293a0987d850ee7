"""From a search's arguments to its query, and from what was found to the text that the model reads."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from treadle.core.addresses import parse_address
from treadle.core.display import Summary
from treadle.core.errors import ToolError
from treadle.core.text import count, one_line, well_formed
from treadle.core.tool import ToolOutput
from treadle.core.web import MOST_SOURCES, Findings, Query, Source

_SUMMARY_CHARACTERS = 4_000
_SNIPPET_CHARACTERS = 500
_LONGEST_ADDRESS = 1_000


def query_of(text: str, allowed: Sequence[str], blocked: Sequence[str]) -> Query:
    if not (words := " ".join(well_formed(text).split())):
        raise ToolError("The query is empty. Say what to search for.")
    return Query(words, _domains(allowed), _domains(blocked))


def show(findings: Findings, query: Query, service: str) -> ToolOutput:
    """The domains are checked here too, since some services take them as a hint, and some not at all."""
    found = _merged(findings.sources)
    wanted = [one for one in found if query.admits(parse_address(one.url).host)]
    if not wanted:
        advice = "Try other words, or fewer limits on the domains." if found else "Try other words."
        return ToolOutput(f"{service} found nothing for “{query.text}”. {advice}", display=Summary("No results"))
    shown = wanted[:MOST_SOURCES]
    parts = [f"Results from {service} for “{query.text}”:"]
    if findings.summary.strip() and wanted == found:  # or it may tell what an unwanted site says
        parts += [f"A model's summary of the pages: {findings.summary.strip()[:_SUMMARY_CHARACTERS]}"]
    parts += (_entry(number, one) for number, one in enumerate(shown, 1))
    return ToolOutput("\n\n".join(parts), display=Summary(count(len(shown), "result")))


def _domains(texts: Sequence[str]) -> tuple[str, ...]:
    """Models also write `*.example.com`, and whole addresses."""
    try:
        return tuple(dict.fromkeys(parse_address(text.strip().lstrip("*.")).host for text in texts if text.strip()))
    except ToolError:
        raise ToolError("Each domain should look like example.com, one to an item.") from None


def _merged(sources: Iterable[Source]) -> list[Source]:
    """One for each page, with all that is known of it. What is no web page is left out."""
    pages: dict[str, Source] = {}
    for new in (one for one in sources if re.match("(?i)https?://", one.url)):
        with suppress(ToolError):
            address = parse_address(new.url)
            if len(url := str(address)) <= _LONGEST_ADDRESS:
                old = pages.get(url, Source(url + (f"#{one_line(address.fragment)}" if address.fragment else "")))
                pages[url] = Source(old.url, old.title or new.title, old.snippet or new.snippet, old.date or new.date)
    return list(pages.values())


def _entry(number: int, source: Source) -> str:
    date = one_line(re.sub(r"T\d\d:.*", "", source.date), 40)
    title = " ".join(filter(None, (one_line(source.title, 200), date and f"({date})")))
    return f"{number}. " + "\n".join(filter(None, (title, source.url, one_line(source.snippet, _SNIPPET_CHARACTERS))))
