"""`treadle -p`, as a process."""

import itertools
import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import packages_distributions
from statistics import median

import pytest
from support.processes import TREADLE, start_treadle, treadle
from support.server import Fail, Say, bash

from treadle import Agent
from treadle.cli import SUBCOMMANDS
from treadle.cli.run import build_parser
from treadle.core.effects import MODES
from treadle.engine.limits import Limits

FIX = Say("Fixing.", [("e", "Edit", {"file_path": "calc.py", "old_string": "a - b", "new_string": "a + b"})])


def test_the_main_job(server, wire, write, project):
    write("calc.py", "def add(a, b):\n    return a - b\n")
    server.play(FIX, bash("python3 -c 'import calc; print(calc.add(40, 2))'"), "修好了。")
    done = treadle("-p", "Fix it.", "--model", wire, "--allowedTools", "Edit,Bash", cwd=project)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (0, "修好了。\n", 1)
    assert done.stderr.startswith("treadle: Not checked: files changed, and no check was run.")
    assert '"42"' in server.requests[-1].text


def test_json_reports_denials(server):
    server.play(bash("touch m"), "Could not.")
    done = treadle("-p", "Go.", "--output-format", "json")
    result = json.loads(done.stdout)
    assert (result["subtype"], result["result"], result["num_turns"]) == ("success", "Could not.", 2)
    assert result["permission_denials"] == [
        {"tool_name": "Bash", "tool_use_id": "call_1", "tool_input": {"command": "touch m"}}
    ]
    assert "--allowedTools" in done.stderr


def test_stream_json(server):
    server.play(Fail(500), bash("true"), "ok")
    lines = treadle("-p", "Go.", "--output-format", "stream-json", "--allowedTools", "Bash").stdout.splitlines()
    objects = list(map(json.loads, lines))
    assert [o.get("subtype", o["type"]) for o in objects] == [
        "init",
        "api_retry",
        "assistant",
        "user",
        "assistant",
        "success",
    ]
    assert len({o["session_id"] for o in objects}) == 1


@pytest.mark.parametrize(
    ("flags", "step", "subtype"),
    [
        (["--max-turns", "2"], bash("true"), "error_max_turns"),
        (["--max-total-tokens", "2000"], bash("true"), "error_max_total_tokens"),
        (["--max-seconds", "0.3"], bash("sleep 60"), "error_max_seconds"),
        ([], bash("true"), "error_stuck"),
        ([], Fail(403), "error_during_execution"),
    ],
)
def test_each_ending_has_its_own_status(server, flags, step, subtype):
    server.play(*[step] * 20)
    done = treadle("-p", "Go.", "--output-format", "json", "--allowedTools", "Bash", *flags)
    result = json.loads(done.stdout)
    assert (done.returncode, result["subtype"], result["is_error"]) == (1, subtype, True)
    assert result["errors"][0] in done.stderr


@pytest.mark.parametrize(
    ("arguments", "code", "says"),
    [
        ([], 2, "-p"),
        (["-p"], 2, "empty"),
        (["-p", "x", "--max-turns", "0"], 2, "above zero"),
        (["-p", "x", "--mcp-config", "a"], 1, "--mcp-config"),
        (["-p", "x", "--fork-session"], 2, "--resume"),
        (["-p", "x", "--continue"], 1, "no earlier session"),
        (["-p", "x", "--settings", "absent.json"], 1, "absent.json"),
        (["-p", "x"], 1, "ANTHROPIC_API_KEY"),
    ],
)
def test_bad_usage(arguments, code, says):
    done = treadle(*arguments)
    assert (done.returncode, done.stdout) == (code, "")
    assert says in done.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "gbk"])
def test_piped_input(server, encoding):
    treadle("-p", "Explain.", stdin="错误日志\r\n".encode(encoding))
    treadle("-p", stdin="错误日志".encode(encoding))
    assert [r.body["messages"][0]["content"][-1]["text"] for r in server.requests] == [
        "Explain.\n\n错误日志\n",
        "错误日志",
    ]


def test_endless_input_is_refused(server):
    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as endless:
        process = start_treadle("-p", "Go.", stdin=endless.stdout)
        assert "over 10 MB" in process.communicate()[1]


