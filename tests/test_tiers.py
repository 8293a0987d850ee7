"""The small, the large and the fallback models."""

import asyncio
import itertools
import json

import pytest
from support.processes import treadle
from support.server import Fail, Say, use

from treadle import Agent, RunError, TreadleError
from treadle.core.events import Compacted, ModelSwitched, QuestionAsked, Spent, Titled, Warned

pytestmark = pytest.mark.usefixtures("server")
MAIN, SMALL, LARGE, SPARE = "anthropic/main", "openai-chat/small", "openai/large", "openai-chat/spare"
DOWN = Fail(529, "Overloaded", {"retry-after": 0})
CIRCLE = use("Read", file_path="missing")


@pytest.fixture
def cast(server):
    """Gives each model its script, whose last step repeats. Returns a function for who was asked, in order."""

    def cast(**scripts):
        steps = {name: itertools.chain(script, itertools.repeat(script[-1])) for name, script in scripts.items()}
        server.script = itertools.repeat(lambda body: next(steps[body["model"]]))
        return lambda: [name for name, _ in itertools.groupby(one.body["model"] for one in server.requests)]

    return cast


def agent(mode=None, **settings):
    return Agent(MAIN, permission_mode=mode, settings=settings)


def logged(session, kind):
    return [event for event in session.past if isinstance(event, kind)]


def switches(session):
    return [(event.cause, event.model) for event in logged(session, ModelSwitched)]


async def compacted(**settings):
    async with agent(smallModel=SMALL, **settings).session() as session:
        await session.run("One.")
        await session.run("Two.")
        await session.command("compact")
        return session


LONG = "A long answer. " * 2_000


async def test_the_small_model_writes_the_summary_without_the_options_for_the_work(server, cast):
    asked = cast(main=[LONG], small=["SMALL-SUMMARY"])
    session = await compacted(request={"stopSequences": ["END"]})
    assert asked() == ["main", "small"]
    assert "SMALL-SUMMARY" in logged(session, Compacted)[0].note
    assert [(one.model, one.purpose) for one in logged(session, Spent)] == [(SMALL, "summary")]
    assert not {"stop", "tools"} & server.requests[-1].body.keys()


@pytest.mark.parametrize(
    ("step", "provider"),
    [
        (DOWN, {}),
        (Fail(401), {}),
        (Fail(400, "prompt is too long"), {}),
        (Say("Half a sum", cut_by_limit=True), {}),
        (Say(" "), {}),
        ("Never sent.", {"headers": {"x-team": "甲"}}),
    ],
    ids=["outage", "bad key", "too long", "cut off", "blank", "bad header"],
)
async def test_the_main_model_writes_the_summary_if_the_small_one_cannot(cast, step, provider):
    cast(main=[LONG, LONG, "MAIN-SUMMARY"], small=[step])
    session = await compacted(providers={"openai-chat": provider})
    assert "MAIN-SUMMARY" in logged(session, Compacted)[0].note
    assert f"{SMALL} failed, so {MAIN} is asked instead." in logged(session, Warned)[-1].text


async def test_a_summary_that_does_not_fit_the_small_model_never_goes_to_it(cast):
    asked = cast(main=[LONG, LONG, "MAIN-SUMMARY"])
    assert "MAIN-SUMMARY" in logged(await compacted(models={SMALL: {"window": 4_100}}), Compacted)[0].note
    assert asked() == ["main"]


@pytest.mark.parametrize(
    "reply", ['"修复登录"\nI hope that helps.', "Title: 修复登录", "**标题：**「修复登录」"], ids=range(3)
)
async def test_the_small_model_names_an_attended_session_once(server, cast, reply):
    cast(main=["Done."], small=[reply])
    session, named = agent(smallModel=SMALL).session(attended=True), asyncio.Event()
    session.watch(lambda event: isinstance(event, Titled) and named.set())
    async with session:
        await session.run("登录坏了")
        await named.wait()
    async with agent(smallModel=SMALL).session("latest", attended=True) as session:
        await session.run("More.")
    await agent(smallModel=SMALL).run("Nobody is here to read a title.")
    assert logged(session, Titled) == [Titled("修复登录")]
    assert [one.body["model"] for one in server.requests].count("small") == 1
    assert "修复登录" in treadle("sessions").stdout


