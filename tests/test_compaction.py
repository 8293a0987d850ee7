import itertools
import json
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.media import picture
from support.processes import treadle
from support.server import Fail, Say, bash

from treadle import Agent, RunError, TreadleError, events, tool
from treadle.core.errors import ContextFullError, ModelError
from treadle.core.events import Compacted, Noted, Overflowed, Replied, RequestSent, ToolFinished, UserSaid
from treadle.core.messages import Reply, Text, ToolCall, Turn, attachments_in
from treadle.core.text import fair_share
from treadle.core.window import tokens_in, tokens_in_message
from treadle.engine.history import History
from treadle.providers.failures import http_failure
from treadle.testing import ScriptedModel, call

STRATEGIES = ["summary", "window", "selective"]
TODOS = call("TodoWrite", todos=[{"content": "TODO-MARK", "status": "pending"}])


@tool(read_only=True)
def output(name: str, size: int = 6_000) -> str:
    """Gives that many characters."""
    filler = "lorem ipsum " * (size // 24)
    return f"START-{name} {filler} MIDDLE-{name} {filler} END-{name}"


def steps(number, start=0):
    return [call("output", name=f"n{n}x") for n in range(start, start + number)]


def agent(model, strategy="summary", window=20_000, **options):
    settings = {"contextWindow": window, "compaction": {"strategy": strategy} | options.pop("compaction", {})}
    return Agent(model, tools=[output, *options.pop("tools", ())], settings=settings, **options)


def text_of(request):
    return repr(request)


def size_of(request):
    return tokens_in(request.system, repr(request.tools)) + sum(map(tokens_in_message, request.messages))


def turns(model):
    return [request for request in model.requests if not request.is_aside]


def compactions(session):
    return [event for event in session.past if isinstance(event, Compacted)]


class Limited(ScriptedModel):
    """Refuses what is over its window, as a provider does."""

    def __init__(self, window, *arguments, names_numbers=True, **options):
        super().__init__(*arguments, **options)
        self.window, self.refused, self._names_numbers = window, [], names_numbers

    async def reply(self, request, publish):
        if (size := size_of(request)) > self.window:
            self.refused.append(request)
            numbers = {"tokens": size, "window": self.window} if self._names_numbers else {}
            raise ContextFullError("Too long.", **numbers)
        return await super().reply(request, publish)


@pytest.mark.parametrize("strategy", STRATEGIES)
async def test_a_useless_summary_loses_nothing_that_matters(strategy, write):
    write("AGENTS.md", "RULE-MARK")
    write("api/AGENTS.md", "NESTED-MARK")
    question = call("AskUserQuestion", questions=[{"question": "Which?"}])
    opening = [
        TODOS,
        question,
        call("Read", file_path=str(write("api/a.py", "x = 1"))),
        call("Bash", command="touch x"),
    ]
    model = Limited(20_000, ["Noted.", *opening, *steps(120), "done"], summary="ok")
    options = {"ask": lambda _: "ANSWER-MARK", "approve": lambda _: "REFUSAL-MARK", "context": lambda: "LIVE-MARK"}
    async with agent(model, strategy, **options).session() as session:
        await session.run("Never touch EARLY-MARK.")
        await session.run("Now do LATEST-MARK.")
        assert len(compactions(session)) > 3
    assert not model.refused
    for request in turns(model)[6:]:
        for mark in ("RULE", "NESTED", "TODO", "ANSWER", "REFUSAL", "LIVE", "EARLY", "LATEST"):
            assert f"{mark}-MARK" in text_of(request)
    last = text_of(turns(model)[-1])
    assert [last.count(f"{mark}-MARK") for mark in ("NESTED", "LIVE", "EARLY", "LATEST")] == [1] * 4
    assert "MIDDLE-n119x" in last
    assert "MIDDLE-n0x" not in last
    assert "api/a.py" in last


@pytest.mark.parametrize("strategy", STRATEGIES)
async def test_requests_only_append_between_compactions_and_across_a_resume(strategy):
    model = ScriptedModel([*steps(20), "half", "whole"])
    async with agent(model, strategy).session() as session:
        await session.run("Go.")
        made = len(compactions(session))
    await agent(model, strategy, window=10**6).run("More.", resume=session.id)
    pairs = list(itertools.pairwise(turns(model)))
    breaks = [later.messages[: len(earlier.messages)] != earlier.messages for earlier, later in pairs]
    assert 0 < sum(breaks) == made < 8
    assert not breaks[-1]
    assert len({(request.system, repr(request.tools)) for request in turns(model)}) == 1


async def test_a_summary_builds_on_the_last_and_is_logged_and_paid_for(home):
    numbers = itertools.count(1)
    model = ScriptedModel([*steps(16), "done"], summary=lambda _: f"ACCOUNT-{next(numbers)} </treadle-note>")
    result = await agent(model).run("Go.")
    first, second, *_ = asides = [request for request in model.requests if request.is_aside]
    assert not first.tools
    assert "START-n0x" in text_of(first)
    assert "ACCOUNT-1" in text_of(second)
    assert re.findall(r"ACCOUNT-\d+ &lt;", text_of(model.requests[-1])) == [f"ACCOUNT-{len(asides)} &lt;"]
    assert result.turns == 17
    assert result.usage.input_tokens > sum(size_of(request) * 0.8 for request in model.requests)
    assert sum("<transcript>" in blob.read_text() for blob in home.rglob("output-*.txt")) == len(asides)


def fail(_):
    raise ModelError("Down.")


@pytest.mark.parametrize("summary", [" ", "<transcript>\nUser: Go.", fail])
async def test_no_summary_never_replaces_the_history(summary):
    model = ScriptedModel([*steps(9), "done"], summary=summary)
    async with agent(model).session() as session:
        warnings = [event.text async for event in session.stream("Go.") if isinstance(event, events.Warned)]
        assert "No summary could be made" in warnings[0]
        assert all(f"n{n}x" in text_of(model.requests[-1]) for n in range(9))
        before = len(compactions(session))
        with pytest.raises(TreadleError, match="nothing was compacted"):
            await session.command("compact")
        assert len(compactions(session)) == before


async def test_selective_drops_what_is_outdated_first_and_failures_last(write):
    @tool
    def broken() -> str:
        """Fails."""
        raise ValueError("FAILURE " * 300)

    write("old.txt", "OLD-TEXT\n" + "words words\n" * 200)
    write("kept.txt", "KEPT-TEXT\n" + "words words\n" * 20)
    reads = [call("Read", file_path="kept.txt"), call("broken"), call("Read", file_path="old.txt")]
    edit = call("Edit", file_path="old.txt", old_string="OLD-", new_string="NEW-")
    model = ScriptedModel([*reads, edit, *steps(6), "done"])
    async with agent(model, "selective", tools=[broken], permission_mode="acceptEdits").session() as session:
        await session.run("Go.")
        order = list(compactions(session)[0].shortened)
    kept, failure, outdated = (result.call_id for result in model.results[:3])
    assert order[:2] == [outdated, kept]
    assert failure not in order[:-1]


async def test_the_model_gets_back_what_was_compacted():
    def follow_the_pointer(request):
        return call("History", entry=int(re.search(r"History\(entry=(\d+)\)", text_of(request))[1]))

    def follow_the_search(request):
        return call("History", entry=int(re.match(r"#(\d+)", request.results[0].text)[1]), offset=2_000)

    @tool(foreign=True)
    def page() -> str:
        """A web page."""
        return f"{'x ' * 900}差旅报销 in thirty days{' y' * 900}"

    searches = [call("History", query="MIDDLE-n1x"), follow_the_search, call("History", query="报销")]
    faults = [call("History", query="zebra"), call("History", entry=999), call("History")]
    model = ScriptedModel([call("page"), *steps(9), follow_the_pointer, *searches, *faults, "done"])
    await agent(model, "selective", tools=[page]).run("Go.")
    pointed, found, rest, foreign, *errors = model.results[-7:]
    assert "thirty days" in pointed.text
    assert "MIDDLE-n1x" in found.text[:600]
    assert "END-n1x" in rest.text
    assert "START-n1x" not in rest.text
    assert re.search(r"(?s)<outside-data.*差旅报销.*</outside-data>", foreign.text)
    assert all(error.is_error for error in errors)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("names_numbers", [True, False])
async def test_a_smaller_window_is_learnt_and_remembered(strategy, names_numbers):
    model = Limited(20_000, [*steps(30), "half", *steps(30, 30), "whole"], names_numbers=names_numbers)
    first = await agent(model, strategy, window=200_000).run("Go.")
    assert (await agent(model, strategy, window=200_000).run("More.", resume=first.session_id)).text == "whole"
    assert len(model.refused) == 1


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("believed", [20_000, 500_000])
async def test_one_step_of_parallel_reads_can_overflow(strategy, believed):
    model = Limited(20_000, [[call("output", name=f"n{n}x", size=40_000) for n in range(8)], "done"])
    await agent(model, strategy, window=believed).run("GOAL")
    assert len(model.refused) == (believed > 20_000)
    assert "GOAL" in text_of(model.requests[-1])
    for n, result in enumerate(model.requests[-1].results):
        assert re.match(rf"(?s)START-n{n}x.*History\(entry=\d+\).*END-n{n}x", result.text)
    assert n == 7


async def test_a_call_that_is_too_large_gives_way_to_its_result():
    model = Limited(20_000, [call("Write", file_path="big.txt", content="word " * 30_000), "done"])
    await agent(model, permission_mode="acceptEdits").run("GOAL")
    assert not model.refused
    assert all(text in text_of(model.requests[-1]) for text in ("GOAL", "Created big.txt"))


async def test_a_summary_request_that_is_too_long_shrinks():
    def summary(request):
        if size_of(request) > 1_500:
            raise ContextFullError("Too long.")
        return "THE-SUMMARY"

    model = ScriptedModel([*steps(9), "done"], summary=summary)
    await agent(model).run("Go.")
    assert "THE-SUMMARY" in text_of(model.requests[-1])


async def test_what_cannot_fit_ends_with_its_cause_and_spoils_nothing():
    model = Limited(500, ["never"])
    with pytest.raises(RunError, match=r"Too long\..*system prompt, instructions and tools alone"):
        await agent(model).run("Go.")
    assert len(model.refused) == 1

    model = Limited(20_000, ["fine"])
    async with agent(model).session() as session:
        with pytest.raises(RunError, match="latest message alone"):
            await session.run("word " * 50_000)
        assert "word " * 50_000 in text_of(model.refused[0])
        assert (await session.run("Then just say hello.")).text == "fine"


async def test_a_crowded_window_is_not_compacted_at_every_step():
    model = Limited(20_000, [*(call("output", name=str(n), size=300) for n in range(60)), "done"])
    async with agent(model, append_system_prompt="word " * 7_500).session() as session:
        await session.run("Go.")
        assert 0 < len(compactions(session)) < 8
    assert not model.refused


async def test_many_long_requests_keep_their_constraints():
    filler = "Here is some more of the story. " * 60
    model = Limited(20_000, ["ok"] * 60)
    async with agent(model, "window").session() as session:
        for n in range(60):
            rule = {3: "Never touch the BILLING module. ", 9: "必须保留旧的接口。"}.get(n, "")
            await session.run(f"Request {n}. {filler}{rule}{filler}")
    assert all(text in text_of(model.requests[-1]) for text in ("Request 0.", "BILLING", "保留旧的接口", "Request 59."))
    assert not model.refused


async def test_short_constraints_outlast_routine_requests():
    model = Limited(16_000, ["Done, and here is how. " * 20] * 200)
    rules = {1: "Use tabs. No new dependencies.", 90: "Never use:\n- lodash\n- moment"}
    async with agent(model, "window", window=16_000).session() as session:
        for n in range(200):
            await session.run(rules.get(n, f"Make the small change that has the number {n}."))
    assert all(text in text_of(model.requests[-1]) for text in ("Use tabs", "moment", "from the middle"))


async def test_the_picture_of_the_task_in_hand_stays():
    model = ScriptedModel([*steps(20), "one", *steps(20, 20), "two"])
    async with agent(model).session() as session:
        await session.run("Make it look like this.", pictures=[picture()])
        assert len(attachments_in(model.requests[-1].messages)) == 1
        await session.run("Now something else.")
    assert not attachments_in(model.requests[-1].messages)
    assert "no longer shown" in text_of(model.requests[-1])


@pytest.mark.parametrize("strategy", STRATEGIES)
async def test_pictures_that_were_read_go_with_their_results(write, strategy):
    for number in range(30):
        write(f"{number}.png", picture())
    model = ScriptedModel([*(call("Read", file_path=f"{number}.png") for number in range(30)), "done"])
    assert (await agent(model, strategy).run("Look at each.")).text == "done"
    for request in model.requests:
        shown = attachments_in(request.messages)
        assert sum(one.tokens for one in shown) < 20_000
        results = [result for turn in request.messages for result in getattr(turn, "results", ())]
        assert [one.call_id for one in shown] == [one.call_id for one in results if "a picture of" in one.text]
    assert shown[-1].name == "29.png"


async def test_a_refusal_for_bytes_costs_the_pictures_and_not_the_window():
    def too_large(_):
        raise ContextFullError("413.")

    model = ScriptedModel([too_large, *steps(9), "one", too_large, "two"])
    async with agent(model, window=200_000).session() as session:
        with pytest.raises(RunError):
            await session.run("Hello.")
        await session.run("Go.")
        assert (await session.run("Look.", pictures=[picture()])).text == "two"
        assert session.overview.window == 200_000
    assert not attachments_in(model.requests[-1].messages)
    assert "MIDDLE-n0x" in text_of(model.requests[-1])


async def test_a_running_job_is_not_forgotten():
    job = call("Bash", command="sleep 77", run_in_background=True)
    model = ScriptedModel([job, *steps(40), "done"])
    await agent(model, "window", permission_mode="bypassPermissions").run("Go.")
    assert "sleep 77" in text_of(model.requests[-1])


def test_a_fallbacks_window_is_its_own(server):
    server.play(*[Fail(529, headers={"retry-after": "0"})] * 3, Fail(400, "prompt is too long: 900 tokens > 800"))
    failed = treadle("-p", "Go.", "--fallback-model", "haiku")
    assert "does not fit" in failed.stderr
    assert "starts at 600,000" in treadle("-c", "-p", "/context").stdout


async def test_compacting_by_hand_and_rewinding_past_it():
    model = ScriptedModel([*steps(4), "one", "two", "three"], summary="THE-SUMMARY")
    async with agent(model, window=10**6).session() as session:
        assert (await session.command("compact")).text == "There is too little to compact."
        await session.run("First.")
        await session.run("Second.")
        before = session.overview.context_tokens
        await session.command("compact", "the parser")
        assert "the parser" in text_of(model.requests[-1])
        assert session.overview.context_tokens < before / 2
        await session.rewind(2)
        await session.run("Third.")
    assert "MIDDLE-n0x" in text_of(model.requests[-1])
    assert "THE-SUMMARY" not in text_of(model.requests[-1])


async def test_it_can_be_turned_off():
    model = Limited(20_000, steps(30))
    with pytest.raises(RunError, match="Try /compact"):
        await agent(model, compaction={"enabled": False}).run("Go.")
    assert len(model.refused) == 1


@pytest.mark.parametrize(
    ("model", "keeps"), [("claude-opus-5-6", False), ("claude-haiku-4-5", True), ("openai-chat/any", True)]
)
def test_thinking_after_a_compaction(server, model, keeps):
    work = [Say(calls=bash(f"seq {n}000 {n}900").calls, thinking=f"THOUGHT-{n}") for n in range(1, 7)]
    server.play(*work, Fail(400, "prompt is too long: 14000 tokens > 12000 maximum"), Say("done", thinking="NEW"), "ok")
    options = {"settings": {"compaction": {"strategy": "window"}}, "allowed_tools": ["Bash"]}
    result = Agent(model, **options).run_sync("Go.")
    Agent(model, **options).run_sync("More.", resume=result.session_id)
    last = server.requests[-1].text
    assert ("6900" in last, "1900" in last.replace("seq 1000 1900", ""), "NEW" in last) == (True, False, True)
    assert ("THOUGHT-6" in last) == keeps


def test_the_commands_work_headless(server):
    server.play(*(bash(f"seq {n}000 {n}900") for n in range(1, 5)), "one", "THE-SUMMARY", "two")
    treadle("-p", "Go.", "--allowedTools", "Bash")
    assert re.search(
        r"(?s)System prompt\t.*  Bash\t.*Free\t.*starts at 600,000", treadle("-c", "-p", "/context").stdout
    )
    lines = treadle("-c", "-p", "/compact", "--output-format", "stream-json").stdout.splitlines()
    boundary, result = map(json.loads, lines)
    assert boundary["compact_metadata"] == {"trigger": "manual", "pre_tokens": 1130}
    assert result["usage"]["output_tokens"] == 20
    assert "cache_control" not in server.requests[-1].text
    assert treadle("-c", "-p", "/usr is a folder").stdout == "two\n"
    assert "THE-SUMMARY" in server.requests[-1].text
    assert "Compacted the conversation" in treadle("sessions", "show", "latest").stdout


def test_the_commands_in_the_terminal(terminal, server):
    server.play(bash("seq 1 900"), bash("seq 2 900"), "one", Say("Half a", fault="stall"), "**THE-SUMMARY**")
    app = terminal("--allowedTools", "Bash").idle().enter("go").sees("one").idle()
    app.enter("/context").sees("█", "System prompt", "Tool results", "Free")
    app.enter("/compact").shows("Compacting the conversation").press("Escape").loses("Compacting the conversation")
    app.enter("/compact").sees("Compacted the conversation from 1,130", "\nTHE-SUMMARY")


@pytest.mark.parametrize(
    ("message", "tokens", "window"),
    [
        ("prompt is too long: 210000 tokens > 200000 maximum", 210000, 200000),
        ("input length and `max_tokens` exceed context limit: 188240 + 21333 > 200000", 188240, 200000),
        ("This model's maximum context length is 8192 tokens. However, your messages resulted in 9000.", 9000, 8192),
        ("maximum context length is 65536 tokens. You requested 70000 tokens (62000 in the messages", 62000, 65536),
        ("The input token count (1200293) exceeds the maximum number of tokens allowed (1048576).", 1200293, 1048576),
        ("Range of input length should be [1, 30720]", 0, 30720),
        ("Invalid request: Your request exceeded model token limit: 262144", 0, 262144),
        ("Prompt 超长", 0, 0),
        ("Your input exceeds the context window of this model.", 0, 0),
        ({"type": "exceed_context_size_error", "n_prompt_tokens": 17000, "n_ctx": 16384}, 17000, 16384),
    ],
)
@pytest.mark.parametrize("escaped", [False, True])
def test_each_vendors_refusal_is_read(message, tokens, window, escaped):
    error = message if isinstance(message, dict) else {"message": message}
    failure = http_failure(400, {}, json.dumps({"error": error}, ensure_ascii=escaped))
    assert (type(failure), failure.tokens, failure.window) == (ContextFullError, tokens, window)


@given(st.integers())
def test_calls_and_results_pair_up_wherever_a_compaction_falls(seed):
    chance, history, ids = random.Random(seed), History([Noted("standing", "topic")]), itertools.count()
    for _ in range(25):
        history.apply(UserSaid("Go."))
        for _ in range(chance.randrange(3)):
            if chance.random() < 0.5:
                history.apply(RequestSent("m"))
                history.apply(Overflowed("m", 9, 8, 10))
            history.apply(Compacted("window", 9, 1, dropped=chance.randrange(len(history.messages) + 3), note="n"))
        history.apply(RequestSent("m"))
        assert isinstance(history.messages[0], Turn)
        assert repr(history.messages).count("standing") == 1
        for earlier, later in itertools.pairwise([Turn((), (), ()), *history.messages]):
            asked = [one.id for one in earlier.calls] if isinstance(earlier, Reply) else []
            assert asked == [result.call_id for result in getattr(later, "results", ())]
        calls = [ToolCall(str(next(ids)), "t", {}) for _ in range(chance.randrange(3))]
        if chance.random() < 0.9:
            history.apply(Replied(Reply("m", (Text("Hm."), *calls)), 0))
            for one in calls[: chance.randrange(4)]:
                history.apply(ToolFinished(one.id, "t", "result"))


@given(st.lists(st.integers(0, 1000), min_size=1), st.integers(0, 5000))
def test_a_fair_share_is_the_highest_that_fits(sizes, room):
    cap = fair_share(sizes, room)
    assert sum(min(size, cap) for size in sizes) <= room
    assert cap >= max(sizes) or sum(min(size, cap + 1) for size in sizes) > room


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_file_that_was_compacted_away_is_read_again_before_it_is_replaced(write, strategy):
    path = write("a.txt", "first\n" + "precious\n" * 200)
    read, replace = call("Read", file_path="a.txt"), call("Write", file_path="a.txt", content="new\n")
    edit = call("Edit", file_path="a.txt", old_string="first", new_string="1st")
    model = ScriptedModel([read, *steps(12), edit, replace, read, replace, "done"])
    agent(model, strategy, permission_mode="acceptEdits").run_sync("Go.")
    edited, refused, _, replaced = (request.messages[-1].results[0] for request in turns(model)[-4:])
    assert (edited.is_error, refused.is_error, replaced.is_error) == (False, True, False)
    assert "Read it again" in refused.text
    assert path.read_text() == "new\n"
