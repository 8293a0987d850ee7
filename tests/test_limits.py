"""docs/limits.md is true, and what is past a limit is refused within a memory cap."""

import json
import os
import re
import resource
import subprocess
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import pytest
from support.processes import TREADLE
from support.server import Handler, Loopback, Say, frames, messages_events, use

import treadle
from treadle.store.jsonfile import read_object
from treadle.testing import call

ROOT, SOURCE = Path(__file__).parents[1], Path(treadle.__file__).parent
UNITS = {"kB": 10**3, "MB": 10**6, "million": 10**6, "GB": 10**9, "minutes": 60}
# For each row, where its numbers come from, in order: `PLACE:NAME` in the source, or a setting's default.
ROWS = {
    "A prompt": "engine:LONGEST_PROMPT",
    "Piped input": "engine:LONGEST_PROMPT",
    "Silence on stdin, when there is a prompt": "frontends/headless:SILENCE_SECONDS",
    "Files mentioned in a prompt": "core/mentions.py:MOST_FILES",
    "Requests in a run": "engine/limits.py:turns",
    "Tokens in a run": "engine/limits.py:tokens",
    "Calls at once": "engine:MOST_AT_ONCE",
    "Tries of `--until`": "features/verify:UNTIL_TRIES",
    "The schema of an answer": "app/shapes.py:LARGEST_SCHEMA",
    "Subagents": "agents.maxAtOnce agents.maxTotal agents.maxDepth agents.maxTurns",
    "Connecting": "host/http.py:CONNECT_SECONDS",
    "A silent stream": "streamIdleTimeoutSeconds",
    "Retries": "engine:RETRIES engine:RETRIES_WHEN_BUSY",
    "A stream": "providers/streaming.py:LONGEST_REPLY providers/wires:LONGEST_EVENT",
    "A call's arguments": "core/json_values.py:DEEPEST",
    "Files in a request": "core:MOST_IN_A_REQUEST core:ROOM_IN_A_REQUEST",
    "A key command": "providers/key_command.py:COMMAND_SECONDS providers/key_command.py:MOST_BYTES",
    "Settings and other JSON": "store/jsonfile.py:LARGEST",
    "Claude Code's `~/.claude.json`": "app/settings/mcp_sources.py:LARGEST_CLAUDE_FILE",
    "Instructions, a skill, an agent, a system prompt": "core:LARGEST_TEXT",
    "Instructions in a request": "features/instructions:MOST_BYTES",
    "Imports of an instruction file": "features/instructions:MOST_IMPORTS features/instructions:MOST_HOPS",
    "Rules in a folder": "features/instructions:MOST_RULES",
    "Skills or agents in a folder": "features/skills:MOST_FILES",
    "Commands in a skill": "features/skills:MOST_COMMANDS",
    "A workflow or an eval": "core:LARGEST_TEXT",
    "The same with its aliases written out": "app/yaml/reading.py:MOST_VALUES,DEEPEST,MOST_CHARACTERS",
    "A skill's hooks, likewise": "features/skills/using.py:MOST_VALUES",
    "A project's hook script": "app/settings/trust.py:LARGEST_HASHED",
    "A memory": "core/memory.py:LONGEST_TEXT",
    "A plugin": "app/plugins:MOST_BYTES,MOST_FILES,CLONE_SECONDS",
    "A result": "providers/profiles.py:output_limit",
    "`Read`, at a time": "features/files:USUAL_LINES,LINE_WIDTH",
    "A file whose lines `Read` counts": "features/files:LARGEST_COUNTED",
    "A file to edit, patch or replace": "features/files/changes.py:LARGEST_FILE",
    "A picture or PDF": "features/files/media.py:LARGEST_FILE core:MOST_PIXELS",
    "A picture, without the `media` extra": "core/pictures/trimming.py:LONGEST_SIDE,LARGEST",
    "Audio or video": "core:ROOM_IN_A_REQUEST",
    "A PDF, at a time": "features/files:MOST_PAGES core:CONVERSION_SECONDS",
    "`Grep` and `Glob`": "features/search:SECONDS,LONGEST_LINE",
    "`Grep`, at a time": "features/search:USUAL_RESULTS,MOST_RESULTS",
    "A command's time": "features/shell:USUAL_MS,LONGEST_MS",
    "A command's output": "features/shell:MOST_OUTPUT,LARGEST_SPILL",
    "A command that rules can judge": "policy/shell:LONGEST_COMMAND,MOST_STEPS",
    "Background commands": "features/shell:MOST_RUNNING",
    "Files that deny rules hide in the sandbox": "host/sandbox:MOST_WALLS",
    "Connections from the sandbox": "host/sandbox:MOST_CONNECTIONS",
    "A fetch": "web.maxMegabytes web.timeoutSeconds host/fetching.py:MOST_REDIRECTS",
    "A page's HTML": "features/web:MOST_HTML_BYTES,MOST_TAGS",
    "The browser": "features/browser:MOST_TABS browser.timeoutSeconds features/browser:LARGEST_UPLOAD",
    "A call of `Sql`": "features/sql:MOST_STATEMENTS,DEEPEST databases.NAME.timeoutSeconds",
    "Its result": "databases.NAME.maxRows host/databases:MOST_CHARACTERS",
    "A file in the code index": "retrieval:MOST_BYTES,MOST_DOCUMENT_BYTES",
    "Language servers": "features/language_servers:MOST_SERVERS,LARGEST_FILE",
    "A server's start": "features/mcp:SECONDS_TO_START",
    "A call with no progress": "features/mcp:SECONDS_OF_SILENCE",
    "A server's message": "features/mcp:LARGEST_MESSAGE",
    "A server's tools, prompts or resources": "features/mcp:MOST_LISTED",
    "A tool's description, a server's instructions": "features/mcp:LONGEST_DESCRIPTION,LONGEST_INSTRUCTIONS",
    "A hook's time": "features/hooks:USUAL_SECONDS",
    "A hook's output": "features/hooks:MOST_BYTES,MOST_CHARACTERS",
    "Objections of `Stop` hooks": "features/hooks:MOST_STOP_BLOCKS",
    "Hooks in the background": "features/hooks:MOST_IN_BACKGROUND",
    "A file in a checkpoint": "host/checkpoints:LARGEST_SAVED",
    "Entries in a checkpoint": "host/checkpoints:MOST_FILES,MOST_IN_A_FOLDER",
    "An ignored folder in a checkpoint": "host/checkpoints:MOST_IN_AN_IGNORED_FOLDER,LARGEST_IGNORED_FOLDER",
    "All checkpoints": "checkpoints.maxMegabytes",
    "The check of the agent's work": "verify.timeoutSeconds verify.maxRetries",
    "Its copy of the project": "features/verify/copying.py:MOST_FILES,MOST_BYTES",
    "A fork's copy of the project": "app/tracing:MOST_FILES,MOST_BYTES",
    "A review": "app/review:MOST_FILES,LARGEST_DIFF",
    "Sessions in the resume picker": "app/conversations.py:MOST_LISTED",
    "Prompts that the terminal app recalls": "app/drafts.py:MOST_ENTRIES,LONGEST_STORED",
    "A workflow": "workflows/checking.py:MOST_STEPS,MOST_ROUNDS,DEEPEST_FILE",
    "`for_each`": "workflows:MOST_ITEMS",
    "Values in a template": "workflows:LONGEST_TEXT",
    "A request to the server": "server.limits.bodyMegabytes frontends/server:BODY_SECONDS",
    "Runs on the server": "server.limits.runs,runsPerUser",
    "A user's requests, streams and sessions": "server.limits.requestsPerMinute,streamsPerUser,sessionsPerUser",
    "A user's tasks": "server.limits.tasksPerUser,queuedTasksPerUser",
    "A task's inputs": "frontends/server/tasks:LARGEST_INPUTS,DEEPEST_INPUT",
    "A webhook's body": "frontends/server/triggers:LARGEST_BODY",
    "Files that a trigger watches": "frontends/server/triggers:MOST_FILES",
    "A line from the Agent SDK, and to it": "frontends/control:LONGEST_IN,LONGEST_OUT",
    "A message to `treadle mcp serve`": "server.limits.bodyMegabytes",
    "A message to `treadle acp`": "frontends/acp:LONGEST_MESSAGE",
    "Text quoted in an editor's prompt": "frontends/acp:MOST_QUOTED",
    "A message to `treadle lsp`": "core/framing.py:LONGEST_MESSAGE",
    "A buffer for tab completion": "app/completing/buffer.py:LARGEST",
}


