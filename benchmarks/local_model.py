"""Try the local model on small tasks, each in a fresh project, and print every try with its time.

.venv/bin/python benchmarks/local_model.py [TASKS.toml] [--model NAME] [--only WORD]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path
from typing import Any

FLAGS = ("--permission-mode", "acceptEdits", "--allowedTools", "Bash", "--max-turns", "14", "--output-format", "json")


def attempt(task: dict[str, Any], model: str, project: Path) -> tuple[str, dict[str, Any]]:
    """What went wrong, if anything, and the run's result."""
    for name, text in task["files"].items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)

    def check_passes() -> bool:
        return subprocess.run(task["check"], shell=True, cwd=project, capture_output=True).returncode == 0

    if "check" in task and check_passes():
        raise SystemExit(f"The check of {task['name']} passes before any work is done.")
    command = [sys.executable, "-m", "treadle", "-p", task["prompt"], "--model", model, *FLAGS]
    result = json.loads(subprocess.run(command, cwd=project, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE).stdout)
    changed = {
        name
        for name, text in task["files"].items()
        if not (project / name).exists() or (project / name).read_text() != text
    }
    if unasked := changed - {task.get("may_change")}:
        return f"changed {', '.join(sorted(unasked))}", result
    if "check" in task and not check_passes():
        return "the check fails", result
    if task.get("answer", "").lower() not in result["result"].lower():
        return "wrong answer", result
    return result["subtype"] if result["is_error"] else "", result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="?", type=Path, default=Path(__file__).with_name("local_tasks.toml"))
    parser.add_argument("--model", default="local")
    parser.add_argument("--only", default="", help="the tasks whose kind or name holds this")
    args = parser.parse_args()
    print("| Kind | Project | Result | Turns | Seconds |\n|---|---|---|--:|--:|")
    for task in tomllib.loads(args.tasks.read_text())["task"]:
        if args.only in task["kind"] + task["name"]:
            with tempfile.TemporaryDirectory() as project:
                began = time.monotonic()
                fault, result = attempt(task, args.model, Path(project))
            row = (task["kind"], task["name"], f"failed: {fault}" if fault else "passed", result["num_turns"])
            print("|", *(f"{cell} |" for cell in row), f"{time.monotonic() - began:.0f} |", flush=True)


if __name__ == "__main__":
    main()
