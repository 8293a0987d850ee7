"""Conversations, with the real SDK and a real process."""

import asyncio
import base64
import json
import os
import signal
import subprocess
import uuid

import pytest
from claude_agent_sdk import (
    AgentDefinition,
    AssistantMessage,
    ClaudeSDKClient,
    ConversationResetMessage,
    PermissionResultAllow,
    ResultError,
    ResultMessage,
    StreamEvent,
    TaskNotificationMessage,
    TaskStartedMessage,
    UserMessage,
    query,
)
from hypothesis import given
from hypothesis import strategies as st
from support.agent_sdk import ask, logged, of, options, rest, said, several, tool_results, turn
from support.media import picture
from support.processes import eventually, is_running, start_treadle, treadle
from support.server import Fail, Say, bash, use

from treadle.core.errors import TreadleError
from treadle.frontends.control import lines
from treadle.frontends.control.prompts import prompt_in

pytestmark = pytest.mark.anyio

STREAMS = ("--input-format", "stream-json", "--output-format", "stream-json")


async def until(client, kind):
    async for message in client.receive_messages():
        if isinstance(message, kind):
            return message
    raise AssertionError(kind)


async def test_a_client_has_many_turns(server, write, home, caplog):
    write(".claude/commands/greet.md", "Say hello to $ARGUMENTS.")
    write("notes.txt", "the-noted-word")
    async with ClaudeSDKClient(options()) as client:
        about = await client.get_server_info()
        names = {command["name"] for command in about["commands"]}
        assert names & {"compact", "greet", "clear", "!"} == {"compact", "greet", "clear"}

        server.play(use("Write", file_path="a.txt", content="a"), "一", "二")
        first, second = await turn(client, "你好"), await turn(client, "Read @notes.txt")
        assert (first[0].subtype, first[0].data["model"]) == ("init", "claude-sonnet-5-6")
        assert "system" not in server.requests[0].body or "Treadle" not in str(server.requests[0].body["system"])
        assert "the-noted-word" in server.requests[-1].text
        one, two = first[-1], second[-1]
        assert (one.result, one.num_turns, one.usage["output_tokens"], len(one.permission_denials)) == ("一", 2, 40, 1)
        assert (two.result, two.num_turns, two.usage["output_tokens"], two.permission_denials) == ("二", 1, 20, [])
        assert two.total_cost_usd == pytest.approx(one.total_cost_usd * 1.5)
        assert two.model_usage["claude-sonnet-5-6"]["outputTokens"] == 60

        image = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(picture()).decode()}
        await turn(client, several(said([{"type": "image", "source": image}])))
        assert server.requests[-1].text.count('"type": "image"') == 1
        bad = (await turn(client, several(said([{"type": "image", "source": {"type": "url"}}], uuid="mine"))))[-1]
        assert (bad.is_error, bad.user_message_uuids) == (True, ["mine"])
        assert "this image block" in bad.errors[0]

        await turn(client, "/greet alice")
        assert "Say hello to alice." in server.requests[-1].text
        await turn(client, several(said("/greet bob", client_composed=True)))
        assert "Say hello to bob." not in server.requests[-1].text
        shown = await turn(client, "/context")
        assert "Your messages" in shown[0].content[0].text == shown[-1].result
        usage = await client.get_context_usage()
        assert usage["totalTokens"] == sum(one["tokens"] for one in usage["categories"]) > 1000

        server.play("长" * 1_200_000)
        long = await turn(client, "At length.")
        assert "Cut from 1,200,000 characters" in long[-1].result
        assert logged(home, one.session_id, "Result")[-1]["text"] == "长" * 1_200_000

        await client.set_model("openai-chat/any")
        assert await client.set_permission_mode("acceptEdits") == {"mode": "acceptEdits"}
        cleared = await turn(client, "/clear")
        assert of(ConversationResetMessage, cleared)[0].new_conversation_id == cleared[-1].session_id != one.session_id
        server.play(Fail(400, "a bad request"))
        start, failed = await turn(client, "Afresh.")
        assert (start.data["model"], start.data["permissionMode"]) == ("openai-chat/any", "acceptEdits")
        assert "你好" not in server.requests[-1].text
        assert (failed.subtype, "a bad request" in failed.errors[0]) == ("error_during_execution", True)

        for control, cause in [
            (client.set_model("nobody/x"), "whose model 'nobody/x'"),
            (client.set_permission_mode("bypassPermissions"), "--allow-dangerously-skip-permissions"),
            (client.stop_task("a9"), "No subagent a9"),
            (client.rewind_files(""), "no message"),
            (client.reconnect_mcp_server("none"), "no MCP server none"),
            (client._query._send_control_request({"subtype": "set_cwd"}), "control request set_cwd"),
        ]:
            with pytest.raises(Exception, match=cause):
                await control
    assert not [record for record in caplog.records if record.name.startswith("claude_agent_sdk")]


