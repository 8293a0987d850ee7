"""Time the index beside `git add` and ripgrep.

.venv/bin/python benchmarks/index_speed.py FOLDER [--files N] [--small]

The files are Django's source, installed in FOLDER and copied until there are enough, or made-up small ones.
"""

import argparse
import asyncio
import json
import os
import resource
import subprocess
import tempfile
import time
from collections.abc import Awaitable, Iterator
from itertools import count, islice
from pathlib import Path
from statistics import median

from corpus import installed

from treadle import CodeIndex
from treadle.host.programs import trusted_program

QUESTIONS = Path(__file__).with_name("questions") / "tune.jsonl"
NAMES = ["get_queryset", "HttpResponseRedirect", "slugify", "MigrationExecutor", "make_password"]
ROUNDS = 30


def copies(source: Path) -> Iterator[tuple[str, str]]:
    """Each differs, since git stores equal files once."""
    texts = {path.relative_to(source): path.read_text() for path in sorted(source.rglob("*.py")) if path.stat().st_size}
    for copy in count():
        yield from ((f"copy{copy}/{path}", f"{text}# copy {copy}\n") for path, text in texts.items())


def small_files() -> Iterator[tuple[str, str]]:
    for number in count():
        functions = (f"def get_value_{number}_{n}(items):\n    return sorted(items)[{n}]\n" for n in range(10))
        yield f"package{number // 1000}/module{number // 20}/file{number}.py", "\n\n".join(functions)


def seconds_to_run(*command: str, cwd: Path) -> float:
    began = time.perf_counter()
    done = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    assert done.returncode <= 1, command  # ripgrep gives 1 when nothing matches
    return time.perf_counter() - began


async def seconds_for(work: Awaitable[object]) -> float:
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


async def measure(root: Path, home: Path, edited: Path) -> None:
    ripgrep = trusted_program("rg", os.environ, []) or "rg"
    seconds_to_run("git", "init", "--quiet", cwd=root)
    git = seconds_to_run("git", "add", ".", cwd=root)
    async with CodeIndex(root) as index:
        ours = await seconds_for(index.update())
    stored = sum(path.stat().st_size for path in home.rglob("index.db*")) / 10**6
    print(f"Build: {ours:.1f} s; git add: {git:.2f} s; ratio {ours / git:.1f}; {stored:.0f} MB stored")

    async def compare(title: str, queries: list[str], *, edits: bool = False) -> None:
        pairs = []
        for query in queries:
            if edits:
                edited.write_text(f"{edited.read_text()}# edited\n")
            ours = await seconds_for(index.search(query))
            pairs.append((ours, seconds_to_run(ripgrep, "--files-with-matches", "a_rare_name", cwd=root)))
        ours, scan = map(median, zip(*pairs, strict=True))
        slowest = max(pair[0] for pair in pairs)
        print(f"{title}: {ours * 1000:.0f} ms, at most {slowest * 1000:.0f}; ripgrep: {scan * 1000:.0f} ms", end="")
        print(f"; ratio {ours / scan:.2f}")

    questions = [json.loads(line)["question"] for line in QUESTIONS.read_text().splitlines()[:ROUNDS]]
    async with CodeIndex(root) as index:
        await compare("The first query of a session", questions[:1])
        await compare("A question", questions)
        await compare("A question after an edit", questions, edits=True)
        await compare("A name", NAMES * (ROUNDS // len(NAMES)))
        print(f"A map: {await seconds_for(index.map()):.1f} s")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--small", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root, home, size = Path(scratch).resolve() / "project", Path(scratch).resolve() / "home", 0
        os.environ["TREADLE_HOME"] = str(home)
        for name, text in islice(small_files() if args.small else copies(installed(args.folder)), args.files):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            size += (root / name).write_text(text)
        print(f"{args.files:,} files, {size / 10**6:.0f} MB")
        os.sync()
        asyncio.run(measure(root, home, root / name))


if __name__ == "__main__":
    main()
