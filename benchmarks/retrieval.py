"""How often the right file is among the first five, for the index and for two plain ways to search.

.venv/bin/python benchmarks/retrieval.py FOLDER [--half tune|test]

Django is installed in FOLDER. For the row with meaning, first run `treadle index --meaning` there.
"""

import argparse
import asyncio
import json
import math
import os
import sqlite3
import subprocess
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from corpus import installed

from treadle import CodeIndex
from treadle.app.models.embedding import ready_embedder
from treadle.app.settings import load
from treadle.core.relevance import keywords
from treadle.core.words import terms
from treadle.host.programs import trusted_program

TOP = 5


def source_files(root: Path) -> list[str]:
    """The baselines are spared the translations and templates, among which no answer lies. The index is not."""
    return [str(path.relative_to(root)) for path in sorted(root.rglob("*.py"))]


def by_bm25(root: Path, questions: Sequence[str]) -> list[list[str]]:
    """Each file and its path, with names cut into words and stemmed, as in the index."""
    db = sqlite3.connect(":memory:")
    db.execute("CREATE VIRTUAL TABLE files USING fts5 (path UNINDEXED, words, tokenize='porter ascii')")
    rows = ((path, " ".join(terms(f"{path} {(root / path).read_text()}"))) for path in source_files(root))
    db.executemany("INSERT INTO files VALUES (?, ?)", rows)
    queries = (" OR ".join(f'"{word}"' for word in terms(question) if keywords(word)) for question in questions)
    return [[path for (path,) in db.execute("SELECT path FROM files(?) ORDER BY rank", [one])] for one in queries]


def by_ripgrep(root: Path, questions: Sequence[str]) -> list[list[str]]:
    """One search for each word's stem. Files rank by the words that they hold, and a rare word counts for more."""
    program, total = trusted_program("rg", os.environ, []) or "rg", len(source_files(root))

    @cache
    def files_with(word: str) -> dict[str, float]:
        command = [program, "--files-with-matches", "--ignore-case", "--type=py", "-Fe", word]
        done = subprocess.run(command, cwd=root, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        paths = sorted(done.stdout.splitlines())
        return {path: math.log(total / len(paths)) for path in paths}

    found = []
    for question in questions:
        scores = Counter[str]()
        for word in sorted(set(keywords(question))):
            scores.update(files_with(word))
        found.append([path for path, _ in scores.most_common()])
    return found


async def by_index(root: Path, questions: Sequence[str], settings: dict[str, object]) -> list[list[str]]:
    """The first five passages, as the model sees them, even if two are from one file."""
    async with CodeIndex(root, settings=settings) as index:
        await index.update()
        return [[hit.path for hit in await index.search(question, TOP)] for question in questions]


def row(title: str, places: Iterable[tuple[str, int]]) -> str:
    languages, ranks = zip(*places, strict=True)
    groups = [
        ranks,
        *([r for r, spoken in zip(ranks, languages, strict=True) if spoken == one] for one in ("en", "zh")),
    ]
    cells = [f"{sum(rank < TOP for rank in group)} of {len(group)}" for group in groups]
    share, first = sum(rank < TOP for rank in ranks) / len(ranks), ranks.count(0) / len(ranks)
    return f"| {title} | {share:.1%} | {' | '.join(cells[1:])} | {first:.1%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--half", choices=("tune", "test"), default="tune")
    args = parser.parse_args()
    root, listed = installed(args.folder), Path(__file__).with_name("questions") / f"{args.half}.jsonl"
    cases = [json.loads(line) for line in listed.read_text().splitlines()]
    questions = [case["question"] for case in cases]
    ways = {
        "ripgrep": lambda: by_ripgrep(root, questions),
        "BM25 alone": lambda: by_bm25(root, questions),
        "Treadle, by words": lambda: asyncio.run(by_index(root, questions, {"embeddings": {"model": "off"}})),
        "Treadle, by words and meaning": lambda: asyncio.run(by_index(root, questions, {})),
    }
    if not ready_embedder(load(root, None, {}, trust=False)):
        del ways["Treadle, by words and meaning"]
    print("| | In the top five | English | Chinese | First |\n|---|--:|--:|--:|--:|")
    for title, way in ways.items():
        places = [
            (case["language"], next((place for place, path in enumerate(paths) if path in case["files"]), TOP))
            for case, paths in zip(cases, way(), strict=True)
        ]
        print(row(title, places), flush=True)


if __name__ == "__main__":
    main()
