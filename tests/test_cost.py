"""The record of spending, budgets, reports, and the watch on the cache."""

import json
import subprocess
import sys
import time
from datetime import date, timedelta
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from rich.cells import cell_len
from support.processes import treadle
from support.server import use

from treadle import Agent, Extension, cli
from treadle.app.features.spending import record_spending
from treadle.core.events import ModelSwitched, Replied, RunStarted, Spent, Stripped, Warned
from treadle.core.messages import Reply, Usage
from treadle.core.spending import Breakdown, Charge, dollars
from treadle.features.cache_watch import CacheWatch
from treadle.frontends.charts import charts
from treadle.frontends.headless.formats import Output
from treadle.store.ledger import Ledger
from treadle.testing import ScriptedModel, call

pytestmark = pytest.mark.anyio
SONNET = "claude-sonnet-5-5"  # $2.50 a million to write to the cache, and $0.10 to read from it


class Metered(ScriptedModel):
    """Replies once with each usage, and calls a tool until the last. With `chatty`, each reply ends a run."""

    def __init__(self, *usages, name=SONNET, chatty=False):
        calls = [call("Glob", pattern=f"{number}*") for number in range(len(usages) - 1)]
        super().__init__(["Done."] * len(usages) if chatty else [*calls, "Done."])
        self.name, self.usages = name, iter(usages)

    async def reply(self, request, publish):
        reply = await super().reply(request, publish)
        return replace(reply, usage=Usage(500, 50, cost_usd=0.25) if request.is_aside else next(self.usages))


def costing(*amounts, **options):
    return Metered(*(Usage(100, 10, 300, 0, amount) for amount in amounts), **options)


async def run(model, prompt="Go.", *, resume=None, fork=False, daily=None, **options):
    """The result, and the warnings."""
    agent = Agent(model, settings={"maxDailyBudgetUsd": daily} if daily else None, **options)
    async with agent.session(resume=resume, fork=fork) as session:
        return await turn(session, prompt)


async def turn(session, prompt="Go."):
    events = [event async for event in session.stream(prompt)]
    assert events[-1].status != "error", events[-1].reason
    return events[-1], [event.text for event in events if isinstance(event, Warned)]


@pytest.fixture
def command(monkeypatch, capsys):
    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["treadle", *arguments])
        try:
            code = cli.main()
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return command


@pytest.fixture
def usage(command):
    def usage(*arguments):
        report = json.loads(command("usage", "--json", *arguments)[1])
        costs = {field: {one["name"]: one["cost_usd"] for one in rows} for field, rows in report["by"].items()}
        return costs | {"total": report["total"]}

    return usage


def backdate(days):
    folder = Ledger().folder
    (folder / f"{date.today()}.ndjson").rename(folder / f"{date.today() - timedelta(days)}.ndjson")


async def test_a_fork_is_not_counted_twice_and_a_deleted_session_still_counts(command, usage, project):
    first = (await run(costing(1, 2), "The first prompt"))[0].session_id
    fork = (await run(costing(4, name="kimi/k"), "另一个", resume=first, fork=True))[0].session_id
    assert usage("--session", fork[:8])["turn"] == {"1. The first prompt": 3, "2. 另一个": 4}
    assert command("sessions", "delete", first)[0] == 0
    record_spending(project, Usage(5, 5, cost_usd=0.5), model="kimi/k", purpose="memory", session_id=fork)
    spent = usage()
    assert (spent["day"], spent["project"]) == ({str(date.today()): 7.5}, {str(project): 7.5})
    assert (spent["model"], spent["agent"]) == ({"kimi/k": 4.5, SONNET: 3}, {"": 7.5})
    assert usage("--by", "session")["session"] == {fork: 4.5, first: 3}
    assert usage("--by", "purpose")["purpose"] == {"": 7, "memory": 0.5}
    assert usage("--session", first[:8])["model"] == {SONNET: 3}


async def test_a_rewound_turn_was_paid_for(usage):
    async with Agent(costing(1, 2, chatty=True)).session() as session:
        await turn(session, "One")
        await session.rewind()
        await turn(session, "Two")
    assert usage("--session", "latest")["turn"] == {"1. One": 1, "2. Two": 2}


