"""Measure what skills and MCP servers add to the time from start to first request.

python benchmarks/extensions.py [SKILLS]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.mcp_servers import stub
from support.server import ModelServer, Say

ROUNDS = 31
DESCRIPTION = "Does one kind of job in this team's way. Use it when asked for that job, or for a review of it. " * 2


def furnish(home: Path, skills: int) -> None:
    for number in range(skills):
        (folder := home / f".claude/skills/job-{number}").mkdir(parents=True)
        head = f"---\nname: job-{number}\ndescription: {DESCRIPTION}\nallowed-tools: Read\n---\n"
        (folder / "SKILL.md").write_text(head + "One step of the job.\n" * 250)
    servers = {"small": stub(), "other": stub(), "large": stub("many")}
    (home / ".claude/settings.json").write_text(json.dumps({"mcpServers": servers}))


def treadle(home: Path, server: ModelServer, *arguments: str) -> None:
    env = {"HOME": str(home), "PATH": os.environ["PATH"], "ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_API_KEY": "none"}
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    subprocess.run([sys.executable, "-m", "treadle", *arguments], cwd=home / "project", env=env, check=True, **quiet)


def main() -> None:
    skills = int(sys.argv[1]) if sys.argv[1:] else 50
    with tempfile.TemporaryDirectory() as scratch, ModelServer() as server:
        bare, furnished = homes = Path(scratch, "bare"), Path(scratch, "furnished")
        for home in homes:
            (home / "project").mkdir(parents=True)
        furnish(furnished, skills)
        treadle(furnished, server, "mcp", "list")  # so that their tools are remembered, which costs more
        times: dict[Path, list[float]] = {home: [] for home in homes}
        for home in homes * ROUNDS:
            server.play(Say("Done."))
            began = time.monotonic()
            treadle(home, server, "-p", "Go.")
            times[home].append((server.requests[-1].time - began) * 1000)
        for home, request in zip(homes, server.requests[-2:], strict=True):
            print(f"{home.name}: {median(times[home]):.0f} ms, {request.size:,} bytes")
        print(f"ratio: {median(times[furnished]) / median(times[bare]):.2f}")


if __name__ == "__main__":
    main()
