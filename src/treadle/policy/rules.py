"""Permission rules in Claude Code's syntax: `Tool` or `Tool(pattern)`."""

import re
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import translate
from functools import cache
from posixpath import normpath
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from treadle.core.effects import Connect, Invoke, ReadPath, UseDatabase, WritePath
from treadle.core.globs import CLOSE, OPEN, OR, WILDCARDS, Matcher, matcher_of
from treadle.policy.findings import Command, Finding, Kind

if TYPE_CHECKING:
    from treadle.policy.shell.patterns import Pattern

Action = Literal["allow", "ask", "deny"]
ACTIONS: tuple[Action, ...] = ("deny", "ask", "allow")
Certainty = Literal["surely", "maybe", ""]  # whether a rule applies; "" is no

_FROM_A_WILDCARD = re.compile(r"/(?>\[[*?\[]\]|[^/*?\[])*+[*?\[].*", re.DOTALL)

REGISTRIES_SOURCE = "the list of registries"
REGISTRIES = frozenset(
    """pypi.org files.pythonhosted.org registry.npmjs.org registry.yarnpkg.com index.crates.io static.crates.io
    proxy.golang.org sum.golang.org repo.maven.apache.org repo1.maven.org plugins.gradle.org rubygems.org
    index.rubygems.org conda.anaconda.org repo.packagist.org api.nuget.org pypi.tuna.tsinghua.edu.cn
    mirrors.tuna.tsinghua.edu.cn mirrors.aliyun.com maven.aliyun.com mirrors.ustc.edu.cn mirrors.cloud.tencent.com
    registry.npmmirror.com cdn.npmmirror.com goproxy.cn rsproxy.cn""".split()  # noqa: SIM905
)
"""Package registries and their mainland mirrors, which commands may reach unless the settings say otherwise."""


class Anchors(Struct, frozen=True):
    """Where a path pattern starts: `./x` in the project, `~/x` at home, `/x` beside the rule's source."""

    project: str = ""
    home: str = ""
    source: str = ""