def test_processes_share_the_ledger_and_a_torn_line_hides_nothing(command):
    ledger = Ledger()
    ledger.add(Charge(Usage(cost_usd=1)))
    with open(next(ledger.folder.iterdir()), "ab") as file:
        file.write(b'{"v":1,"time":"20\0\0')
    code = "from treadle.store.ledger import *; from treadle.core.messages import Usage\n"
    code += "for _ in range(500): Ledger().add(Charge(Usage(cost_usd=1)))"
    writers = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(3)]
    while any(writer.poll() is None for writer in writers):
        ledger.today()
        time.sleep(0.002)
    assert (ledger.today().known_cost_usd, ledger.unreadable) == (1501, 1)
    assert "1 line in" in command("usage")[2]


async def test_the_budget_of_a_run_warns_once_and_then_stops():
    result, warnings = await run(costing(0.5, 0.35, 0.1, 0.1, 0.1), max_budget_usd=1)
    assert (result.status, result.turns) == ("max_budget_usd", 4)
    assert warnings == ["This run has spent $0.85 of its budget of $1 (--max-budget-usd)."]
    model = costing(0.5)
    result, warnings = await run(model, resume=result.session_id, max_budget_usd=1)
    assert (result.status, warnings, len(model.requests[0].messages)) == ("done", [], 9)


async def test_the_daily_budget_counts_other_sessions_as_they_spend_and_ends_at_midnight(project):
    class Neighbour(Extension):
        async def after_tool(self, call, output, context):
            record_spending(project, Usage(cost_usd=0.5), model="other", purpose="memory")
            return output

    await run(costing(7))
    result, warnings = await run(costing(*[0.5] * 9), daily=10, extensions=[Neighbour()])
    assert (result.status, result.turns) == ("max_budget_usd", 3)
    assert warnings == ["All sessions have spent $8.00 of today's budget of $10 (maxDailyBudgetUsd)."]
    model = costing(1)
    async with Agent(model, settings={"maxDailyBudgetUsd": 10}).session(resume=result.session_id) as session:
        assert "$10.00 spent today" in (await turn(session))[0].reason
        assert not model.requests
        backdate(1)
        assert (await turn(session))[0].status == "done"


async def test_an_unknown_price_neither_disables_nor_blocks_the_daily_budget(command, usage):
    result, _ = await run(costing(None, None, name="mine/new"), daily=10)
    assert (result.status, result.turns) == ("max_budget_usd", 1)
    assert 'models."mine/new".price' in result.reason
    assert command("usage")[1].startswith("The last 30 days: cost unknown\n")
    result, [warning] = await run(costing(3, 3, 5, 1), daily=10)
    assert (result.status, result.turns) == ("max_budget_usd", 3)
    assert "does not count what was spent on mine/new" in warning
    assert "at least $11.00\n" in command("usage")[1]
    assert usage()["model"] == {SONNET: 11, "mine/new": None}


async def test_a_run_budget_names_the_model_that_has_no_price():
    result, _ = await run(costing(0.1, None, 0.1, name="mine/new"), max_budget_usd=1)
    assert (result.status, result.turns, result.usage.cost_usd) == ("max_budget_usd", 2, None)
    assert result.reason.startswith("The price of mine/new is unknown, so --max-budget-usd cannot be kept. Give")
    answered, warnings = await run(costing(None, name="mine/new"), max_budget_usd=1)
    assert (answered.status, warnings) == ("done", [result.reason])


async def test_a_summary_is_charged_to_its_model_and_session_and_not_made_once_the_day_is_spent(usage):
    async with Agent(costing(1, 1, 1, chatty=True)).session() as session:
        for _ in range(3):
            await turn(session, "Word. " * 3_000)
    model = costing(1)
    settings = {"maxDailyBudgetUsd": 3, "contextWindow": 8_000, "compaction": {"threshold": 0.3}}
    async with Agent(model, settings=settings).session(resume=session.id) as session:
        assert (await turn(session, "Word. " * 3_000))[0].status == "max_budget_usd"
    assert usage()["total"]["cost_usd"] == 3
    async with Agent(model).session(resume=session.id) as session:
        await session.command("compact")
    spent = usage("--by", "session", "--by", "model", "--by", "purpose")
    assert (spent["session"], spent["model"]) == ({session.id: 3.25}, {SONNET: 3.25})
    assert spent["purpose"] == {"": 3, "summary": 0.25}


