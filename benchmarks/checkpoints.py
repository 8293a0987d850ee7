"""Time checkpoints beside `git status`, on a made-up repository, and measure how their store grows.

.venv/bin/python benchmarks/checkpoints.py [FILES]
"""

import argparse
import os
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median

from treadle.host.checkpoints import FileCheckpoints

FILES_IN_A_FOLDER = 20
ROUNDS = 15


def make_repository(root: Path, files: int) -> None:
    for number in range(files):
        folder = root / f"package{number // 1000}" / f"module{number // FILES_IN_A_FOLDER}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"file{number}.py").write_text(f"def function_{number}():\n    return {number}\n" * 30)
    time.sleep(1)  # git reads a file again if it is as new as the index
    for command in ("init", "add .", "-c user.name=a -c user.email=a@example.com -c gc.auto=0 commit -m start", "gc"):
        subprocess.run(["git", *command.split()], cwd=root, check=True, capture_output=True)


def milliseconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def measure(root: Path, store: Path) -> None:
    def session() -> closing[FileCheckpoints]:
        return closing(FileCheckpoints(store / "checkpoints.db", "benchmark", [str(root)], [], 4 * 10**9))

    def edit() -> None:
        with open(root / "package0/module0/file0.py", "a") as file:
            file.write("# edited\n")

    def first_of_a_session() -> None:
        with session() as checkpoints:
            checkpoints.scan()

    def compare(title: str, scan: Callable[[], None]) -> None:
        status = partial(subprocess.run, ["git", "status"], cwd=root, check=True, capture_output=True)
        pairs = []
        for _ in range(ROUNDS):
            edit()
            pairs.append((milliseconds(scan), milliseconds(status)))
        ours, git = map(median, zip(*pairs, strict=True))
        print(f"{title}: {ours:,.0f} ms; git status: {git:,.0f} ms; ratio {ours / git:.2f}")

    def stored() -> float:
        return sum(path.stat().st_size for path in store.iterdir()) / 10**6

    print(f"The very first checkpoint: {milliseconds(first_of_a_session):,.0f} ms, {stored():.1f} MB stored")
    compare("The first of a later session", first_of_a_session)
    with session() as checkpoints:

        def around_a_command() -> None:
            checkpoints.scan(quickly=True)
            checkpoints.scan()

        around_a_command()
        compare("Each further one, with its scans before and after the command", around_a_command)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000:.0f} MB")

    before = stored()
    with open(root / "large.bin", "wb") as file:
        file.writelines(os.urandom(10**6) for _ in range(200))
    with session() as checkpoints:
        for _ in range(50):
            edit()
            checkpoints.scan()
    print(f"After a new 200 MB file and 50 small edits, the store has grown by {stored() - before:.2f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="?", type=int, default=50_000)
    with tempfile.TemporaryDirectory() as folder:
        base = Path(folder).resolve()
        make_repository(base / "project", parser.parse_args().files)
        measure(base / "project", base / "store")