async def test_messages_and_controls_during_a_turn(server):
    async def can_use_tool(name, arguments, context):
        await client.query(several(said("Also this.", uuid="second")))
        await client.set_model("openai-chat/any")
        return PermissionResultAllow()

    async with ClaudeSDKClient(options(can_use_tool=can_use_tool, include_partial_messages=True)) as client:
        server.play(use("Write", file_path="a.txt", content="a"), "Both done.")
        result = (await turn(client, several(said("Write it.", uuid="first"))))[-1]
        assert (result.num_turns, result.user_message_uuids) == (2, ["first", "second"])
        assert "Also this." in server.requests[1].text

        server.play(Say("Half a", fault="stall"), Say("Next.", [("c1", "Glob", {"pattern": "*"})], "Hm."), "Over.")
        await client.query("Slowly.")
        await until(client, StreamEvent)
        await client.query("Never mind.")
        await client.interrupt()
        stopped = (await rest(client))[-1]
        assert (stopped.subtype, stopped.terminal_reason) == ("error_during_execution", "aborted_streaming")

        messages = await rest(client)
    assert server.requests[-1].path.endswith("/chat/completions")
    from anthropic.lib.streaming._messages import accumulate_event

    snapshot, built, arguments = None, [], {}
    for event in (message.event for message in of(StreamEvent, messages)):
        snapshot = accumulate_event(event=event, current_snapshot=snapshot, json_bufs=arguments)
        if event["type"] == "message_stop":
            built, snapshot = [*built, snapshot], None
    whole = of(AssistantMessage, messages)
    assert [(one.id, one.stop_reason) for one in built] == [(one.message_id, one.stop_reason) for one in whole]
    thought, words, call = built[0].content
    assert (thought.thinking, words.text, call.id, call.input) == ("Hm.", "Next.", "c1", {"pattern": "*"})


async def test_an_iterable_of_prompts_keeps_its_callbacks_and_one_budget(server, project):
    async def can_use_tool(*_):
        return PermissionResultAllow()

    server.play('{"n": 1}', use("Write", file_path="late.txt", content="x"), '{"n": 2}')
    schema = {"type": "json_schema", "schema": {"type": "object", "properties": {"n": {"type": "integer"}}}}
    fields = {"can_use_tool": can_use_tool, "output_format": schema, "max_budget_usd": 0.0015}
    results = []

    async def run():
        async for message in query(
            prompt=several(said("A"), said("/skills"), said("B"), said("/init")), options=options(**fields)
        ):
            results.extend(of(ResultMessage, [message]))

    with pytest.raises(ResultError, match=r"budget of \$0.0015"):
        await run()
    assert [one.subtype for one in results] == ["success"] * 2 + ["error_max_budget_usd"] * 2
    assert results[0].structured_output == {"n": 1}
    assert (project / "late.txt").exists()
    assert len(server.requests) == 3


async def test_sessions_are_resumed_forked_and_rewound(server, project):
    session_id, fields = str(uuid.uuid4()), {"permission_mode": "acceptEdits"}
    server.play("First answer.", use("Write", file_path="a.txt", content="a"), "Second answer.")
    replay = {"replay-user-messages": None, "name": "My title"}
    async with ClaudeSDKClient(options(session_id=session_id, extra_args=replay, **fields)) as client:
        first, second = await turn(client, "One."), await turn(client, "Two.")
    assert first[-1].session_id == session_id
    assert "My title" in treadle("sessions").stdout
    answer, prompt = of(AssistantMessage, first)[0], of(UserMessage, second)[0]
    assert prompt.content == "Two."

    async with ClaudeSDKClient(options(continue_conversation=True)) as client:
        assert (project / "a.txt").exists()
        await client.rewind_files(prompt.uuid)
        assert not (project / "a.txt").exists()
        assert (await turn(client, "Three."))[-1].session_id == session_id
        assert "Second answer." in server.requests[-1].text

    back = {"resume": session_id, "fork_session": True, "resume_session_at": answer.uuid}
    with pytest.raises(ResultError, match="Resume rejected by --resume-drops-turn:"):
        await ask("Other.", resume_drops_turn=prompt.uuid, **back)
    assert (await ask("Other.", **back))[-1].session_id != session_id
    assert ("First answer." in server.requests[-1].text, "Two." in server.requests[-1].text) == (True, False)