class Rule(Struct, frozen=True):
    action: Action
    tool: str
    pattern: str
    source: str
    anchors: Anchors
    role: str = ""  # the role that brings it, if it holds only for some users

    def __str__(self) -> str:
        return f"{self.tool}({self.pattern})" if self.pattern else self.tool

    @property
    def restricts(self) -> bool:
        return self.action != "allow"

    @property
    def guards_reading(self) -> bool:
        return self.tool == "Read" and self.restricts and bool(self.pattern)

    @property
    def domain(self) -> str:
        name = self.pattern.removeprefix("domain:")
        if name == self.pattern:
            return ""
        return _idna(name.strip().lower().rstrip("."))

    @property
    def names_a_host(self) -> bool:
        return bool(self.domain) and "*" not in self.domain

    @property
    def allows_any_server(self) -> bool:
        """Claude Code ignores such a rule, so its users' settings must not come to allow more here."""
        return not self.restricts and self.tool.startswith("mcp__") and "*" in self.tool.split("__")[1]

    def names_tool(self, tool: str) -> bool:
        if self.allows_any_server:
            return False
        name, tool = (self.tool.lower(), tool.lower()) if self.restricts else (self.tool, tool)
        return wildcard_match(name, tool) or (name.startswith("mcp__") and tool.startswith(f"{name}__"))

    def catches(self, tool: str, finding: Finding) -> Certainty:
        """Whether this deny or ask rule applies to the finding. Such a rule is read broadly."""
        named, effect = self._names_acting_tool(tool, finding), finding.effect
        if named and not self.pattern:
            return "surely"
        if isinstance(effect, Connect) and self.domain:
            return "surely" if self._matches_host(effect) else ""
        if isinstance(effect, UseDatabase):
            return "surely" if named and self._catches_database(effect) else ""
        if isinstance(effect, Invoke):
            return "surely" if named and self._catches_invocation(effect) else ""
        if isinstance(effect, ReadPath | WritePath):
            family = "Read" if isinstance(effect, ReadPath) else "Edit"
            if not self.pattern:
                return "surely" if self.tool == family else ""
            if self.tool.replace("Write", "Edit") in (family, "Read") or (named and self.tool != "Bash"):
                return "surely" if self.matches_path(effect.path) or self.matches_path(effect.alias) else ""
        if named and finding.command:
            return self._catches_command(finding.command, unreadable=finding.kind is Kind.UNREADABLE)
        return "surely" if named and self.tool != "Bash" and not effect else ""  # what cannot be checked matches

    def vouches(self, tool: str, line: str, finding: Finding) -> bool:
        """Whether this allow rule, read narrowly, allows the finding. `line` is the whole command, if there is one."""
        named, effect, kind = self._names_acting_tool(tool, finding), finding.effect, finding.kind
        named = named and not finding.needs_own_rule
        if kind is Kind.DESKTOP:  # the tool's own name is that of the operation, as no wildcard is
            return str(self) == tool
        if not self.pattern:
            return (named and not kind.is_grave) or (bool(line) and self.tool == "Edit" and kind is Kind.EDIT)
        if named and line:
            return self._vouches_for_command(line.strip(), finding)
        if isinstance(effect, Connect):
            return self.tool == "WebFetch" and not effect.fixed and self._matches_host(effect)
        if isinstance(effect, UseDatabase):
            return named and self.pattern == f"{effect.name}:{effect.access}"
        family = "Read" if isinstance(effect, ReadPath) else "Edit"
        if not isinstance(effect, ReadPath | WritePath) or not (named or self.tool == family):
            return False
        return self.matches_path(effect.path) and (not kind.is_grave or self._names_place(effect.path, kind))

    def covers(self, command: Command) -> bool:
        """Whether the command fits this rule's pattern, whatever its expansions yield."""
        pattern = self._command_pattern()
        if pattern.sets_variables:
            return pattern.covers([*command.assignments, *command.words])
        return not command.steered and any(map(pattern.covers, (command.words, command.plain_words, command.runner)))

    def anchored(self) -> str:
        """A path pattern as an absolute glob."""
        anchors, pattern = self.anchors, self.pattern.rstrip("/").removesuffix("/**")
        starts = (("//", ""), ("~/", anchors.home), ("./", anchors.project), ("../", f"{anchors.project}/.."))
        for prefix, base in (*starts, ("/", anchors.source)):
            if f"{pattern}/".startswith(prefix):
                return normpath(f"{escaped(base).rstrip('/')}/{pattern[len(prefix) :]}")
        if self.restricts:
            return f"/**/{pattern}"
        project = escaped(anchors.project).rstrip("/")
        return f"{project}/{pattern}" if "/" in self.pattern else f"{project}/**/{pattern}"

    @property
    def has_wildcards(self) -> bool:
        return _FROM_A_WILDCARD.search(self.anchored()) is not None

    def fixed_start(self) -> str:
        """The path that a path pattern names before its first wildcard."""
        return re.sub(r"\[([*?\[])\]", r"\1", _FROM_A_WILDCARD.sub("", self.anchored()))

    def path_matcher(self) -> Matcher:
        return _glob(self.anchored(), ignoring_case=self.restricts)

    def matches_path(self, path: str) -> bool:
        return bool(self.path_matcher().fullmatch(path))

    def _names_acting_tool(self, tool: str, finding: Finding) -> bool:
        return self.names_tool(tool) or any(map(self.names_tool, finding.stands_for))

    def _command_pattern(self) -> "Pattern":
        from treadle.policy.shell.patterns import Pattern

        return Pattern.of(self.pattern)

    def _vouches_for_command(self, line: str, finding: Finding) -> bool:
        """Something grave needs a pattern that is the very line, or that spells out the operation."""
        kind = finding.kind
        if line == self.pattern:
            return kind is not Kind.LEAVES_SANDBOX and not (kind.is_grave and line.endswith("*"))
        if kind.is_grave and not (finding.operation and self._command_pattern().names(finding.operation)):
            return False
        return finding.command is not None and self.covers(finding.command)

    def _catches_command(self, command: Command, *, unreadable: bool) -> Certainty:
        pattern = self._command_pattern()
        if command.line:  # its parts are matched one by one, if it and the pattern both have parts
            by_text = unreadable or not pattern.words
            if command.line.strip() == self.pattern or (by_text and pattern.occurs_in(command.line)):
                return "surely"
            return "maybe" if unreadable else ""
        words = [*command.assignments, *command.words] if pattern.sets_variables else command.words
        in_code = any(pattern.occurs_in(code, as_command=True) for code in command.code)
        return pattern.restricts(words) or ("maybe" if in_code else "")

    def _catches_database(self, effect: UseDatabase) -> bool:
        """The pattern `shop` means any use of that database, and `shop:write` includes migrations."""
        name, _, access = (part.strip() for part in self.pattern.casefold().partition(":"))
        spared = {"write": ("read",), "migrate": ("read", "write")}.get(access, ())
        return wildcard_match(name, effect.name.casefold()) and effect.access not in spared

    def _catches_invocation(self, effect: Invoke) -> bool:
        """The patterns `deploy` and `deploy *` both mean any use of `deploy`."""
        pattern, name = self.pattern.casefold().removeprefix("/"), effect.name.casefold()
        forms = (name, " ".join([name, *effect.arguments.casefold().split()]))
        return any(wildcard_match(one, form) for one in (pattern, re.sub(r"[ :]\*$", "", pattern)) for form in forms)

    def _matches_host(self, effect: Connect) -> bool:
        host = _idna(effect.host.lower().rstrip("."))
        return any(wildcard_match(self.domain, name) for name in (host, f"{host}:{effect.port}")) and bool(self.domain)

    def _names_place(self, path: str, kind: Kind) -> bool:
        """Whether the pattern spells out the guarded place: `Edit(.git/hooks/*)` does, and `Edit(**)` does not."""
        spelt = set(self.pattern.split("/"))
        hidden = {name for name in path.removeprefix(self.anchors.project).split("/") if name.startswith(".")}
        return self.anchored() == escaped(path) or (kind is not Kind.DESTROYS and bool(spelt & hidden))


