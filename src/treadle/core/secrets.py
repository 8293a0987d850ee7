"""Finds secrets in variables, and takes them out of text."""

import re
from collections.abc import Iterable, Mapping

REDACTED = "[redacted]"

_SHORTEST = 12
_SECRET_NAME = (
    r"(?i)(?!.*(PUBLIC|_(URL|NAME|FILE|PATH|DIR)$))"
    r".*((^|_)(TOKEN|SECRET|PASSPHRASE|CREDENTIALS?|PAT|(API|ACCESS|PRIVATE|AUTH)_?KEY)(_|$)|PASSW(OR)?D"
    r"|_(KEY|PASS|PWD)$|^OTEL_.*_HEADERS$)"
)
# By the text that each starts with, so that a pattern is compiled and run only where it could match.
_TOKENS = {
    "sk-": r"(?=[\w-]{0,200}\d)[\w-]{0,100}[A-Za-z0-9]{20}[\w-]*",
    **dict.fromkeys(("ghp_", "gho_", "ghu_", "ghs_", "npm_"), r"[A-Za-z0-9]{36,}"),
    **dict.fromkeys(("github_pat_", "pypi-AgE"), r"[\w-]{50,}"),
    **dict.fromkeys(("AKIA", "ASIA"), r"[A-Z2-7]{16}\b"),
    **dict.fromkeys(("xoxb-", "xoxp-"), r"\d[\w-]{20,}"),
    "glpat-": r"[\w-]{20,}",
    "sk_live_": r"\w{20,}",
    "AIza": r"[\w-]{35}",
    "hf_": r"[A-Za-z]{34}\b",
    "LTAI": r"[A-Za-z0-9]{12,20}\b",
    "AKID": r"[A-Za-z0-9]{32}\b",
}
_PRIVATE_KEY = r"(?s)-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----.{0,10000}?(?=-----END|\Z)"


def is_secret_name(variable: str) -> bool:
    return re.match(_SECRET_NAME, variable) is not None


def secrets_in(env: Mapping[str, str]) -> list[str]:
    """The values of variables with telling names, and the passwords in addresses."""
    found = [value.strip() for name, value in env.items() if _is_secret(value) and is_secret_name(name)]
    logins = (value.partition("://")[2].rpartition("@")[0] for value in env.values() if "@" in value)
    return [value for value in found if not _is_a_path(value)] + [login.partition(":")[2] for login in logins]


class Redactor:
    """Replaces the values that it has learned, tokens in well-known forms, and private keys."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self._values: list[str] = []
        self.learn(values)

    def learn(self, values: Iterable[str]) -> None:
        """Redact these from now on, but not those that look like placeholders."""
        self.insist(filter(_is_secret, values))

    def insist(self, values: Iterable[str]) -> None:
        """Learn these, though they may not look like secrets."""
        self._values = sorted({*self._values, *values}, key=len, reverse=True)

    def redact(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, REDACTED)
        for start, rest in _TOKENS.items():
            if start in text:
                text = re.sub(rf"{start}(?<![A-Za-z0-9]{start}){rest}", REDACTED, text, flags=re.ASCII)
        if "PRIVATE KEY-----" in text:  # line by line, which keeps any line numbers true
            text = re.sub(_PRIVATE_KEY, lambda key: re.sub(r"[A-Za-z0-9+/]{40,}=*", REDACTED, key[0]), text)
        return text


def _is_a_path(value: str) -> bool:
    return value.startswith("/") and not re.fullmatch(r"[A-Za-z0-9/+]{40}", value)  # which is how AWS's keys look


def _is_secret(value: str) -> bool:
    """Local servers take placeholders, such as "ollama" or "sk-no-key-required", which code may well hold."""
    return len(value) >= _SHORTEST and any(map(str.isdigit, value))