@cache
def source_of(place):
    paths = [SOURCE / place] if place.endswith(".py") else (SOURCE / place).rglob("*.py")
    return "\n".join(path.read_text(encoding="utf-8") for path in paths)


def values_in_the_code(reference):
    """The settings reference is made from the code, and another test holds it to that."""
    place, mark, names = reference.rpartition(":" if ":" in reference else ".")
    for name in names.split(","):
        if mark == ":":
            (value,) = re.findall(rf"(?m)^(?:_?{name}|    {name}: .*) = (\d[\d_ *]*)", source_of(place))
        else:
            settings = (ROOT / "docs/settings-reference.md").read_text(encoding="utf-8")
            (value,) = re.findall(rf"(?m)^\| `{place}{mark}{name}` \|[^|]*\| `(\d+)` \|", settings)
        yield eval(value) * (10**6 if name.endswith("Megabytes") else 1) / (1_000 if name.endswith("_MS") else 1)


def test_the_page_has_the_numbers_of_the_code():
    rows = re.findall(r"(?m)^\| (?!What )(.*?) \| (.*?) \|", (ROOT / "docs/limits.md").read_text(encoding="utf-8"))
    stated = {
        what: [int(n.replace(",", "")) * UNITS.get(unit, 1) for n, unit in re.findall(r"(\d+(?:,\d+)*) ?(\w*)", limit)]
        for what, limit in rows
    }
    assert stated == {what: [n for one in ROWS[what].split() for n in values_in_the_code(one)] for what in ROWS}


