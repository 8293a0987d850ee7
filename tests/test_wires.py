"""The three wires, against a server on loopback."""

import itertools
import json
import random
import time
from email.utils import formatdate

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.server import Fail, Say, bash, frames

from treadle import Agent, RunError, TreadleError, Usage, events
from treadle.core.errors import TransientError
from treadle.core.messages import Reply, Request, Thinking, ToolCall, ToolResult, Turn
from treadle.providers.failures import http_failure
from treadle.providers.profiles import Profile
from treadle.providers.wires.calls import finished_call
from treadle.providers.wires.chat import ChatWire
from treadle.providers.wires.chat_stream import ChatReader
from treadle.providers.wires.messages import MessagesWire
from treadle.providers.wires.responses import ResponsesWire
from treadle.providers.wires.sse import EventSplitter

RICH = Say("先看看 🙂", [("a", "Bash", {"command": "echo 中"}), ("b", "Read", {"file_path": "."})], thinking="Hmm.")


def agent(model, **options):
    return Agent(model, permission_mode="bypassPermissions", **options)


def assert_only_appends(requests):
    for earlier, later in itertools.pairwise(requests):
        assert later.prefix[: len(earlier.prefix)] == earlier.prefix


def test_a_run_counts_usage_and_keeps_its_connection(server, wire):
    server.play(RICH, "Done.")
    result = agent(wire).run_sync("Go.")
    assert result.text == "Done."
    cost = pytest.approx(2 * (100 * 2 + 20 * 10 + 1000 * 0.1 + 10 * 2.5) / 1e6)
    assert result.usage == (Usage(200, 40, 2000, 20, cost) if "claude" in wire else Usage(200, 40, 2000, 0, None))
    assert len({request.port for request in server.requests}) == 1


def test_requests_only_append_whatever_changes(server, wire, write, monkeypatch):
    def late_tool():
        """New here."""

    server.play(RICH, "One.", Fail(400), RICH, "Two.")
    session = agent(wire).run_sync("Go.").session_id
    write("new.txt", "")
    monkeypatch.setattr(time, "strftime", lambda *_: "2031-01-01")
    changed = Agent(
        wire, permission_mode="plan", tools=[late_tool], append_system_prompt="LATE", disallowed_tools=["Edit"]
    )
    with pytest.raises(RunError):
        changed.run_sync("Again.", resume=session)
    changed.run_sync("Once more.", resume=session)
    assert_only_appends(server.requests)
    assert [server.requests[-1].text.count(news) for news in ("Files: new.txt", "2031", "LATE", "late_tool")] == [1] * 4


def test_cache_marks_follow_the_end_of_the_conversation(server):
    server.play(RICH, RICH, RICH, "Done.")
    agent("sonnet").run_sync("Go.")
    body = server.requests[-1].body
    assert "cache_control" in body["system"][0]
    assert [n for n, message in enumerate(body["messages"]) if "cache_control" in json.dumps(message)] == [4, 6]


def test_reasoning_goes_back_only_to_the_model_that_wrote_it(server):
    server.play(
        *(
            step
            for name in "ABC"
            for step in (Say("", [("x.y:0", "Read", {"file_path": "."})], f"thought {name}"), "ok")
        )
    )
    for n, model in enumerate(["openai-chat/any", "opus", "openai-chat/any"]):
        agent(model).run_sync("Go.", resume="latest" if n else None)
    claude, chat = server.requests[3], server.requests[5]
    assert [name for name in "ABC" if f"thought {name}" in chat.text] == ["A", "C"]
    assert chat.body["messages"][2]["reasoning_content"] == "thought A"
    assert [name for name in "ABC" if f"signed:thought {name}" in claude.text] == ["B"]
    assert "x.y:0" not in claude.text


def read(kind, chunks):
    splitter, reader = EventSplitter(), kind("m", lambda _: None)
    for data in (data for chunk in chunks for data in splitter.feed(chunk)):
        reader.feed(data)
    return reader.reply()