@pytest.mark.parametrize("step", [Fail(401), Say("A title", fault="stall")], ids=["fails", "hangs"])
async def test_a_title_holds_nothing_up(cast, step):
    cast(main=[CIRCLE, "Done."], small=[step])
    async with agent(smallModel=SMALL).session(attended=True) as session:
        assert (await session.run("Go.")).text == "Done."
    assert logged(session, Titled) == []


async def test_the_large_model_plans_and_the_main_one_does_the_work(server, cast):
    asked = cast(large=[Say("Plan:\n1. Fix the bug.", thinking="LARGE-THOUGHT")], main=["Fixed."])
    async with agent("plan", largeModel=LARGE).session(attended=True) as session:
        async for event in session.stream("Go."):
            if isinstance(event, QuestionAsked):
                session.answer(event.id, "yes")
    assert (event.text, asked()) == ("Fixed.", ["large", "main"])
    assert switches(session) == [("planning", LARGE), ("planned", MAIN)]
    assert "Fix the bug" in server.requests[-1].text
    assert "LARGE-THOUGHT" not in server.requests[-1].text


async def test_the_main_model_plans_while_the_large_one_is_down(cast):
    cast(large=[DOWN], main=[CIRCLE, "A plan."])
    async with agent("plan", largeModel=LARGE).session() as session:
        assert (await session.run("Go.")).text == "A plan."
    assert switches(session) == [("planning", LARGE), ("outage", MAIN)]


async def test_the_large_model_takes_over_a_stuck_run_and_only_that_run(server, cast):
    asked = cast(main=[CIRCLE] * 8 + ["Next."], large=[CIRCLE, "Solved."])
    async with agent(largeModel=LARGE).session() as session:
        assert (await session.run("Go.")).text == "Solved."
        assert "taking over" in server.requests[-1].text
        assert (await session.run("More.")).text == "Next."
    assert (asked(), switches(session)) == (["main", "large", "main"], [("stuck", LARGE)])


@pytest.mark.parametrize("large", [CIRCLE, DOWN], ids=["stuck too", "down"])
def test_a_run_that_the_large_model_cannot_save_ends_as_stuck(cast, large):
    cast(main=[CIRCLE], large=[large])
    assert agent(largeModel=LARGE).run_sync("Go.").status == "stuck"


async def test_fallbacks_take_over_in_turn_across_wires_and_nothing_is_run_twice(server, cast, project):
    def step(name):
        return Say(thinking=f"THOUGHT-{name}", calls=[("call_1", "Bash", {"command": f"echo {name} >> log"})])

    asked = cast(main=[step("a"), DOWN, DOWN, DOWN, "Back."], large=[step("b"), DOWN], spare=["Done."])
    async with agent("bypassPermissions", fallbackModel=[LARGE, SPARE]).session() as session:
        assert (await session.run("Go.")).text == "Done."
        assert "THOUGHT" not in server.requests[-1].text
        assert (await session.run("More.")).text == "Back."
    assert asked() == ["main", "large", "spare", "main"]
    assert (project / "log").read_text() == "a\nb\n"
    assert ("signed:THOUGHT-a" in server.requests[-1].text, "THOUGHT-b" in server.requests[-1].text) == (True, False)


def test_a_long_wait_goes_to_the_fallback_at_once_and_the_last_model_gets_every_retry(server, cast):
    cast(main=[Fail(429, headers={"retry-after": 300})], spare=[DOWN])
    with pytest.raises(RunError, match="Gave up after try 11"):
        agent(fallbackModel=SPARE).run_sync("Go.")
    assert [one.body["model"] for one in server.requests] == ["main"] + ["spare"] * 11