def parse_rule(text: str, action: Action, source: str, anchors: Anchors) -> Rule | None:
    """None if `text` is not a rule."""
    found = re.fullmatch(r"(mcp__[^\s()]+|[\w*.-]+)(?:\((.*)\))?", text.strip(), re.DOTALL)
    if not found:
        return None
    pattern = (found[2] or "").strip()
    tool = "Agent" if found[1] == "Task" else found[1]  # its older name
    return Rule(action, tool, "" if pattern == "*" else pattern, source, anchors)


def split_rules(words: Iterable[str]) -> list[str]:
    """Split lists by comma or space, but not inside a rule's brackets."""
    rules = []
    for word in words:
        depth, start = 0, 0
        for position, char in enumerate(word):
            depth += (char == "(") - (char == ")")
            if depth <= 0 and (char == "," or char.isspace()):
                rules.append(word[start:position])
                start = position + 1
        rules.append(word[start:])
    return [rule for rule in rules if rule]


def wildcard_match(pattern: str, text: str) -> bool:
    """Only `*` is special. It takes linear time, as a regular expression would not."""
    first, *others = pattern.split("*")
    if not others:
        return text == first
    at = len(first)
    for piece in others[:-1]:
        if (found := text.find(piece, at)) < 0:
            return False
        at = found + len(piece)
    return text.startswith(first) and text.endswith(others[-1]) and len(text) - len(others[-1]) >= at


def escaped(folder: str) -> str:
    """As a glob that matches only itself."""
    return re.sub(r"([*?\[])", r"[\1]", folder)


def _idna(domain: str) -> str:
    with suppress(UnicodeError):
        name, colon, port = domain.partition(":")
        return domain if domain.isascii() else name.encode("idna").decode() + colon + port
    return domain


@cache
def _glob(pattern: str, *, ignoring_case: bool) -> Matcher:
    """The paths that the glob names, and everything under them. A file system may ignore case."""
    parts = []
    for token in re.findall(r"\*\*/?|\[[^\]/]{1,255}+\]|.", pattern.rstrip("/"), re.DOTALL):
        if token.startswith("[") and len(token) > 1:  # a class of characters, or a name with brackets
            parts += [OPEN, translate(token)[:-2], OR, re.escape(token), CLOSE]
        else:
            parts.append(WILDCARDS.get(token) or re.escape(token))
    return matcher_of([*parts, OPEN, r"/.*\Z", OR, CLOSE], ignoring_case=ignoring_case)
