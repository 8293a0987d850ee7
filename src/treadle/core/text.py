"""Small operations on text that several layers need to do in the same way."""

import re
from collections.abc import Iterable, Sequence

_CONTROLS = (
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2060-\u2069"
    "\xad\u034f\u115f\u1160\u180e\u200b\u3164\ufeff\uffa0\U000e0000-\U000e007f]"
)
_ESCAPES = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\(B)"
_MOST_MENTIONS = 100
_MOST_ENDS = 20


def well_formed(text: str) -> str:
    """Join surrogate pairs and replace lone halves, which no JSON reader or provider accepts."""
    return text if text.isascii() else text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def with_lf(text: str) -> str:
    """With LF for each CRLF and CR."""
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def harmless(text: str) -> str:
    """Spell out the characters that would command a terminal, reorder a line or hide in one."""
    return re.sub(_CONTROLS, lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def without_escapes(text: str) -> str:
    """The text without a terminal's codes for colours and the like."""
    return re.sub(_ESCAPES, "", text)


def escape_note_tags(text: str) -> str:
    """So that text from elsewhere can neither end the note that quotes it, nor pass for one."""
    return text.replace("-note>", "-note&gt;")


def escape_tags(text: str, names: str) -> str:
    """So that quoted text can neither close nor open one of our tags. `names` is a regular expression."""
    return re.sub(rf"(?i)<(?=\s*/?\s*(?:{names}))", "&lt;", text)


def mentions_in(text: str) -> tuple[str, ...]:
    """What follows each @ that could start a name. Only for what a person has typed: others' text must name no file."""
    if "@" not in text:
        return ()
    found = re.findall(r'(?<![A-Za-z0-9_@])(?=@(?:"([^"\n]{1,500})"|([^\s"]{1,500})))', text)
    return tuple(dict.fromkeys(quoted or bare for quoted, bare in found[:_MOST_MENTIONS]))


def starts_of(word: str) -> list[str]:
    """Where a name that begins the word could end, longest first.

    Chinese puts no space after a name, so that is wherever the script changes, or at any mark. But `app` in the
    decorator `@app.route` is no name.
    """
    ends = [end.start() for end in re.finditer(r"[^\w/-]|(?<=[\x00-\x7f])[^\x00-\x7f]", word)][:_MOST_ENDS]
    starts = (word[:end] for end in (len(word), *reversed(ends)) if not re.match(r"\.[A-Za-z]|\(", word[end:]))
    return [start for start in starts if any(map(str.isalnum, start))]


def one_line(text: str, width: int = 100) -> str:
    """With each run of white space as one space, and cut to `width` characters."""
    line = " ".join(text[: width * 4].split())
    return line if len(line) <= width else line[: width - 1] + "…"


def backticks_for(text: str, fewest: int) -> str:
    """A run of backticks that is longer than any in the text."""
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])


def fenced(text: str, language: str = "") -> str:
    """A Markdown code block that the text cannot close."""
    fence = backticks_for(text, 3)
    return f"{fence}{language}\n{text}\n{fence}"


def fair_share(sizes: Iterable[int], room: float) -> int:
    """The highest cap on each size that keeps their sum within `room`."""
    waiting = sorted(sizes, reverse=True)
    largest = max(waiting, default=0)
    while waiting and waiting[-1] * len(waiting) <= room:
        room -= waiting.pop()
    return max(int(room / len(waiting)), 0) if waiting else largest


def count(number: int, noun: str, plural: str = "") -> str:
    """As in "1 file" and "1,200 files"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def some(names: Sequence[str], most: int = 5) -> str:
    """As in "a, b and 3 more"."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing if no known word is close."""
    from difflib import get_close_matches

    by_folded = {candidate.casefold(): candidate for candidate in known}
    close = get_close_matches(word.casefold(), by_folded, n=1, cutoff=0.7)
    meant = by_folded[close[0]] if close else slip_of(word, by_folded.values())
    return f" Did you mean {meant}?" if meant else ""


def slip_of(word: str, known: Iterable[str]) -> str:
    """The known word that differs from `word` only in case, hyphens and one typo. Empty if there is none."""
    typed = _letters(word)
    near = [one for one in known if _is_one_slip(typed, _letters(one))]
    return min(near, key=lambda one: _letters(one) != typed, default="")


def _letters(word: str) -> str:
    return word.casefold().replace("-", "").replace("_", "").strip()


def _is_one_slip(typed: str, meant: str) -> bool:
    """A letter too many or too few, two that have changed places, or a wrong one in a word of some length."""
    if len(typed) < 3 or abs(len(typed) - len(meant)) > 1:
        return typed == meant
    may_be_wrong = len(typed) > 3
    while typed and typed[0] == meant[:1]:
        typed, meant = typed[1:], meant[1:]
    is_wrong_letter = may_be_wrong and typed[1:] == meant[1:]
    return is_wrong_letter or typed == meant[1:] or meant in (typed[1:], typed[1::-1] + typed[2:])
