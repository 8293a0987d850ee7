"""Resources, prompts and questions, with the reference servers and one on the official SDK."""

import asyncio
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.mcp_servers import Driver, config, reference
from support.processes import eventually, treadle
from support.server import Say, use

from treadle import TreadleError
from treadle.core.events import QuestionAsked, ToolProgress
from treadle.core.text import mentions_in
from treadle.engine.inside import Inside
from treadle.features.mcp.commands import arguments_in
from treadle.features.mcp.forms import fill_in, open_page
from treadle.testing import call

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore:.*as of 2026-07-28")]

DOCUMENT = "demo://resource/static/document/architecture.md"
DYNAMIC = "demo://resource/dynamic/text/7"


def read(uri):
    return call("ReadMcpResourceTool", server="s", uri=uri)


async def test_the_filesystem_server(project, write):
    write("笔记.txt", "你好")
    async with Driver(reference("filesystem", ".")) as driver:
        assert (await driver.use(call("mcp__s__read_text_file", path="笔记.txt"))).text.count("你好") == 1
        await driver.use(call("mcp__s__write_file", path=str(project / "new.txt"), content="made"))
    assert (project / "new.txt").read_text() == "made"


async def test_the_tools_of_everything(project):
    async with Driver(reference("everything")) as driver:
        assert "is 5" in (await driver.use(call("mcp__s__get-sum", a=2, b=3))).text
        assert "humidity" in (await driver.use(call("mcp__s__get-structured-content", location="Chicago"))).text
        assert "image/png, attached" in (await driver.use(call("mcp__s__get-tiny-image"))).text
        assert "Link to the resource demo://" in (await driver.use(call("mcp__s__get-resource-links"))).text
        await driver.use(call("mcp__s__trigger-long-running-operation", duration=0.2, steps=2))
        assert driver.seen(ToolProgress)[0].text == "1/2"
        assert project.as_uri() in (await driver.use(call("mcp__s__get-roots-list"))).text
        await driver.use(call("mcp__s__toggle-simulated-logging"))
        assert "Roots updated" in str(await driver.session.command("mcp", "s"))
        assert "elicitation" not in str(await driver.session.command("mcp", "s"))  # as nobody could answer


async def test_resources():
    async with Driver(reference("everything"), allowed_tools=[]) as driver:
        prompt = f"请看@s:{DOCUMENT}并总结, and @s:{DYNAMIC}. Not @other:x."
        told = await driver.say(prompt, mentions=mentions_in(prompt))
        assert "Architecture" in told
        assert "Resource 7" in told
        assert f"s:{DOCUMENT}" in await Inside(driver.session).mentionable()
        assert "text/{resourceId} (template)" in (await driver.use(call("ListMcpResourcesTool"))).text
        assert "Features" in (await driver.use(read(DOCUMENT.replace("architecture", "features")))).text
        assert "needs approval" in (await driver.use(read(DYNAMIC + "1"))).text
    async with Driver(reference("everything")) as driver:
        assert "Resource 7" in (await driver.use(read(DYNAMIC))).text
        assert "not found" in (await driver.use(read("demo://nothing"))).text
        await driver.use(call("mcp__s__toggle-subscriber-updates"))
        await driver.until_told(f"have changed since they were read: {DYNAMIC}")


async def test_prompts():
    async with Driver(reference("everything")) as driver:
        session = driver.session
        assert "New York, NY" in await session.command("mcp__s__args-prompt", '"New York" NY')
        assert session.commands["mcp__s__args-prompt"].usage == "city [state]"
        assert "Resource 3" in await session.command("mcp__s__resource-prompt", "resourceId=3 Text")
        with pytest.raises(TreadleError, match="needs a value for city"):
            await session.command("mcp__s__args-prompt")
        with pytest.raises(TreadleError, match="Did you mean mcp__s__simple-prompt"):
            await session.command("mcp__s__simple")


def test_a_prompt_is_a_command_on_the_very_first_run(server):
    server.play(Say("sunny"))
    flags = ("--model", "claude-sonnet-5-6", "--mcp-config", config(s=reference("everything")))
    assert treadle("-p", "/mcp__s__args-prompt 上海", *flags).stdout == "sunny\n"
    assert "weather in 上海" in str(server.requests[0])


@given(st.lists(st.text("ab 中=$\\'", min_size=1), min_size=2, max_size=2))
def test_quoted_arguments_arrive_as_they_are(values):
    first, second = values
    expected = {"one": first, "two": second}
    assert arguments_in(f'"{first}" "{second}"', ["one", "two"]) == expected
    assert arguments_in(f'two="{second}" "{first}"', ["one", "two"]) == expected


def test_the_last_argument_takes_the_rest():
    assert arguments_in("7 it's x=1 again", ["id", "text"]) == {"id": "7", "text": "it's x=1 again"}


async def test_sampling_needs_approval():
    answers, sample = iter(["No", "Yes"]), call("mcp__s__trigger-sampling-request", prompt="Write a haiku")
    async with Driver(reference("everything"), ask=lambda question: next(answers)) as driver:
        await driver.use(call("mcp__s__echo", message="PRIVATE"))
        await driver.until_told("trigger-sampling-request")
        assert "did not allow" in (await driver.use(sample)).text
        assert not any(request.is_aside for request in driver.model.requests)
        assert "a sample" in (await driver.use(sample)).text
        [aside] = (request for request in driver.model.requests if request.is_aside)
        assert "Write a haiku" in driver.seen(QuestionAsked)[0].about
        assert "Write a haiku" in str(aside)
        assert "PRIVATE" not in str(aside)