def test_a_silent_stdin_is_given_up(server):
    with start_treadle("-p", "Go.", stdin=subprocess.PIPE) as process:
        assert process.wait(30) == 0


def test_prompt_and_tool_flags(server):
    treadle(
        "-p",
        "Go.",
        "--system-prompt",
        "A",
        "--append-system-prompt",
        "B",
        "--tools",
        "Read Bash",
        "--disallowedTools",
        "Bash",
    )
    body = server.requests[0].body
    assert (body["system"][0]["text"], [tool["name"] for tool in body["tools"]]) == ("A\n\nB", ["Read"])


def test_a_resumed_session_keeps_its_model(server):
    treadle("-p", "Go.", "--model", "openai-chat/mine")
    treadle("-p", "More.", "--continue", "--fork-session")
    assert server.requests[1].body["model"] == "mine"
    assert len(treadle("sessions").stdout.splitlines()) == 2


def test_a_terminal_shows_progress_and_takes_no_orders(server, write):
    write("calc.py", "a - b\n")
    server.play(FIX, bash("echo \x1b]0;title\x07"), "Done \x1b[2J.")
    ours, theirs = pty.openpty()
    flags = ("--permission-mode", "bypassPermissions")
    process = start_treadle("-p", "Go.", *flags, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    screen = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            screen += chunk
    assert process.wait() == 0
    assert all(text in screen.decode() for text in ("✓ Edit calc.py", "+a + b", "3 turns", r"Done \x1b[2J."))
    assert not re.search(rb"\x1b(\]|\[2J)", screen)


@pytest.mark.parametrize("name", SUBCOMMANDS)
def test_each_subcommand_starts_with_nothing_imported(name):
    assert subprocess.check_output([*TREADLE, name, "--help"]).startswith(f"usage: treadle {name}".encode())


def test_start_up_stays_lean(server):
    errors = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "treadle", "-p", "Go."], input="", capture_output=True, text=True
    ).stderr
    imported = {line.rpartition("|")[2].strip() for line in errors.partition("| site\n")[2].splitlines()}
    heavy = {"difflib", "numpy", "rattler", "pydantic", "httpx2", "sqlite3", "ctypes"}
    unused = {
        "treadle.host.processes",
        "treadle.host.sandbox.running",
        "treadle.policy.shell",
        "treadle.engine.screening",
        "treadle.providers.wires.chat",
        "treadle.providers.local",
        "treadle.features.shell.jobs",
        "treadle.app.teams",
        "treadle.features.subagents.supervising",
    }
    assert "treadle.engine.loop" in imported
    assert not imported & (heavy | unused)
    assert sum(name.startswith("treadle") for name in imported) <= 195  # each costs about a quarter of a millisecond
    packages = {name.partition(".")[0] for name in imported} & packages_distributions().keys()
    assert packages <= {"treadle", "msgspec", "h11", "typing_extensions"}
    assert [request.size < 6800 for request in server.requests] == [True]


async def test_a_late_step_makes_no_more_calls_than_an_early_one(server):
    calls, by_step = itertools.count(), []

    def step(_body):
        by_step.append(next(calls))
        return bash(f"echo {len(by_step)}")

    server.play(*[step] * 80)
    sys.setprofile(lambda *_: next(calls))  # in this thread alone, so the server's work does not count
    try:
        await Agent(allowed_tools=["Bash"]).run("Go.")
    finally:
        sys.setprofile(None)
    work = [later - earlier for earlier, later in itertools.pairwise(by_step)]
    assert median(work[-15:]) < median(work[10:25]) * 1.08


def test_tools_are_easy_to_call(server):
    treadle("-p", "Go.")
    for tool in server.requests[0].body["tools"]:
        assert len(tool["input_schema"]["required"]) <= 3
        assert "Use it" in tool["description"]
        assert "Not for" in tool["description"]
        assert not re.search(r"\$ref|anyOf", json.dumps(tool))


def test_the_help_is_true():
    text = " ".join(build_parser().format_help().split())
    assert ", ".join(MODES) in text
    assert f"default {Limits().turns:,})" in text
    assert f"default {Limits().tokens // 10**6} million" in text
