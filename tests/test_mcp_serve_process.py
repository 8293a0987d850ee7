"""`treadle mcp serve` as a process. Each test starts one, which takes a second, and so tries several things."""

import asyncio
import json
import os
import signal
import subprocess
import time

from support.mcp_serving import ERAS, Person, connected, text_of
from support.processes import TREADLE, eventually, is_running, start_treadle, treadle
from support.server import bash

from treadle.store.sessions import Sessions

MODEL = ("--model", "claude-sonnet-5-6")


def on_stdio(era, person, *flags, **env):
    from mcp import Client, StdioServerParameters

    program = StdioServerParameters(
        command=TREADLE[0], args=[*TREADLE[1:], "mcp", "serve", *MODEL, *flags], env=dict(os.environ) | env
    )
    return Client(program, mode=ERAS[era], elicitation_callback=person)


def long_command():
    return f"sleep 600.{time.time_ns()}"


def assert_ended_cleanly(project, command):
    sessions = Sessions(project)
    *_, last = sessions.read(session_id := sessions.find("latest"))
    assert (last.event.status, sessions.verify(session_id)[1]) == ("interrupted", [])
    assert eventually(lambda: not is_running(command))


async def test_a_stateless_client_on_stdio_approves_a_command_and_leaves_during_the_next(server, project):
    command, person = long_command(), Person({"decision": "allow"})
    server.play(bash("touch a && echo depth $TREADLE_MCP_DEPTH"), "Made.", bash(command))
    async with on_stdio("2026-07-28", person, "--allowedTools", "Bash(sleep *)", TREADLE_MCP_DEPTH="1") as client:
        assert client.protocol_version == "2026-07-28"
        result = (await client.call_tool("Run", {"prompt": "Go."})).structured_content
        left = asyncio.create_task(client.call_tool("Run", {"prompt": "Wait."}))
        assert await asyncio.to_thread(eventually, lambda: is_running(command))
    await asyncio.gather(left, return_exceptions=True)
    assert "touch a && echo" in person.forms[0].message
    assert (result["changed_files"], result["cost_usd"] > 0) == ([{"path": "a", "change": "new"}], True)
    assert "depth 2" in server.requests[1].text
    assert_ended_cleanly(project, command)


async def test_an_older_client_on_stdio_is_asked_and_no_third_run_starts(server, write):
    write("~/.claude/commands/mark.md", "Saw !`touch a && echo it`")
    async with on_stdio("2025-11-25", Person({"decision": "allow"}), TREADLE_MCP_DEPTH="2") as client:
        assert (await client.get_prompt("mark")).messages[0].content.text == "Saw it"
        assert "inside 2 runs" in text_of(await client.call_tool("Run", {"prompt": "Go."}))
    assert server.requests == []


def test_stdio_outlives_bad_lines_and_a_signal_ends_the_run(server, project):
    server.play(bash(command := long_command()))
    flags = ("--permission-mode", "bypassPermissions", "--settings", '{"server": {"limits": {"bodyMegabytes": 1}}}')
    hello = {"protocolVersion": "2024-11-05", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    huge = {"name": "Run", "arguments": {"id": 0, "prompt": "x" * 1_200_000}}
    messages = [
        {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello},
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
        {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": huge},
        {"method": "tools/call", "params": huge, "jsonrpc": "2.0", "id": "three"},
        {"jsonrpc": "2.0", "id": 4, "method": "tools/call", "params": {"name": "Run", "arguments": {"prompt": "Go."}}},
    ]
    with start_treadle("mcp", "serve", *MODEL, *flags, stdin=subprocess.PIPE) as process:
        print("no JSON", *map(json.dumps, messages), sep="\n", file=process.stdin, flush=True)
        assert eventually(lambda: is_running(command), 60)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0  # though its input is still open
        answers = {one.get("id"): one for one in map(json.loads, process.stdout)}
        assert "Traceback" not in process.stderr.read()
    assert answers[1]["result"]["protocolVersion"] == "2024-11-05"
    assert ["over 1 MB" in answers[name]["error"]["message"] for name in (2, "three")] == [True, True]
    assert_ended_cleanly(project, command)


def test_a_signal_ends_it_though_the_client_has_stopped_reading(server):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    messages = [
        {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello},
        {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "Run", "arguments": {"prompt": "Go."}}},
    ]
    server.play("long " * 100_000)
    with start_treadle("mcp", "serve", *MODEL, stdin=subprocess.PIPE) as process:
        try:
            print("\ufeff" + "\r\n".join(map(json.dumps, messages)), file=process.stdin, flush=True)
            assert any(len(piece) == 10_000 for piece in iter(lambda: process.stdout.readline(10_000), ""))
            process.terminate()
            assert (process.wait(60), process.stderr.read()) == (0, "")
        finally:
            process.kill()


async def test_http_makes_a_token_and_a_signal_ends_the_run(server, project, monkeypatch):
    monkeypatch.delenv("TREADLE_SERVER_TOKEN", raising=False)
    server.play(bash(command := long_command()))
    with start_treadle("mcp", "serve", "--http", "--port", "0", *MODEL, "--allowedTools", "Bash") as process:
        try:
            url, token = (process.stdout.readline().split()[-1] for _ in range(2))
            async with connected(url, token) as client:
                await client.list_tools()
                running = asyncio.create_task(client.call_tool("Run", {"prompt": "Go."}))
                assert await asyncio.to_thread(eventually, lambda: is_running(command))
                process.terminate()
                assert "The server is stopping." in text_of(await running)
            assert (process.wait(60), process.stderr.read()) == (0, "")
        finally:
            process.kill()
    assert url.startswith("http://127.0.0.1:")
    assert_ended_cleanly(project, command)


def test_a_port_needs_http():
    assert "need --http" in treadle("mcp", "serve", "--port", "1").stderr
