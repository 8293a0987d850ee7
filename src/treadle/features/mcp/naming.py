"""Names that every provider accepts, for servers and tools that can be called anything."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable

LONGEST = 64

_LONGEST_SERVER = 47  # which leaves a tool room for its hash
_HASH = 8
_ODD = re.compile("[^A-Za-z0-9_-]")


def prefixes(servers: Iterable[str]) -> dict[str, str]:
    """No prefix is the start of another, so a rule for one server covers no other."""
    aliases = _aliases(servers, _LONGEST_SERVER, avoiding="__|_$")
    return {server: f"mcp__{alias}__" for server, alias in aliases.items()}


def full_names(prefix: str, names: Iterable[str]) -> dict[str, str]:
    return {name: prefix + alias for name, alias in _aliases(names, LONGEST - len(prefix)).items()}


def plain_name(name: str) -> str:
    """Claude Code's, with an underscore for each odd character."""
    return _ODD.sub("_", name)


def _aliases(names: Iterable[str], room: int, avoiding: str = "") -> dict[str, str]:
    """Where the plain name will not do, a hash tells names apart."""
    plain = {name: plain_name(name) for name in names}
    takers = Counter(plain.values())

    def will_do(name: str, alias: str) -> bool:
        is_clear = name.isascii() and (takers[alias] == 1 or alias == name)
        return is_clear and 0 < len(alias) <= room and not (avoiding and re.search(avoiding, alias))

    aliases = {name: alias for name, alias in plain.items() if will_do(name, alias)}
    taken = set(aliases.values())
    for name in sorted(plain.keys() - aliases.keys()):
        alias = _hashed(plain[name], name, room)
        while alias in taken:
            alias = _hashed(plain[name], alias, room)
        taken.add(aliases.setdefault(name, alias))
    return {name: aliases[name] for name in plain}


def _hashed(readable: str, seed: str, room: int) -> str:
    digest = hashlib.sha256(seed.encode(errors="backslashreplace")).hexdigest()[:_HASH]
    words = re.findall("[^_]+", readable[: room - _HASH - 1])
    return "_".join([*words, digest])
