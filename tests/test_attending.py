"""What the library offers a front end: mentions, the user's own calls, pictures, commands and a change of model."""

import asyncio
import json

import pytest
from support.media import picture
from support.processes import treadle
from support.server import bash

from treadle import Agent, Command, Extension, TreadleError, events
from treadle.core.display import Summary
from treadle.core.text import mentions_in
from treadle.store.keys import StoredKey, store_key
from treadle.testing import ScriptedModel, call


def notes_for(prompt, **options):
    model = ScriptedModel(["done"])

    async def run():
        async with Agent(model, **options).session() as session:
            await session.run(prompt, mentions=mentions_in(prompt))

    asyncio.run(run())
    return "\n".join(model.requests[0].messages[0].notes)


@pytest.mark.parametrize(
    ("prompt", "wanted", "unwanted"),
    [
        ("see @app/a.py.", "line 99", None),
        ("看看@app/a.py的问题，还有@文档.md里的", "WORDS", None),
        ("(@app/a.py:3-4)", "4\tline 3", "line 4"),
        ("@app/", "is a folder", "line 1"),
        ("mail me@app or use @app.route('/') and @missing", None, "The user had"),
    ],
)
def test_mentions(write, prompt, wanted, unwanted):
    write("app/a.py", "".join(f"line {n}\n" for n in range(100)))
    write("文档.md", "WORDS")
    notes = notes_for(prompt)
    assert wanted is None or wanted in notes
    assert unwanted is None or unwanted not in notes


def test_a_mention_passes_the_gate(write, project):
    (project / "link").symlink_to(write(".env", "MARKER"))
    write("~/outside.txt", "MARKER")
    notes = notes_for("@.env @link @~/outside.txt", disallowed_tools=["Read(.env)"])
    assert ("MARKER" in notes, notes.count("Permission denied")) == (False, 3)
    assert treadle("audit", "latest", "--decision", "deny", "--json").stdout.count("\n") == 3


def test_a_mention_is_no_result_in_the_stream(server, write):
    write("a.txt", "WORDS")
    lines = treadle("-p", "@a.txt", "--output-format", "stream-json").stdout.splitlines()
    assert [json.loads(line)["type"] for line in lines] == ["system", "assistant", "result"]
    assert "WORDS" in server.requests[0].text


async def test_the_users_own_command_is_rewound_apart_from_the_prompt_before(project):
    model = ScriptedModel([call("Write", file_path="theirs", content="x"), "done"])
    async with Agent(model, permission_mode="auto", builtin_tools=["Write"]).session(attended=True) as session:
        await session.run("Go.")
        assert [event async for event in session.stream(await session.command("!", "touch mine"))][-1].text
        assert [point.prompt for point in session.rewind_points()] == ["Go.", "Bash touch mine"]
        await session.rewind()
    assert [path.name for path in project.iterdir()] == ["theirs"]


async def test_commands_and_watching():
    async def shout(words, context):
        return words.upper()

    extension, seen = Extension(), []
    extension.commands = [Command("show", "", shout), Command("send", "", shout, sends=True)]
    model = ScriptedModel([call("Bash", command="echo early; sleep .5"), "done"])
    async with Agent(model, extensions=[extension]).session() as session:
        session.watch(seen.append)
        assert (await session.command("show", "a"), await session.command("send", "a")) == (Summary("A"), "A")
        with pytest.raises(TreadleError, match="Did you mean show"):
            await session.command("shoe")
        await session.run("Go.")
    assert [event.text for event in seen if isinstance(event, events.ToolProgress)] == ["early"]


def test_a_stored_key_yields_to_a_variable_and_reaches_no_command(server, monkeypatch):
    store_key("ANTHROPIC_API_KEY", StoredKey("stored-key-0123456789", server.url))
    treadle("-p", "Go.")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    treadle("-p", "Go.")
    assert server.requests.pop().path == "/v1/responses", "a variable of another provider comes first too"
    monkeypatch.delenv("OPENAI_API_KEY")
    server.play(bash("env; cat ~/.treadle/keys.json"))
    treadle("-p", "Go.", "--permission-mode", "bypassPermissions")
    keys = [request.headers["x-api-key"] for request in server.requests[:2]]
    assert keys == ["a-made-up-key-0123", "stored-key-0123456789"]
    assert "stored-key" not in server.requests[2].text
    assert "[redacted]" in server.requests[2].text
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"{server.url}/elsewhere")
    treadle("-p", "Go.", "--model", "sonnet")
    assert "x-api-key" not in server.requests[-1].headers


def test_broken_stored_keys_stop_only_a_run_that_needs_them(write, play):
    write("~/.treadle/keys.json", "{")
    play()
    assert "keys.json, line 1" in treadle("-p", "Go.", "--model", "sonnet").stderr


def test_piped_text_mentions_nothing(server, write):
    write("a.txt", "WORDS")
    treadle("-p", "Sum it up.", stdin=b"see @a.txt")
    assert "WORDS" not in server.requests[0].text


def test_mentions_take_only_so_much_room(write):
    names = [write(f"{n}.txt", ("x" * 99 + "\n") * 1_000).name for n in range(10)]
    notes = notes_for(" ".join(f"@{name}" for name in names))
    assert len(notes) < 210_000
    assert "9.txt is not attached" in notes


async def test_a_typed_call_needs_a_person_and_gets_a_result_if_it_is_stopped():
    model, slow = ScriptedModel(["done"]), call("Bash", command="sleep 60")
    async with Agent(model).session() as session:
        with pytest.raises(TreadleError, match="Nobody attends"):
            session.stream(slow)
    async with Agent(model).session(attended=True) as session:
        async for event in session.stream(slow):
            if isinstance(event, events.ToolDecided):
                session.interrupt()
        await session.run("Go.")
    assert "stopped before its end" in model.requests[0].messages[0].notes[0]


async def test_a_fork_keeps_its_pictures(server):
    agent = Agent("sonnet")
    async with agent.session() as first:
        await first.run("Look.", pictures=[picture()])
    async with agent.session(first.id, fork=True) as fork:
        await fork.run("Again.")
    treadle("sessions", "delete", first.id)
    treadle("-p", "Once more.", "--resume", fork.id)
    assert server.requests[2].prefix[:3] == server.requests[0].prefix


async def test_a_call_after_an_approved_plan_runs_in_the_new_mode(project):
    model = ScriptedModel([[call("ExitPlanMode", plan="Do it."), call("Write", file_path="a", content="x")], "done"])
    agent = Agent(model, permission_mode="plan", ask=lambda question: question.options[0])
    async with agent.session(attended=True) as session:
        await session.run("Go.")
    assert (project / "a").exists()
