"""Runs whole sessions under seeded faults, and checks each. It exits with 1 if any check fails."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from faults import disks
from faults.plan import HARMS, PLACES
from faults.trial import Bench, Trial


def main():
    parser = argparse.ArgumentParser(prog="scripts/faults", description=__doc__)
    add = parser.add_argument
    add("--runs", type=int, default=100, metavar="N", help="(default: 100)")
    add("--seed", type=int, default=0, metavar="N", help="that of the first run; the next has the next (default: 0)")
    add("--jobs", type=int, default=2 * os.cpu_count(), metavar="N", help="(default: two a core, since runs wait)")
    add("--no-mounts", action="store_true", help="limit the size of files, in place of filling a tmpfs")
    add("--verbose", action="store_true", help="tell what happened in each run that fails")
    add("--work-in", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.work_in:
        return work(args.work_in, disks.LimitedFiles if args.no_mounts else disks.SmallDisk)
    began, seeds = time.monotonic(), iter(range(args.seed, args.seed + args.runs))
    signal.signal(signal.SIGINT, lambda *_: deque(seeds, maxlen=0))  # the runs under way end, and all are summed up
    with tempfile.TemporaryDirectory(prefix="faults-") as folder, ThreadPoolExecutor(args.jobs) as pool:
        mounts = not args.no_mounts and disks.can_mount(folder)
        jobs = [pool.submit(job, folder, seeds, mounts, args.verbose) for _ in range(min(args.jobs, args.runs))]
        reports = [report for one in jobs for report in one.result()]
    summarize(reports)
    failed = sum(bool(report["problems"]) for report in reports)
    disk = "a full tmpfs" if mounts else "a limit on the size of files"
    print(f"\n{len(reports)} runs with {disk}, in {time.monotonic() - began:.0f} s: {failed} failed")
    return int(failed > 0)


def job(parent, seeds, mounts, verbose):
    """Hands seeds to one worker, which has its own disks and adopts its own orphans."""
    command = [sys.executable, "-m", "faults", "--work-in", os.path.realpath(tempfile.mkdtemp(dir=parent))]
    command = [*disks.OWN_MOUNTS, *command] if mounts else [*command, "--no-mounts"]
    reports = []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as worker:
        for seed in seeds:
            print(seed, file=worker.stdin, flush=True)
            if not (line := worker.stdout.readline()):
                sys.exit(f"The test itself broke at seed {seed}.")
            reports.append(report := json.loads(line))
            lines = [f"seed {seed}: {check}: {problem}" for check, problem in report["problems"]]
            if lines:
                print("\n".join(lines + [f"    {line}" for line in report["story"] if verbose]), flush=True)
    return reports


def work(folder, kind_of_disk):
    bench = Bench(folder, kind_of_disk)
    for seed in map(int, sys.stdin):
        (trial := Trial(bench, seed)).run()
        report = {"problems": trial.problems, "story": trial.story, "hits": list(trial.hits)}
        print(json.dumps(report | {"features": [*trial.features, trial.plan.model]}), flush=True)
    bench.launcher.close()


def summarize(reports):
    for title, names, found in (
        ("Runs hit by", HARMS, ({harm for harm, _ in report["hits"]} for report in reports)),
        ("Runs hit", PLACES, ({place for _, place in report["hits"]} for report in reports)),
        ("Runs with", (), (report["features"] for report in reports)),
        ("Runs that failed", (), ({check for check, _ in report["problems"]} for report in reports)),
    ):
        counts = Counter(name for some in found for name in some)
        if names or counts:
            print(f"\n{title}", *(f"{counts[name]:6}  {name}" for name in names or sorted(counts)), sep="\n")
    print(f"\n{sum(not report['hits'] for report in reports)} runs were hit by nothing.")


if __name__ == "__main__":
    sys.exit(main())
