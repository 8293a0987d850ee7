"""A map of the repository: the files that the others lean on most, with their most used definitions."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from treadle.core.text import count, one_line, well_formed
from treadle.core.window import tokens_in
from treadle.retrieval.database import File
from treadle.retrieval.grammars import family_of
from treadle.retrieval.imports import Modules
from treadle.retrieval.kinds import Role
from treadle.retrieval.scope import Scope

_ROUNDS = 12
_DAMPING = 0.6  # below the usual 0.85, which piles rank on small helpers that import nothing
_MOST_IN_A_FILE = 12
_LONGEST_ROW = 110

Links = dict[int, Counter[int]]


def repository_map(whole: Scope, scope: Scope, tokens: int, focus: Mapping[int, float]) -> str:
    """Of the files in `scope`, ranked within the `whole`. The files in `focus`, and what they use, weigh most."""
    files = {file.id: file for file in whole.files() if family_of(file.path)}
    defined: dict[int, dict[str, int]] = defaultdict(dict)
    owners: dict[tuple[int, int], int] = {}  # from a file and a member's line to the line of its class
    sql = (
        "SELECT file, name, line, owner FROM symbols WHERE kind != 'field' AND name NOT GLOB '__*' ORDER BY file, line"
    )
    for number, name, line, owner in whole.db.rows(sql):
        if defined[number].setdefault(name, line) == line and (outer := defined[number].get(owner)):
            owners[number, line] = outer
    links, uses = _references(whole, files, defined)
    start = {number: focus.get(number, 0.0) for number in files}
    if not any(start.values()):
        start = {number: 1.0 if file.role is Role.SOURCE else 0.2 for number, file in files.items()}
    ranks = _page_rank(links, start)
    shown = {file.id for file in scope.files() if defined.get(file.id)}
    wanted: list[tuple[float, str, int, int]] = []
    for number in shown:
        weight = ranks[number] * (1 if files[number].role is Role.SOURCE else 0.1)
        best = sorted(defined[number], key=lambda name: (-uses[number][name], name.startswith("_")))[:_MOST_IN_A_FILE]
        wanted += (
            (-weight / place, files[number].path, number, defined[number][name]) for place, name in enumerate(best, 1)
        )
    places = ((number, one) for *_, number, line in sorted(wanted) for one in (owners.get((number, line)), line))
    return _drawn(scope, ((files[number], line) for number, line in places if line), tokens, len(shown))


def _references(
    scope: Scope, files: dict[int, File], defined: dict[int, dict[str, int]]
) -> tuple[Links, dict[int, Counter[str]]]:
    """How much each file uses each other, and how many use each definition.

    A mention counts if the file imports the one that defines the name, or if the name is one of a kind.
    """
    imported = _imported(scope, files)
    definers = Counter(name for names in defined.values() for name in names)
    unique = {name: number for number, names in defined.items() for name in names if definers[name] == 1}
    unique = {name: number for name, number in unique.items() if _is_distinctive(name)}
    links: Links = defaultdict(Counter)
    uses: dict[int, Counter[str]] = defaultdict(Counter)
    for number in files:
        mentioned = set(scope.db.names(number))
        used = {(other, name) for other in imported[number] for name in defined.get(other, {}).keys() & mentioned}
        used.update((unique[name], name) for name in mentioned & unique.keys() if unique[name] != number)
        links[number].update(imported[number])
        for other, name in used:
            links[number][other] += 1
            uses[other][name] += 3 if _is_distinctive(name) else 1  # a plain word may be there by chance
    return links, uses


def _is_distinctive(name: str) -> bool:
    return "_" in name.strip("_") or (not name[1:].islower() and not name.isupper() and len(name) > 3)


def _imported(scope: Scope, files: dict[int, File]) -> dict[int, set[int]]:
    ids, families = {file.path: file.id for file in files.values()}, defaultdict[str, list[str]](list)
    for path in ids:
        families[family_of(path)].append(path)
    modules: dict[str, Modules] = {}
    for family, paths in families.items():
        modules |= dict.fromkeys(paths, Modules(scope.db, family, paths, scope.project.root.name))
    imported: dict[int, set[int]] = defaultdict(set)
    for number, target in scope.db.rows("SELECT file, target FROM imports"):
        path = files[number].path
        imported[number].update(map(ids.__getitem__, modules[path].resolve(path, target)))
    return imported


def _page_rank(links: Links, start: dict[int, float]) -> dict[int, float]:
    shares = {}
    for source, targets in links.items():
        total = sum(map(math.sqrt, targets.values()))
        shares[source] = [(target, _DAMPING * math.sqrt(weight) / total) for target, weight in targets.items()]
    ranks = start
    for _ in range(_ROUNDS):
        earlier, ranks = ranks, dict(start)
        for source, targets_shares in shares.items():
            for target, share in targets_shares:
                ranks[target] += earlier[source] * share
    return ranks


def _drawn(scope: Scope, wanted: Iterable[tuple[File, int]], tokens: int, total: int) -> str:
    rows: dict[File, dict[int, str]] = {}
    texts: dict[File, list[str]] = {}
    room = tokens - tokens_in(f"[and {total:,} more files]") - 1
    for file, line in wanted:
        if file not in texts:
            texts[file] = scope.db.text(file.id).split("\n") if scope.allows(file) else []
        if not texts[file] or line in rows.get(file, ()):
            continue
        source = texts[file][line - 1]
        row = f"{'  ' if source[:1].isspace() else ''}{one_line(source, _LONGEST_ROW).rstrip('{:( ')}"
        room -= tokens_in(f" {line} {row}\n", "" if file in rows else f"{well_formed(file.path)}\n") + 1
        if room < 0:
            break
        rows.setdefault(file, {})[line] = row
    parts = [
        "\n".join([file.path, *(f" {n} {row}" for n, row in sorted(lines.items()))]) for file, lines in rows.items()
    ]
    if room < 0 and (rest := total - len(rows)):
        parts.append(f"[and {count(rest, 'more file')}]")
    return "\n".join(parts)