def test_agents_are_charted_once_there_is_more_than_the_main_one(command, usage):
    Ledger().add(Charge(Usage(cost_usd=1), SONNET))
    assert "By agent" not in command("usage")[1]
    Ledger().add(Charge(Usage(cost_usd=2), SONNET, agent="explorer"))
    assert usage()["agent"] == {"explorer": 2, "": 1}
    assert "main agent" in command("usage")[1].partition("By agent")[2]


async def test_a_ledger_that_cannot_be_written_stops_only_a_run_with_a_daily_budget():
    Ledger().folder.parent.mkdir()
    Ledger().folder.symlink_to("nowhere/at/all")
    result, [warning] = await run(costing(1, 1, 1))
    assert (result.status, warning[:22]) == ("done", "Cannot record spending")
    assert (await run(costing(1, 1), daily=10))[0].status == "max_budget_usd"


def test_days_are_chosen_and_idle_ones_are_shown(command, usage, project):
    assert command("usage") == (0, "The last 30 days: nothing was spent.\n", "")
    for days, amount in ((40, 100), (2, 1), (0, 4)):
        record_spending(project, Usage(10, cost_usd=amount), model="m", purpose="memory")
        backdate(days)
    assert list(usage()["day"].values()) == [1, 0, 4]
    assert [usage("--days", days)["total"]["cost_usd"] for days in ("2", "3", "9" * 30)] == [4, 5, 105]
    text = command("usage", "--by", "day")[1]
    assert text.isascii()
    assert [line.count("#") for line in text.splitlines()[-3:]] == [10, 0, 40]


@pytest.mark.parametrize(
    ("arguments", "code", "complaint"),
    [
        ("--days 0", 2, "above zero"),
        ("--by turn", 2, "needs --session"),
        ("--session x --by day", 2, "does not go with"),
        ("--session nothing", 1, "There is no session nothing"),
    ],
)
def test_bad_arguments(command, arguments, code, complaint):
    outcome = command("usage", *arguments.split())
    assert outcome[0] == code
    assert complaint in outcome[2]


@pytest.mark.parametrize("width", [40, 61, 120])
def test_charts_line_up_and_names_stay_text(width):
    names = ["/srv/网络运维/告警分析平台" * 3, "/a", "/x\x1b[2J\ny"]
    spent = Breakdown(["project"], (Charge(Usage(9, cost_usd=n), project=name) for n, name in enumerate(names, 1)))
    rows = list(charts("All", spent, width, blocks=True))[4:]
    assert len(rows) == 3
    assert len({cell_len(row.partition("$")[0]) for row in rows}) == 1
    assert all(cell_len(row) <= width and row.isprintable() for row in rows)


def test_what_costs_something_never_looks_free():
    amounts = (0, 1e-9, 0.0004, 0.00157, 0.05, 1234.5)
    assert list(map(dollars, amounts)) == ["$0.00", "$0.000001", "$0.0004", "$0.0016", "$0.050", "$1,234.50"]


def test_the_command_reports_each_model_and_keeps_a_daily_budget(server, usage):
    server.play(use("Glob", pattern="*"), "Done.")
    result = json.loads(treadle("-p", "Go.", "--model", SONNET, "--output-format", "json").stdout)
    tokens = {"inputTokens": 200, "outputTokens": 40, "cacheReadInputTokens": 2000, "cacheCreationInputTokens": 20}
    assert result["modelUsage"] == {SONNET: tokens | {"costUSD": pytest.approx(0.00105)}}
    assert usage()["total"]["cost_usd"] == pytest.approx(result["total_cost_usd"])
    stopped = treadle("-p", "More.", "--continue", "--settings", '{"maxDailyBudgetUsd": 0.001}')
    assert (stopped.returncode, len(server.requests)) == (1, 2)
    assert "Reached the daily budget" in stopped.stderr


def test_a_switch_of_model_is_in_the_stream(capsys):
    output = Output("stream-json", "id")
    output.show(Spent(Usage(cost_usd=1)))
    output.show(ModelSwitched("b", "a", "outage"))
    line = json.loads(capsys.readouterr().out)
    assert line.items() >= {"subtype": "model_switched", "model": "b", "previous": "a", "cause": "outage"}.items()