async def test_a_form_stops_the_clock_and_ends_with_its_call():
    async def answer(question):
        asked.append(question)
        await asyncio.sleep(pause * (len(asked) == 1))
        return question.options[0] if question.options else "Ada"

    asked, pause, form = [], 1.5, call("mcp__s__trigger-elicitation-request")
    async with Driver(reference("everything") | {"timeout": 1_000}, ask=answer) as driver:
        await driver.say()
        await driver.until_told("trigger-elicitation-request")
        assert "Name: Ada" in (await driver.use(form)).text

        asked, pause = [], 100
        driver.plan(form)
        run = asyncio.create_task(driver.session.run("Go."))
        assert await asyncio.to_thread(eventually, lambda: asked)
        driver.session.interrupt()
        await run
        pause = 0
        assert "Name: Ada" in (await driver.use(form)).text


class Person:
    def __init__(self, *answers):
        self.answers, self.questions = list(answers), []

    async def ask(self, question, options=(), **_):
        self.questions.append(question)
        return self.answers.pop(0)


@pytest.mark.parametrize(
    ("field", "answers", "value"),
    [
        ({"type": "integer", "minimum": 1}, ["many", "0", " 3"], 3),
        ({"type": "number"}, ["nan", "2.5"], 2.5),
        ({"type": "boolean"}, ["是"], True),
        ({"type": "boolean", "default": False}, ["No"], False),
        ({"type": "string", "format": "email"}, ["nobody", "a@b.cn"], "a@b.cn"),
        ({"type": "string", "oneOf": [{"const": "r", "title": "Red"}]}, ["Blue", "Red"], "r"),
        ({"type": "string", "enum": ["r"], "enumNames": ["Red"]}, ["Red"], "r"),
        ({"type": "array", "items": {"enum": ["a", "b", "c"]}, "default": ["a", "b"]}, ["a; b; c"], ["a", "b", "c"]),
    ],
)
async def test_each_kind_of_field(field, answers, value):
    person, schema = Person("Yes", *answers), {"properties": {"x": field}, "required": ["x"]}
    assert await fill_in("s", "Why", schema, person) == {"action": "accept", "content": {"x": value}}
    assert person.answers == []


async def test_a_form_can_be_declined_or_left():
    schema = {"properties": {"x": {"type": "integer"}}}
    assert await fill_in("s", "Why", schema, Person("No")) == {"action": "decline"}
    assert await fill_in("s", "Why", schema, Person("Yes", None)) is None
    assert await fill_in("s", "Why", schema, Person("Yes", "(leave it empty)")) == {"action": "accept", "content": {}}
    in_capitals = await fill_in("s", "Why", schema, Person("Yes", "(LEAVE IT EMPTY)"), translate=str.upper)
    assert in_capitals == {"action": "accept", "content": {}}


async def test_a_page_opens_only_with_consent(monkeypatch, write, project):
    write("browser", '#!/bin/sh\necho "$1" >> opened\n').chmod(0o755)
    monkeypatch.setenv("BROWSER", str(project / "browser"))
    monkeypatch.setattr("webbrowser._tryorder", None)  # which is read once
    for address, answer in (("file:///etc", "Yes"), ("http://127.0.0.1/no", "No")):
        assert await open_page("s", "Why", address, Person(answer)) == {"action": "decline"}
    assert await open_page("s", "Why", "http://127.0.0.1/yes", Person("Yes")) == {"action": "accept"}
    assert eventually(lambda: Path("opened").exists() and Path("opened").read_text() == "http://127.0.0.1/yes\n")


@pytest.mark.parametrize(("transport", "argument", "path"), [("http", "streamableHttp", "mcp"), ("sse", "sse", "sse")])
async def test_everything_over_http_and_after_a_restart(transport, argument, path):
    entry = reference("everything")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def is_listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    def start():
        env = os.environ | entry["env"] | {"PORT": str(port)}
        return subprocess.Popen(
            [entry["command"], argument], env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )

    async with Driver({"type": transport, "url": f"http://127.0.0.1:{port}/{path}"}) as driver:
        for _ in range(2):
            with start() as running:
                try:
                    assert await asyncio.to_thread(eventually, is_listening)
                    assert "Echo: 你好" in (await driver.use(call("mcp__s__echo", message="你好"))).text
                finally:
                    running.kill()
        assert (await driver.use(call("mcp__s__echo", message="x"))).is_error
        assert "Connection refused" in str(await driver.session.command("mcp", "reconnect s"))


async def test_the_protocol_of_2026():
    entry = {"command": sys.executable, "args": [str(Path(__file__).parent / "support/mcp_modern.py")]}
    async with Driver(entry, ask=lambda question: "Yes" if question.options else "Ada") as driver:
        assert "Hello, Ada!" in (await driver.use(call("mcp__s__greet"))).text
        assert "first" in (await driver.use(read("notes://latest"))).text
        assert "over 2026-07-28" in (await driver.use(call("mcp__s__write", text="second"))).text
        await driver.until_told("since they were read: notes://latest")
        await driver.until_told("mcp__s__erase")
        assert "second" in (await driver.use(read("notes://latest"))).text


def test_in_the_terminal(server, terminal):
    server.play(
        Say("It is sunny."), use("mcp__s__trigger-sampling-request", prompt="a haiku"), Say("Rain."), Say("Done.")
    )
    flags = ("--model", "claude-sonnet-5-6", "--allowedTools", "mcp__s")
    app = terminal(*flags, "--mcp-config", config(s=reference("everything"), bad={"command": "nothing-here"}))
    app.idle().enter("/mcp")
    app.sees("There is no program nothing-here")
    app.idle().enter("/mcp__s__args-prompt Paris")
    app.sees("It is sunny.")
    app.idle().enter("Sample.")
    app.asks("ask the model this").press("Enter")
    app.sees("Done.")
    assert "Rain." in str(server.requests[-1])