def capped(*arguments, stdin=subprocess.DEVNULL):
    """What the command prints when it may map only 1 GB, a hundredth of a sparse file."""

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))

    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "preexec_fn": cap, "timeout": 60}
    printed = subprocess.run([*TREADLE, *arguments], stdin=stdin, env=os.environ | {"MALLOC_ARENA_MAX": "1"}, **options)
    assert not re.search("Traceback|MemoryError", printed.stdout)
    return printed.stdout


def ask(*arguments, **options):
    return capped("-p", "Go.", "--model", "sonnet", *arguments, **options)


@pytest.fixture
def sparse(write):
    made = []

    def sparse(name, start=""):
        made.append(write(name, start))
        os.truncate(made[-1], 10**11)

    yield sparse
    for path in made:
        path.unlink()


@contextmanager
def endless_pipe(start=""):
    with subprocess.Popen(["sh", "-c", 'printf "$0"; exec cat /dev/zero', start], stdout=subprocess.PIPE) as writer:
        yield writer.stdout


def bomb(indent=""):
    """Nine to the twelfth values, under the anchor a12."""
    levels = (f"{indent}a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9) if n else 'x'}]\n" for n in range(13))
    return "".join(levels)


@pytest.mark.parametrize(
    ("name", "said"),
    [
        (".treadle/settings.json", "over the limit of 10 MB"),
        (".mcp.json", "over 500 MB, too large to check for trust"),
    ],
)
def test_huge_settings_stop_the_run(server, sparse, name, said):
    sparse(name)
    assert said in ask()
    assert not server.requests


def test_other_huge_files_are_left_out_at_the_start(server, sparse):
    for name in ("AGENTS.md", ".claude/skills/a/SKILL.md", ".claude/agents/b.md", ".git", "~/.claude.json"):
        sparse(name)
    printed = ask()
    assert printed.count("over the limit of 1 MB") == 3
    assert ".claude.json" in printed
    assert printed.endswith("done\n")