def test_cost_in_the_terminal(terminal, server):
    app = terminal("--model", SONNET).idle().enter("第一个问题").sees("done").idle()
    app.enter("/model openai-chat/unheard-of").shows("unheard-of").idle().enter("second").shows("cost unknown").idle()
    app.enter("/usage").sees(
        "at least $0.0005", "1. 第一个问题", "By model", "90%", "No price is known for openai-chat/"
    )


def hit(tokens=50_000):
    return Usage(0, 0, tokens - 1_000, 1_000, 0.01)


def miss(tokens=50_000):
    return Usage(0, 0, 0, tokens, tokens * 2.5e-6)


async def test_a_collapse_with_no_cause_is_reported_once_with_its_cost():
    _, warnings = await run(Metered(miss(), hit(), miss(), hit(), miss(), miss(), miss(), miss()))
    assert warnings == [
        "The cache hit rate fell from 98% to 0%. Treadle only added to its last request, so the provider or a gateway "
        "dropped the cache. Reading 50,000 tokens afresh cost about $0.12 extra."
    ]


@pytest.mark.parametrize(
    "usages",
    [
        [miss(), hit(), hit()],
        [hit(5_000), miss(5_000)],
        [hit(10_000), Usage(0, 0, 10_000, 60_000, 0.1), hit(71_000)],  # a long result came in
        [hit(), Usage(), hit()],  # no usage was reported
        [miss(9_000)] * 6,
    ],
)
async def test_misses_that_are_no_news(usages):
    assert (await run(Metered(*usages)))[1] == []


@pytest.mark.parametrize(("name", "warnings"), [(SONNET, 1), ("openai-chat/gpt-4", 0), ("mine/new", 0)])
async def test_a_cache_that_never_hits_is_reported_if_it_would_save_money(name, warnings):
    result, told = await run(Metered(*[miss()] * 8, name=name))
    assert ["read nothing from the cache" in text for text in told] == [True] * warnings
    assert (await run(Metered(miss(), miss(), name=name), resume=result.session_id))[1] == []


@pytest.mark.parametrize("cause", ["compaction", "rewind", "model changed", "refused a part", "12 min earlier"])
@pytest.mark.parametrize("resumed", [False, True])
async def test_a_collapse_names_its_cause(cause, resumed, monkeypatch):
    class Refusal(Extension):
        async def before_finish(self, context):
            if cause == "refused a part" and len(model.requests) == 2:
                context.record(Stripped("reasoning", SONNET))

    model, clock = Metered(hit(), hit(), miss(), chatty=True), time.time
    agent = Agent(model, extensions=[Refusal()])
    session = agent.session()
    assert [(await turn(session, "Word. " * 3_000))[1] for _ in range(2)] == [[], []]
    if cause == "compaction":
        await session.command("compact")
    elif cause == "rewind":
        await session.rewind()
    elif cause == "model changed":
        model.name = "claude-opus-5-5"
    elif cause == "12 min earlier":
        monkeypatch.setattr(time, "time", lambda: clock() + 720)
    if resumed:
        await session.close()
        session = agent.session(resume=session.id)
    async with session:
        _, [warning] = await turn(session)
    assert cause in warning


@pytest.mark.parametrize(
    ("before", "after", "minutes", "cause"),
    [
        ({"effort": "low", "topK": 5}, {"effort": "high", "topK": 5}, 0, "of the request changed: effort."),
        ({"cache": "1h"}, {"cache": "1h"}, 30, "a gateway dropped the cache"),
        ({"cache": "1h"}, {"cache": "1h"}, 90, "may last only 60 min"),
        ({}, {"cache": "off"}, 0, None),
    ],
)
async def test_the_options_of_a_request_count_among_the_causes(before, after, minutes, cause, monkeypatch):
    watch, warnings = CacheWatch(list_price=lambda *_: None, last_reply_time=lambda: None), []
    context, now = SimpleNamespace(past=[], warn=warnings.append), time.time()
    await watch.before_request(context)
    for options, usage, moment in ((before, hit(), now), (after, miss(), now + 60 * minutes)):
        monkeypatch.setattr(time, "time", lambda moment=moment: moment)
        watch.on_event(RunStarted(SONNET, "/", "default", (), options))
        watch.on_event(Replied(Reply(SONNET, (), usage=usage), 0))
    await watch.before_finish(context)
    assert [cause in warning for warning in warnings] == [True] * bool(cause)