@pytest.mark.parametrize("failure", [Fail(400), Fail(401), Fail(429, "insufficient_quota")], ids=lambda one: one.status)
def test_a_fault_that_is_no_outage_is_not_hidden_by_a_fallback(cast, failure):
    asked = cast(main=[failure], spare=["Done."])
    with pytest.raises(RunError, match=str(failure.status)):
        agent(fallbackModel=SPARE).run_sync("Go.")
    assert asked() == ["main"]


@pytest.mark.parametrize(
    ("mode", "settings", "large", "expected"),
    [
        (None, {"fallbackModel": f"{LARGE}, {LARGE}, {MAIN}, {SPARE}"}, DOWN, [LARGE, SPARE]),
        ("plan", {"largeModel": LARGE, "fallbackModel": [LARGE, SPARE]}, DOWN, [LARGE, MAIN, SPARE]),
        (None, {"largeModel": LARGE, "fallbackModel": LARGE}, CIRCLE, [LARGE]),
    ],
    ids=["listed twice", "large and down", "large and stuck"],
)
async def test_a_model_in_two_roles_never_stands_in_for_itself(cast, mode, settings, large, expected):
    cast(main=[DOWN], large=[large], spare=["Done."])
    async with agent(mode, **settings).session() as session:
        await session.run("Go.")
    assert [model for _, model in switches(session)] == expected


def test_the_user_is_told_of_each_switch(cast, caplog):
    cast(main=[DOWN], spare=[CIRCLE], large=["Solved."])
    reports = [f"{MAIN} is failing, so {SPARE} takes over", "Overloaded", f"{SPARE} is stuck, so {LARGE} takes over"]
    flags = ("-p", "Go.", "--model", MAIN, "--fallback-model", SPARE, "--settings", json.dumps({"largeModel": LARGE}))
    done = treadle(*flags)
    assert (done.returncode, done.stdout) == (0, "Solved.\n")
    assert all(report in done.stderr for report in reports)

    lines = list(map(json.loads, treadle(*flags, "--output-format", "stream-json").stdout.splitlines()))
    told = [(one["previous"], one["model"], one["cause"]) for one in lines if one.get("subtype") == "model_switched"]
    assert told == [(MAIN, SPARE, "outage"), (SPARE, LARGE, "stuck")]
    assert list(lines[-1]["modelUsage"]) == [SPARE, LARGE]

    agent(fallbackModel=SPARE, largeModel=LARGE).run_sync("Go.")
    assert all(report in caplog.text for report in reports)


@pytest.mark.parametrize("role", ["smallModel", "largeModel", "fallbackModel"])
def test_a_model_with_no_key_is_a_warning_and_a_wrong_name_is_an_error(server, role, caplog):
    providers = {"mine": {"baseUrl": server.url, "keyVariable": "MINE_KEY"}}
    assert agent("plan", providers=providers, **{role: "mine/x"}).run_sync("Go.").text == "done"
    assert f"The setting {role} is not used. mine/x needs a key: set MINE_KEY." in caplog.text
    with pytest.raises(TreadleError, match=f"The setting {role} is wrong.*Did you mean haiku"):
        agent(**{role: "hiaku"}).run_sync("Go.")
    assert len(server.requests) == 1


@pytest.mark.parametrize(("key", "learner"), [("a-key", "small"), ("", "main")])
def test_memories_are_drawn_by_the_small_model_if_it_has_a_key(server, cast, write, monkeypatch, key, learner):
    monkeypatch.setenv("MINE_KEY", key)
    providers = {"mine": {"baseUrl": server.url, "keyVariable": "MINE_KEY"}}
    write("~/.treadle/settings.json", json.dumps({"smallModel": "mine/small", "providers": providers}))
    cast(main=["Done.", "[]"], small=["[]"])
    session_id = agent().run_sync("Always use tabs.").session_id
    done = treadle("memory", "learn", session_id)
    assert (done.returncode, [one.body["model"] for one in server.requests]) == (0, ["main", learner])
