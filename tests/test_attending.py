"""What the library offers a front end: mentions, the user's own calls, pictures, commands and a change of model."""

import io
import json

import pytest
from PIL import Image
from support.processes import treadle
from support.server import bash

from treadle import Agent, Command, Extension, TreadleError, events
from treadle.core.display import Summary
from treadle.store.keys import store_key
from treadle.testing import ScriptedModel, call


def picture(size=(2, 2)):
    Image.new("1", size).save(data := io.BytesIO(), "png")
    return data.getvalue()


def notes_for(prompt, **options):
    model = ScriptedModel(["done"])
    Agent(model, **options).run_sync(prompt)
    return "\n".join(model.requests[0].messages[0].notes)


@pytest.mark.parametrize(
    ("prompt", "wanted", "unwanted"),
    [
        ("see @app/a.py.", "line 99", None),
        ("看看@app/a.py的问题，还有@文档.md里的", "WORDS", None),
        ("(@app/a.py:3-4)", "4\tline 3", "line 4"),
        ("@app/", "is a folder", "line 1"),
        ("mail me@app or use @app.route('/') and @missing", None, "Treadle ran"),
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
    async with Agent(model, permission_mode="auto").session() as session:
        await session.run("Go.")
        await session.run(await session.command("!", "touch mine"))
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


async def test_a_picture_becomes_words_for_a_model_that_cannot_see(server, home):
    async with Agent("openai-chat/any").session() as session:
        warnings = [e async for e in session.stream("Look.", pictures=[picture()]) if isinstance(e, events.Warned)]
        await session.set_model("sonnet")
        await session.run("And now?")
    assert "not known to take pictures" in warnings[0].text
    assert "cannot see" in server.requests[0].body["messages"][1]["content"]
    assert server.requests[1].body["messages"][0]["content"][0]["source"]["media_type"] == "image/png"
    assert "iVBOR" not in next(home.rglob("*.jsonl")).read_text()


@pytest.mark.parametrize(
    ("pictures", "says"),
    [([b"text"], "must be PNG"), ([picture((8_001, 1))], "8,000 pixels"), ([picture()] * 21, "at most 20")],
    ids=["format", "side", "number"],
)
async def test_a_picture_that_a_provider_would_refuse_is_never_logged(home, pictures, says):
    async with Agent(ScriptedModel([])).session() as session:
        with pytest.raises(TreadleError, match=says):
            session.stream("Look.", pictures=pictures)
    assert not list(home.rglob("*.jsonl"))


def test_a_stored_key_yields_to_a_variable_and_reaches_no_command(server, monkeypatch):
    store_key("ANTHROPIC_API_KEY", "stored-key-0123456789")
    treadle("-p", "Go.")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    server.play(bash("env; cat ~/.treadle/keys.json"))
    treadle("-p", "Go.", "--permission-mode", "bypassPermissions")
    keys = [request.headers["x-api-key"] for request in server.requests[:2]]
    assert keys == ["a-made-up-key-0123", "stored-key-0123456789"]
    assert "stored-key" not in server.requests[2].text
    assert "[redacted]" in server.requests[2].text