def test_a_pipe_that_nothing_writes_to_is_no_reason_to_wait(server, home):
    os.mkfifo(home / ".claude.json")
    os.mkfifo("settings")
    assert "pipe" in ask("--settings", "settings")
    assert ask().endswith("done\n")


def test_settings_may_come_through_a_pipe_however_slowly():
    with subprocess.Popen(["sh", "-c", """sleep 0.1; echo '{"a": 1}'"""], stdout=subprocess.PIPE) as writer:
        assert read_object(Path(f"/dev/fd/{writer.stdout.fileno()}")) == {"a": 1}


def test_tools_refuse_or_page_what_is_huge_endless_or_deep(server, sparse):
    sparse("log.txt", "a line\n" * 3_000)
    sparse("paper.pdf", "%PDF-1.4\n")
    os.mkfifo("pipe")
    cases = [
        (use("Read", file_path="log.txt", limit=2), "Lines 1-2 of a very large file. For more, Read with offset=3."),
        (use("Edit", file_path="log.txt", old_string="a", new_string="b"), "over the limit of 50 MB"),
        (use("Read", file_path="paper.pdf"), "over 500 MB"),
        (use("Read", file_path="pipe"), "device, pipe or socket"),
        (Say(calls=[("c", "Read", '{"a":' * 900 + "1" + "}" * 900)]), "nested over 100 deep"),
    ]
    server.play(*(step for step, _ in cases))
    assert "done\n" in ask("--permission-mode", "acceptEdits")
    for request, (_, said) in zip(server.requests[1:], cases, strict=True):
        assert said in json.dumps(request.body["messages"][-1])


@pytest.mark.parametrize(
    ("arguments", "start", "said"),
    [
        (["-p", "Go.", "--model", "sonnet"], "", "Piped input is over 10 MB"),
        (["doctor", "--settings", "/dev/stdin"], "", "over the limit of 10 MB"),
        (["lsp"], r"Content-Length: 99999999999\r\n\r\n", "over the limit of 500 MB"),
        (["acp"], "", "over the limit of 100 MB"),
    ],
)
def test_endless_input_is_refused(server, arguments, start, said):
    with endless_pipe(start) as pipe:
        assert said in capped(*arguments, stdin=pipe)


@pytest.mark.parametrize("is_one_event", [True, False])
def test_a_stream_without_end_is_given_up(server, monkeypatch, is_one_event):
    opening, block, delta, *_ = messages_events(Say("a" * 200_000))
    asked = []

    class Endless(Handler):
        def do_POST(self):  # noqa: N802
            asked.append(self.rfile.read(int(self.headers["content-length"])))
            self._head(200, {"content-type": "text/event-stream"})
            self.wfile.write(frames([opening, block]))
            more = b"a" * 100_000 if is_one_event else frames([delta])
            with suppress(OSError):
                while True:
                    self.wfile.write(more)

    with Loopback(Endless) as endless:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", endless.url)
        assert ("64 MB without ending an event" if is_one_event else "200 MB without ending its reply") in ask()
    assert len(asked) == 1


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (bomb(), "with its aliases"),
        (f"description: &a {'x' * 20_000}\nsteps: [{'*a, ' * 1_000}]", "with its aliases"),
        ("- " * 10_000, "nested too deeply"),
    ],
    ids=["many values", "long values", "deep"],
)
def test_a_workflow_cannot_unfold_without_bound(write, text, said):
    write("flow.yaml", text)
    assert said in capped("workflow", "check", "flow.yaml")


def test_a_skills_hooks_cannot_unfold_without_bound(write, play):
    write("~/.treadle/skills/a/SKILL.md", f"---\ndescription: Does a thing.\nhooks:\n{bomb('  ')}---\nGo.")
    assert "over 10,000 values" in play(call("Skill", skill="a"))[0].text


@pytest.mark.parametrize(("flag", "levels"), [("--settings", 100_000), ("--json-schema", 300)])
def test_deep_json_is_refused(server, write, flag, levels):
    write("deep.json", '{"properties": {"a": ' * levels + "{}" + "}}" * levels)
    assert "too deep" in ask(flag, "deep.json")
