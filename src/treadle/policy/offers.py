"""The rules that "always allow" would store."""

import re
from posixpath import dirname

from msgspec.structs import replace

from treadle.core.addresses import scope_of
from treadle.core.effects import Connect, ReadPath, WritePath, is_within
from treadle.core.secrets import Redactor
from treadle.policy.decide import Examined, Policy, Standing, decide, judge
from treadle.policy.findings import Command, Finding, Kind
from treadle.policy.places import Places
from treadle.policy.rules import Anchors, escaped, parse_rule

MOST_RULES = 5

_WITH_SUBCOMMANDS = frozenset(
    """git gh glab npm pnpm yarn bun deno npx uv uvx pip pip3 pipx poetry pdm hatch conda cargo rustup go docker podman
    kubectl helm terraform make just mvn gradle dotnet bundle rake rails composer brew apt apt-get aws gcloud az swift
    flutter dart mix systemctl""".split()  # noqa: SIM905
)
_WITH_SUB_SUBCOMMANDS = frozenset({"run", "exec", "x", "dlx", "compose", "pip", "tool", "-m", "pr", "issue", "stash"})
_COMPLETE_ALONE = frozenset({"make", "just", "yarn", "stash"})  # these have a default subcommand
_INTERPRETERS = re.compile(r"python[\d.]*|node|ruby|perl|php|bash|sh|zsh|source|\.")
# With any arguments these can run anything, or do what no stored answer may waive.
_NEVER_OFFERED = re.compile(
    r"(sudo|doas|su|env|xargs|find|eval|exec|trap|watch|ssh|[gm]?awk|export|declare|psql|mysql|mariadb|sqlite3|duckdb"
    r"|redis-cli|mongosh|mongo|git (reset|restore|clean|config|remote))( .*)?"
)
_SYSTEM_FOLDERS = frozenset({"/etc", "/proc", "/var", "/run", "/mnt", "/media", "/tmp"})
_PLAIN_WORD = re.compile(r"[\w./:@+-]{1,40}")


def offers(policy: Policy, standing: Standing, call: Examined, redactor: Redactor) -> tuple[str, ...]:
    """Rules with which such a call would no longer ask. Empty if there are no short, safe ones."""
    asking = [finding for finding in call.findings if judge(policy, standing, call, finding).action == "ask"]
    if any(finding.kind.is_grave for finding in asking):
        return ()
    texts = tuple(dict.fromkeys(_rule_for(finding, call.tool, policy.places) for finding in asking))
    if "" in texts or len(texts) > MOST_RULES or any(redactor.redact(text) != text for text in texts):
        return ()
    anchors = Anchors(policy.places.folders[0], policy.places.home)
    added = filter(None, (parse_rule(text, "allow", "", anchors) for text in texts))
    would_do = decide(replace(policy, rules=(*policy.rules, *added)), standing, call)
    return texts if would_do.action == "allow" else ()


def _rule_for(finding: Finding, tool: str, places: Places) -> str:
    """The text of a rule that would allow the finding. Empty if none should be offered."""
    match finding.effect:
        case Connect(fixed=True):
            return tool
        case Connect(host, port) if port and scope_of(host) == "local":  # each port is another service
            return f"WebFetch(domain:{host}:{port})"
        case Connect(host):
            return f"WebFetch(domain:{host})"
        case ReadPath(path) if finding.kind is Kind.READ_OUTSIDE:
            if not _is_wide(dirname(path), places):
                return f"Read(/{escaped(dirname(path))}/**)"
            return "" if _is_wide(path, places) else f"Read(/{escaped(path)})"
        case WritePath(path) if places.is_scratch(path):  # it is gone by the next session
            return ""
        case WritePath(path):
            return "Edit(./**)" if is_within(path, places.folders[0]) else f"Edit(/{escaped(path)})"
    if finding.command:
        return f"{tool}({prefix} *)" if (prefix := _prefix(finding.command)) else ""
    return tool if finding.kind in (Kind.UNKNOWN, Kind.BROWSER) else ""


def _is_wide(folder: str, places: Places) -> bool:
    """Whether to allow the folder would allow far too much: it is the system's, or holds the home or the project."""
    return folder in _SYSTEM_FOLDERS or any(is_within(place, folder) for place in (places.home, places.folders[0]))


def _prefix(command: Command) -> str:
    """The words that say what the command is, without those that say what it is used on."""
    words = [word.text if word.is_literal else "" for word in command.plain_words]
    if not words or command.steered:
        return ""
    length = 1
    while _needs_another_word(words[:length]):
        following = words[length] if length < len(words) else ""
        if length >= len(words) and words[-1] in _COMPLETE_ALONE:
            break
        if not following or (following.startswith("-") and following != "-m"):
            return ""
        length += 1
    prefix = " ".join(words[:length])
    return prefix if all(map(_PLAIN_WORD.fullmatch, words[:length])) and not _NEVER_OFFERED.fullmatch(prefix) else ""


def _needs_another_word(words: list[str]) -> bool:
    last = words[-1].rpartition("/")[2]
    if _INTERPRETERS.fullmatch(last):
        return True
    return last in _WITH_SUBCOMMANDS if len(words) == 1 else last in _WITH_SUB_SUBCOMMANDS and len(words) < 5