def piece(arguments, name=None, **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


A1, A2, B1, B2 = '{"n"', ": 1}", '{"n":', " 2}"


@pytest.mark.parametrize(
    "pieces",
    [
        [piece(A1, "f", id="a"), piece(A2), piece(B1, "f", id="b"), piece(B2)],
        [piece(A1, "f", id="a", index=0), piece(A2, index=0), piece(B1, "f", id="b", index=0), piece(B2, index=0)],
        [piece(A1, "f", id="a", index=0), piece(B1, "f", id="b", index=1), piece(A2, index=0), piece(B2, index=1)],
        [piece(A1 + A2, "f", id="a", index=0), piece(B1 + B2, "f", id=None, index=0)],
        [piece(A1, "f", index=0), piece(A2, id="a", index=0), piece(B1, "f", index=1), piece(B2, id="b", index=1)],
        [piece(A1, "f", id="a"), piece(A2, "f", id="a"), piece(B1, "f", id="b"), piece(B2, "f", id="b")],
        [piece({"n": 1}, "f", id="same"), piece({"n": 2}, "f", id="same")],
    ],
    ids=["no index", "same index", "interleaved", "null id", "late id", "repeated name", "same id"],
)
def test_chat_dialects(pieces):
    chunks = [{"choices": [{"delta": {"tool_calls": [one]}}]} for one in pieces]
    reply = read(ChatReader, [frames([*chunks, "[DONE]"])])
    assert [(call.name, call.input) for call in reply.calls] == [("f", {"n": 1}), ("f", {"n": 2})]


@given(st.dictionaries(st.text(max_size=3), st.text(max_size=5) | st.integers(), max_size=3), st.integers(0, 60))
def test_no_start_of_the_arguments_is_ever_run(arguments, length):
    raw = json.dumps(arguments)
    call = finished_call("id", "f", raw[:length], cut=True)
    assert (call.input, bool(call.problem)) == ((arguments, False) if length >= len(raw) else ({}, True))


@pytest.mark.parametrize("cut_by_limit", [True, False])
def test_a_call_cut_short_never_runs(server, wire, project, cut_by_limit):
    server.play(Say(calls=[("a", "Write", '{"file_path": "f", "content": "half')], cut_by_limit=cut_by_limit))
    agent(wire).run_sync("Go.")
    assert not list(project.iterdir())
    assert "smaller parts" in server.requests[1].text


def test_an_answer_cut_by_the_output_limit_is_continued(server, wire):
    server.play(Say("The first ha", cut_by_limit=True), "lf.")
    assert agent(wire).run_sync("Go.").text == "The first half."


@pytest.mark.parametrize("fault", ["close", "stall", "error"])
async def test_a_broken_stream_is_retried_visibly_and_its_call_never_runs(server, wire, project, fault):
    server.play(Say(calls=[("a", "Bash", '{"command": "touch m"}' + " " * 30)], fault=fault), "Recovered.")
    seen = [event async for event in agent(wire, settings={"streamIdleTimeoutSeconds": 1}).stream("Go.")]
    assert [type(event) for event in seen].count(events.Retrying) == 1
    assert seen[-1].text == "Recovered."
    assert not list(project.iterdir())


def test_the_end_marker_is_enough(server, wire):
    server.play(Say("Whole.", fault="linger"))
    assert agent(wire, max_seconds=20).run_sync("Go.").status == "done"


def test_retries_run_out(server, wire):
    server.play(*[Say("half", fault="close")] * 9)
    with pytest.raises(RunError, match="Gave up after try 2"):
        agent(wire, settings={"maxRetries": 1}).run_sync("Go.")


def test_retry_after_is_honoured(server):
    server.play(Fail(429, headers={"retry-after": "1"}), "Through.")
    agent("sonnet").run_sync("Go.")
    assert server.requests[1].time - server.requests[0].time >= 1


async def test_a_wait_can_be_interrupted(server):
    server.play(Fail(429, headers={"retry-after": "500"}))
    async with agent("sonnet").session() as session:
        async for event in session.stream("Go."):
            if isinstance(event, events.Retrying):
                session.interrupt()
    assert event.status == "interrupted"


async def test_an_interrupt_keeps_the_text_so_far(server, wire):
    server.play(Say("Half a thought", RICH.calls, fault="stall"))
    async with agent(wire).session() as session:
        async for event in session.stream("Go."):
            if isinstance(event, events.TextDelta):
                session.interrupt()
        await session.run("Go on.")
    assert "Half a thought" in server.requests[1].text
    assert "echo" not in str(server.requests[1].prefix[2:])


@pytest.mark.parametrize(
    ("status", "headers", "message", "retried"),
    [
        (429, {}, "Rate limit reached. See https://example.com/account/billing to raise it", True),
        (429, {}, "You exceeded your current quota, please check your plan", False),
        (429, {}, "You exceeded your current quota. Please retry in 20s", True),
        (429, {}, "enforced_spend_limit_reached", False),
        (429, {}, "余额不足或无可用资源包", False),
        (529, {}, "Overloaded", True),
        (500, {"x-should-retry": "false"}, "no", False),
        (400, {}, "prompt is too long", False),
        (402, {}, "Insufficient Balance", False),
    ],
)
@pytest.mark.parametrize("escaped", [False, True])
def test_what_is_worth_retrying(status, headers, message, retried, escaped):
    error = http_failure(status, headers, json.dumps({"error": {"message": message}}, ensure_ascii=escaped))
    assert isinstance(error, TransientError) == retried
    assert message in str(error)


def test_every_form_of_retry_after():
    forms = [
        {"retry-after-ms": "60000", "retry-after": "1"},
        {"retry-after": formatdate(time.time() + 60, usegmt=True)},
    ]
    assert [http_failure(429, headers, "").retry_after for headers in forms] == pytest.approx([60, 60], abs=10)
    assert http_failure(429, {"retry-after": "soon"}, "").retry_after is None


def test_the_fallback_takes_over(server):
    server.play(*[Fail(529, headers={"retry-after": "0"})] * 3, bash("true"), "Backup.")
    assert agent("opus", fallback_model="haiku").run_sync("Go.").text == "Backup."
    assert ["haiku" in request.body["model"] for request in server.requests] == [False] * 3 + [True] * 2


def test_the_budget(server, wire):
    server.play(*(bash(f"echo {n}") for n in range(9)))
    result = agent(wire, max_budget_usd=0.001).run_sync("Go.")
    assert (result.status, result.turns) == ("max_budget_usd", 2 if "claude" in wire else 1)


def test_a_key_is_never_stored_or_shown(server, wire, home, write):
    write("leak", "a-made-up-key-0123")
    server.play(bash("cat leak"), Fail(401, "bad key a-made-up-key-0123"))
    with pytest.raises(RunError, match=r"\[redacted\]. Check the key in \w+_API_KEY"):
        agent(wire).run_sync("Go.")
    assert "a-made-up-key" not in server.requests[1].text
    assert not any(b"a-made-up-key" in path.read_bytes() for path in home.rglob("*") if path.is_file())


def test_a_token_is_sent_as_a_bearer(server, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "token\n")
    agent(None).run_sync("Go.")
    assert server.requests[0].headers["authorization"] == "Bearer token"


@pytest.mark.parametrize(
    ("name", "value", "says"), [("API_KEY", "a\nb: c", "line break"), ("BASE_URL", "example", "not a web address")]
)
def test_a_bad_variable_is_named_at_once(server, monkeypatch, name, value, says):
    monkeypatch.setenv(f"ANTHROPIC_{name}", value)
    with pytest.raises(TreadleError, match=says):
        agent("sonnet").run_sync("Go.")
    assert not server.requests


def test_half_an_emoji_and_reused_ids_poison_nothing(server, wire):
    half = Say("cut \ud83d", [("same", "Bash", '{"command": "echo \\ud83d"}')] * 2)
    server.play(half, half, Say(), "Fine.")
    assert agent(wire).run_sync("bad \udcff byte").text == "Fine."
    assert agent(wire).run_sync("More.", resume="latest").status == "done"
    assert_only_appends(server.requests)


def test_what_the_model_writes_is_never_redacted(server, project):
    server.play(Say(calls=[("a", "Write", {"file_path": "f", "content": "a-made-up-key-0123"})]))
    agent("sonnet").run_sync("Go.")
    assert (project / "f").read_text() == "a-made-up-key-0123"


def test_deepseek_always_gets_its_reasoning_field_and_alternating_turns(server, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_BASE_URL", server.url + "/v1/?version=1")
    server.play(bash("true"), "ok", Fail(400))
    agent("sonnet").run_sync("Go.")
    with pytest.raises(RunError):
        agent("deepseek/x").run_sync("Fails.", resume="latest")
    agent("deepseek/x").run_sync("Works.", resume="latest")
    last = server.requests[-1]
    assert last.path == "/v1/chat/completions?version=1"
    assert [message.get("reasoning_content") for message in last.body["messages"]] == [None, *[None, ""] * 3, None]


def test_a_call_with_only_its_name_is_a_cut_stream():
    opening = {"choices": [{"delta": {"tool_calls": [piece("", "purge", id="a")]}}]}
    assert read(ChatReader, [frames([opening, "[DONE]"])]) is None


def test_a_number_that_json_cannot_hold_is_refused():
    assert all(finished_call("a", "f", f'{{"n": {number}}}').problem for number in ("NaN", "1e999"))


def test_keep_alives_do_not_hold_a_run_for_ever(server):
    server.play(Say("Half", fault="pings"), "Whole.")
    assert agent("sonnet", settings={"streamIdleTimeoutSeconds": 0.3}, max_seconds=30).run_sync("Go.").text == "Whole."


def test_a_model_in_claude_codes_settings_that_we_cannot_reach_is_passed_over(server, write, caplog):
    write("~/.claude/settings.json", '{"model": "opusplan"}')
    assert agent(None).run_sync("Go.").text == "done"
    assert ".claude/settings.json is not used" in caplog.text


@pytest.mark.parametrize("kind", [MessagesWire, ChatWire, ResponsesWire])
def test_a_long_conversation_is_sent_as_a_fresh_wire_would_send_it_and_spelled_only_once(kind):
    class Counting(kind):
        spellings = 0

        def message_items(self, message, place):
            self.spellings += 1
            return super().message_items(message, place)

    chance, wire = random.Random(1), Counting("m", "m", Profile(binds_thinking=True))
    messages, carried = [Turn((), (), ("Go.",))], 0
    for step in range(200):
        reply = Reply("m", (Thinking("Hm.", "signed"), ToolCall(f"c{step}", "Bash", {"command": "ls"})))
        answered = [reply, Turn((ToolResult(f"c{step}", "a.txt"),), ("A note.",) * chance.randrange(2), ())]
        messages += chance.choice([answered, answered, [Turn((), (), ("Again.",))]])
        if step == 50:  # a rewind
            del messages[next(at for at in range(20, 30) if isinstance(messages[at], Reply)) :]
        if step == 80:  # a compaction, which makes older messages shorter
            messages[0], carried = Turn((), (), ("A summary.",)), len(messages)
        if step == 100:
            carried, wire.spellings = len(messages), -len(messages)
        request = Request("System.", (), tuple(messages), carried)
        fresh = kind("m", "m", wire.profile).body(request)
        assert msgspec.json.encode(wire.body(request)) == msgspec.json.encode(fresh)
    assert wire.spellings <= 100 * 6
