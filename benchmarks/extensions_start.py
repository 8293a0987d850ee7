"""Measure what MCP servers and skills add to the time from start to first request.

    python benchmarks/extensions_start.py [ROUNDS]

Each of the three servers has 207 tools, which are remembered from an earlier run.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path.insert(0, str(TESTS))

from support.server import ModelServer, Say  # noqa: E402

TREADLE = str(Path(sys.executable).with_name("treadle"))
SETUPS = {"nothing": (0, 0), "3 servers": (3, 0), "50 skills": (0, 50), "both": (3, 50)}


def set_up(home: Path, servers: int, skills: int, url: str) -> dict[str, str]:
    (home / "project").mkdir(parents=True)
    entry = {"command": sys.executable, "args": [str(TESTS / "support/mcp_stub.py"), "many"]}
    (home / ".claude.json").write_text(json.dumps({"mcpServers": {f"s{n}": entry for n in range(servers)}}))
    for number in range(skills):
        (folder := home / f".claude/skills/skill-{number}").mkdir(parents=True)
        (folder / "SKILL.md").write_text(f"---\nname: {folder.name}\ndescription: {'Use it. ' * 20}\n---\nSteps.\n")
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "made-up"}
    subprocess.run([TREADLE, "mcp", "list"], cwd=home / "project", env=env, check=True, capture_output=True)
    return env


def one_run(env: dict[str, str], server: ModelServer) -> tuple[float, float]:
    """Milliseconds to the first request, and to the exit."""
    arrivals = []

    def script():
        arrivals.append(time.perf_counter())
        yield Say("ok")

    server.script, began = script(), time.perf_counter()
    command = [TREADLE, "-p", "Hi", "--model", "sonnet"]
    subprocess.run(
        command, cwd=f"{env['HOME']}/project", env=env, stdin=subprocess.DEVNULL, check=True, capture_output=True
    )
    return (arrivals[0] - began) * 1000, (time.perf_counter() - began) * 1000


with tempfile.TemporaryDirectory() as folder, ModelServer() as server:
    homes = {name: set_up(Path(folder, name), *amounts, server.url) for name, amounts in SETUPS.items()}
    rounds = [{name: one_run(env, server) for name, env in homes.items()} for _ in range(int([*sys.argv, 31][1]))]
    for name in SETUPS:
        first, whole = (median(one[name][place] for one in rounds) for place in (0, 1))
        growth = median(one[name][0] / one["nothing"][0] - 1 for one in rounds)
        print(f"{name:<10} first request {first:4.0f} ms ({growth:+.0%}), exit {whole:4.0f} ms")
