"""Reads a provider's error: what to tell the user, and whether another try can help."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from treadle.core.errors import ContextFullError, ModelError, TransientError
from treadle.core.json_values import parse_json
from treadle.core.text import one_line

# A 429 that no wait will cure.
_OUT_OF_CREDIT = (
    r"insufficient[_ ](quota|balance|credit|fund)|spend_limit|exceeded_current_quota|exceeded your current quota"
    r"|credit balance|billing_(error|hard_limit)|quota.{0,20}(exhausted|gone|used up)|out of (credit|quota)"
    r"|arrearage|余额不足|欠费"
)
_RATE_LIMIT = r"per.?minute|retry in"  # Gemini words its rate limit as a quota
_TOO_LONG = (
    r"(prompt|input) is too long|context.(length|size|window|limit)|request_too_large|input token count.{0,30}exceeds"
    r"|range of input length|model token limit|prompt (exceeds max length|超长)"
    r"|payload size exceeds|max bytes to request body|message size \d+ exceeds"
)
# Where each vendor's refusal names the size of the request, and that of the window.
_TOKENS = (
    r"(\d+) tokens >|(\d+) \+ \d+ >|(\d+) in the messages|(\d+) input tokens|resulted in (\d+)|token count \((\d+)"
    r"|n_prompt_tokens\W+(\d+)"
)
_WINDOW = r"> (\d+)|context length (?:is|of) (\d+)|allowed \(?(\d+)|\[1, (\d+)\]|token limit: (\d+)|n_ctx\W+(\d+)"
_STATUS_OF_KIND = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "overloaded_error": 529,
    "context_length_exceeded": 400,
    "invalid_prompt": 400,
    "insufficient_quota": 402,
    "rate_limit_exceeded": 429,
    "server_error": 500,
}


def http_failure(status: int, headers: Mapping[str, str], body: str, key_variable: str = "") -> ModelError:
    message = f"The model's server answered {status}: {message_in(body)}"
    body = unescaped(body)
    if status == 401:
        advice = f"Check the key in {key_variable}." if key_variable else "No key is set."
        return ModelError(f"{message} {advice}", fault="key")
    if status == 404 or 300 <= status < 400:
        return ModelError(f"{message} Check the model's name with `treadle models`, and the base URL.", fault="address")
    if status == 413 or (status in (400, 422) and re.search(_TOO_LONG, body, re.IGNORECASE)):
        text = f"{message} {body}"
        return ContextFullError(message, tokens=_number(_TOKENS, text), window=_number(_WINDOW, text))
    out_of_credit = re.search(_OUT_OF_CREDIT, body, re.IGNORECASE) and not re.search(_RATE_LIMIT, body, re.IGNORECASE)
    worth_retrying = (status in (408, 409, 429) or status >= 500) and status != 501 and not out_of_credit
    if {"true": True, "false": False}.get(headers.get("x-should-retry", ""), worth_retrying):
        return TransientError(message, busy=status in (429, 503, 529), retry_after=_retry_after(headers))
    if out_of_credit or status == 402:
        return ModelError(message, fault="credit")
    return ModelError(message, fault="key" if status == 403 else "")


def stream_failure(error: Any) -> ModelError:
    """For an error that arrives inside a stream, after the status 200."""
    fields = error if isinstance(error, dict) else {}
    code = fields.get("code")
    usual = 400 if re.search("policy|image", str(code)) else 500
    status = _STATUS_OF_KIND.get(str(code)) or _STATUS_OF_KIND.get(str(fields.get("type")), usual)
    status = code if isinstance(code, int) and 400 <= code < 600 else status
    return http_failure(status, {}, json.dumps({"error": error}, ensure_ascii=False))


def _number(pattern: str, text: str) -> int:
    """The number that the pattern finds in any of its groups, or 0."""
    text = re.sub(r"(?<=\d),(?=\d{3})", "", text)
    text = re.sub(r"(?<=\d{12})\d+", "", text)  # the search would start anew at each digit of a long run
    match = re.search(pattern, text)
    return int(next(filter(None, match.groups()))) if match else 0


def unescaped(body: str) -> str:
    """So that patterns find Chinese words, which JSON may hold as escapes."""
    with suppress(ValueError):
        return json.dumps(parse_json(body), ensure_ascii=False)
    return body


def message_in(body: str) -> str:
    """The message in an error's body, however deeply it is nested, as one sentence."""
    found: Any = body
    with suppress(ValueError):
        found = parse_json(body)
    while isinstance(found, dict | list) and found:
        found = found[0] if isinstance(found, list) else found.get("error") or found.get("message") or body
    return one_line(str(found or "no details"), 500).rstrip(".") + "."


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    from email.utils import mktime_tz, parsedate_tz

    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after", "")):
            return max(mktime_tz(date) - time.time(), 0)
    return None