async def test_subagents_are_defined_followed_and_stopped(server, write):
    write("a.txt", "the-word")
    reader = AgentDefinition("Reads one file.", "You only read.", tools=["Read"], model="haiku")
    delegate = use("Agent", prompt="Read a.txt", subagent_type="reader", description="Reading")
    async with ClaudeSDKClient(options(agents={"reader": reader})) as client:
        assert "reader" in [one["name"] for one in (await client.get_server_info())["agents"]]
        server.play(delegate, Say("Let me see.", [("r1", "Read", {"file_path": "a.txt"})]), "It is there.", "Found.")
        messages = await turn(client, "Go.")
        theirs = server.requests[1]
        assert (theirs.body["model"], [tool["name"] for tool in theirs.body["tools"]]) == ("claude-haiku-5-5", ["Read"])
        assert "You only read." in theirs.text
        inner = [one for one in of(AssistantMessage | UserMessage, messages) if one.parent_tool_use_id == "call_1"]
        assert ([block.name for block in inner[0].content], len(inner)) == (["Read"], 2)
        assert "the-word" in tool_results(inner)[0]
        assert [one.status for one in of(TaskNotificationMessage, messages)] == ["completed"]
        assert messages[-1].usage["output_tokens"] == 80

        server.play(delegate, Say("Slow", fault="stall"), "It was stopped.")
        await client.query("Again.")
        task = await until(client, TaskStartedMessage)
        assert await asyncio.to_thread(eventually, lambda: len(server.requests) == 6)
        await client.stop_task(task.task_id)
        messages = await rest(client)
        assert [one.status for one in of(TaskNotificationMessage, messages)] == ["stopped"]
        assert messages[-1].result == "It was stopped."


@pytest.mark.parametrize("how", ["signal", "reader leaves"])
def test_nothing_is_left_when_the_program_goes(server, home, how):
    sleep = f"sleep 300.{os.getpid()}"
    server.play("x" * 500_000, bash(sleep))  # more than the pipe holds, and nobody reads it
    with start_treadle(*STREAMS, "--dangerously-skip-permissions", stdin=subprocess.PIPE) as process:
        process.stdin.write(f"{json.dumps(said('One.'))}\n{json.dumps(said('/init'))}\n{json.dumps(said('/init'))}\n")
        process.stdin.close()
        assert eventually(lambda: is_running(sleep))
        process.terminate() if how == "signal" else process.stdout.close()
        assert process.wait(30) == (128 + signal.SIGTERM if how == "signal" else 1)
        assert "Traceback" not in process.stderr.read()
    assert eventually(lambda: not is_running(sleep))
    results = logged(home, next(home.rglob("sessions/*.jsonl")).stem, "Result")
    assert [one["status"] for one in results] == ["done", "interrupted"]


def test_a_bad_line_is_answered_in_its_turn(server):
    stdin = "\n".join(["{", "", json.dumps({"type": "other"}), json.dumps(said("Half a pair: \ud83d"))]).encode()
    done = treadle(*STREAMS, stdin=stdin)
    results = [one for one in map(json.loads, done.stdout.splitlines()) if one["type"] == "result"]
    assert [one.get("errors") for one in results] == [
        ["A line of input is not a JSON object: {"],
        ["Treadle does not support input of the type 'other'."],
        None,
    ]
    assert done.returncode == 0


def test_work_stops_when_its_guard_can_no_longer_answer(server, project):
    server.play(use("Write", file_path="a.txt", content="a"))
    hooks = {"PreToolUse": [{"hookCallbackIds": ["guard"]}]}
    greeting = {"type": "control_request", "request_id": "1", "request": {"subtype": "initialize", "hooks": hooks}}
    stdin = f"{json.dumps(greeting)}\n{json.dumps(said('Go.'))}\n".encode()
    done = treadle(*STREAMS, "--permission-mode", "acceptEdits", stdin=stdin)
    assert json.loads(done.stdout.splitlines()[-1])["terminal_reason"] == "aborted_tools"
    assert not (project / "a.txt").exists()


KEYS = st.sampled_from(["type", "message", "content", "text", "source", "data", "uuid"])
WORDS = st.sampled_from(["user", "text", "image", "document", "base64", "\u2028"]) | st.text(max_size=5)
VALUES = st.recursive(
    WORDS | st.none() | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=12
)


@given(st.dictionaries(KEYS, VALUES) | st.builds(said, VALUES))
def test_any_object_makes_one_line_and_a_prompt_or_a_fault(fields):
    line = lines.fitted(fields)
    assert "\u2028" not in line.decode()
    assert b"\n" not in line
    assert lines.decoded(line) == fields
    prompt = prompt_in(fields)
    assert prompt.fault or prompt.content == fields["message"]["content"]
    assert isinstance(lines.decoded(line[:-1]), TreadleError)


def test_a_long_list_is_cut_too():
    assert json.loads(lines.fitted({"type": "result", "structured_output": ["item"] * 200_000}))["type"] == "result"
    assert len(lines.fitted({"items": ["item"] * 200_000})) < lines.LONGEST_OUT
