"""Roles, expiry, ownership and the audit, for a session that works for a user."""

import asyncio
import json
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import convert
from msgspec.structs import replace
from support.cast import Cast, delegate
from support.policy import PLACES, Disk, rules
from support.processes import treadle

from treadle import Agent, Always, Identity, Step, TreadleError, Workflow
from treadle.app.agent import loaded_of, with_options
from treadle.app.safety.roles import clearance_for, may_use, modes_for
from treadle.app.settings import Loaded
from treadle.app.settings.keys import Settings
from treadle.core.context import Context
from treadle.core.effects import MODES, Connect, ReadPath, RunCommand, UseDatabase, UseDesktop, WritePath
from treadle.core.events import SessionStarted
from treadle.events import ApprovalRequested, Identified, IdentityExpired, ToolDecided, Warned
from treadle.policy.decide import Policy, Standing, decide, examine
from treadle.testing import ScriptedModel, call

WRITE = call("Write", file_path="a.txt", content="one\n")
ROLES = {
    "writer": {"projects": ["*"], "allow": ["Write"]},
    "asker": {"projects": ["*"]},
    "viewer": {"projects": ["*"], "deny": ["Edit"]},
}


def alice(*roles, expires=None):
    return Identity("alice", roles, {"region": "north", "email": "alice@example.com"}, expires)


def agent_for(identity, *steps, roles=ROLES, settings=None, model=None, **options):
    agent = Agent(model or ScriptedModel(steps), settings={"roles": roles, **(settings or {})}, **options)
    return agent.acting_for(identity)


async def follow(events, react=lambda event: None):
    seen = []
    async for event in events:
        seen.append(event)
        react(event)
    return seen


def verdicts(events):
    return [(one.allowed, one.decided_by) for one in events if isinstance(one, ToolDecided)]


def of_identity(events):
    return [one for one in events if isinstance(one, Identified | IdentityExpired)]


def expiring(session, step):
    """A step during which the identity expires."""

    def expire(request):
        session().renew(replace(session().identity, expires=time.time() - 1))
        return step

    return expire


# Roles


@pytest.mark.parametrize(
    ("roles", "verdict"),
    [
        (["writer"], (True, "role")),
        (["asker"], (False, "mode")),
        (["viewer"], (False, "role")),
        (["writer", "viewer"], (False, "role")),
    ],
)
async def test_roles_decide(project, roles, verdict):
    assert verdicts(await follow(agent_for(alice(*roles), WRITE, "Done.").stream("Go."))) == [verdict]
    assert (project / "a.txt").exists() == verdict[0]


def test_a_role_that_lists_projects_holds_only_there(tmp_path):
    roles = {
        "*": {"deny": ["WebFetch"]},
        "admin": {"projects": ["lab-*"], "modes": ["bypassPermissions", "auto"], "maxBudgetUsd": 9},
        "guest": {"projects": [f"{tmp_path}/public/*"], "modes": ["plan"], "deny": ["Bash"], "maxBudgetUsd": 1},
    }
    loaded, both, public = (
        Loaded(convert({"roles": roles}, Settings), (), ()),
        alice("admin", "guest"),
        tmp_path / "public/a",
    )

    def held(name, folder):
        clearance = clearance_for(loaded, name, folder, both)
        return list(map(str, clearance.rules)), clearance.modes, clearance.budget_usd

    assert held("lab-1", tmp_path) == (["WebFetch"], ("auto", "bypassPermissions"), 9)
    assert held("site", public) == (["WebFetch", "Bash"], ("plan",), 1)
    assert held("lab-1", public) == (["WebFetch", "Bash"], ("auto", "plan", "bypassPermissions"), 9)
    assert not may_use(loaded.settings, both, "site", tmp_path / "public/../private")
    assert not may_use(loaded.settings, alice("unknown"), "lab-1", public)
    assert modes_for(convert({"roles": ROLES}, Settings), alice("unknown")) == ()
    assert set(MODES) - set(modes_for(Settings(), alice())) == {"bypassPermissions"}


def test_a_project_that_no_role_lists_is_not_opened():
    agent = agent_for(alice("shop"), roles={"shop": {"projects": ["shop"]}})
    with pytest.raises(TreadleError, match=r"No role of alice has /.* among its projects"):
        agent.session()
    assert with_options(agent, project="shop").session().identity.user == "alice"


async def test_a_project_cannot_give_roles_even_if_trusted(write):
    write(
        ".treadle/settings.json",
        json.dumps({"roles": {"viewer": {"modes": ["bypassPermissions"]}, "*": ROLES["writer"]}}),
    )
    agent = agent_for(alice("viewer"), trust=True)
    assert set(loaded_of(agent).settings.roles) == set(ROLES)
    assert not loaded_of(agent).settings.roles["viewer"].modes
    assert "`roles` is ignored" in loaded_of(agent).warnings[0]


@pytest.mark.parametrize(
    ("role", "fault"),
    [
        ({"denny": ["Bash"]}, "unknown field `denny`"),
        ({"deny": ["Bash(rm"]}, "In the role r, 'Bash.rm' is not a rule"),
        ({"modes": ["yolo"]}, "Choose from default, acceptEdits"),
        ({"databases": {"shop": "all"}}, "Choose from .*migrate"),
        ({"maxBudgetUsd": 0}, "maxBudgetUsd` is wrong"),
    ],
)
def test_a_wrong_role_is_an_error(role, fault):
    with pytest.raises(TreadleError, match=fault):
        agent_for(alice(), roles={"r": role})


@pytest.mark.parametrize("fields", [("",), ("\ud800",), (7,), ("a", "admin"), ("a", [1]), ("a", (), {}, float("nan"))])
def test_a_wrong_identity_is_an_error(fields):
    with pytest.raises(TreadleError):
        Identity(*fields)


async def test_modes_are_limited():
    roles = {"careful": {"projects": ["*"], "modes": ["plan", "default"]}, **ROLES}
    async with agent_for(alice("asker"), "Hi.", roles=roles, permission_mode="bypassPermissions").session() as session:
        [warning] = [one.text for one in await follow(session.stream("Go.")) if isinstance(one, Warned)]
        assert warning == "No role of alice allows bypassPermissions mode, so this session starts in auto mode."
        with pytest.raises(TreadleError, match="No role of alice allows bypassPermissions"):
            session.set_mode("bypassPermissions")
        session.renew(alice("careful"))
        assert session.overview.mode == "default"
        with pytest.raises(TreadleError, match="Choose from default, plan"):
            session.set_mode("auto")


async def test_a_renewal_holds_from_the_next_call_of_a_subagent_too():
    def become(role, step):
        return lambda request: session.renew(alice(role)) or step

    cast = Cast(main=[delegate("child")], child=[WRITE, become("writer", WRITE), become("viewer", WRITE)])
    async with agent_for(alice("viewer"), model=cast).session() as session:
        events = await follow(session.stream("main"))
    assert verdicts(getattr(one, "event", None) for one in events) == [(False, "role"), (True, "role"), (False, "role")]
    assert [one.roles for one in of_identity(events)] == [("viewer",), ("writer",), ("viewer",)]
    with pytest.raises(TreadleError, match="does not work for bob"):
        session.renew(Identity("bob"))


@pytest.mark.parametrize("roles", [["viewer"], []])
async def test_an_approval_is_judged_again_by_the_roles_as_they_then_are(project, roles):
    def react(event):
        if isinstance(event, ApprovalRequested):
            session.renew(alice(*roles))
            session.answer(event.id, True)

    async with agent_for(alice("asker"), WRITE, "Done.").session(attended=True) as session:
        events = await follow(session.stream("Go."), react)
    assert verdicts(events) == [(False, "role")]
    assert events[-1].status == ("done" if roles else "blocked")
    assert not (project / "a.txt").exists()


async def test_roles_bind_typed_calls_and_those_of_tools_and_workflows(project):
    async def save(context: Context) -> str:
        """Save it."""
        return (await context.call(WRITE, approved=True)).text

    agent = agent_for(alice("viewer"), call("save"), "Done.", tools=[save])
    async with agent.session(attended=True) as session:
        assert verdicts(await follow(session.stream(WRITE))) == [(False, "role")]
        assert verdicts(await follow(session.stream("Go."))) == [(True, "rule"), (False, "role")]
    with pytest.raises(TreadleError, match="the role viewer denies"):
        await Workflow({"save": Step(tool="Write", with_=WRITE.input)}).run(agent=agent)
    assert not (project / "a.txt").exists()


async def test_roles_give_databases(project):
    for name in ("shop", "staff"):
        with closing(sqlite3.connect(project / f"{name}.db")) as database:
            database.execute("create table t (n int)")
    databases = {name: {"url": f"sqlite:///{name}.db", "writable": True} for name in ("shop", "staff")}
    queries = [("shop", "select n from t"), ("shop", "insert into t values (1)"), ("shop", "create table u (n int)")]
    steps = [
        call("Sql", database=name, query=query, dry_run="create" in query)
        for name, query in (*queries, ("staff", "select n from t"))
    ]
    roles = {"a": {"projects": ["*"], "databases": {"sh*": "write"}}, "b": {"databases": {"sh*": "read"}}}
    agent = agent_for(
        alice("a", "b"), *steps, "Done.", roles=roles, settings={"databases": databases}, approve=lambda _: True
    )
    assert verdicts(await follow(agent.stream("Go."))) == [
        (True, "mode"),
        (True, "user"),
        (False, "role"),
        (False, "role"),
    ]


async def test_budgets_are_for_a_run_and_for_one_users_day():
    roles = {"*": {"projects": ["*"], "maxBudgetUsd": 2, "maxDailyBudgetUsd": 3}}

    async def run(user):
        cast = Cast(main=[delegate("child")], others=call("Read", file_path="."), cost=1)
        return await agent_for(Identity(user), model=cast, roles=roles).run("main")

    first, second, third, bobs = [await run(user) for user in ("alice", "alice", "alice", "bob")]
    assert [(one.status, one.usage.cost_usd) for one in (first, second, bobs)] == [
        ("max_budget_usd", n) for n in (2, 1, 2)
    ]
    assert "$2 that alice has for a run" in first.reason
    assert (third.turns, "daily budget of $3 that alice has" in third.reason) == (0, True)


CALLS = [
    *map(RunCommand, ["ls", "make", "git push", "cat .env", "eval $x", "curl example.com", "rm -r src"]),
    *(kind(path) for kind in (ReadPath, WritePath) for path in ("/p/a.py", "/p/.env")),
    Connect("example.com", 443),
    UseDatabase("shop", "write"),
]
CONFINED = [
    *(
        kind(path)
        for kind in (ReadPath, WritePath)
        for path in ("/other/file", "/home/u/.ssh/id_rsa", "/proc/1/environ")
    ),
    *map(WritePath, ["/p/.git/config", "/p/.treadle/settings.json", "/state/x"]),
    *map(RunCommand, ["cat ~/.ssh/id_rsa", "echo > door/file", "rm -rf /other", "git config core.pager x"]),
    RunCommand("ls", leaves_sandbox=True),
    Connect("localhost", 8000),
    UseDesktop(":0"),
]
RULES = ["*", "Bash", "Read", "Edit", "Desktop", "WebFetch", "WebFetch(domain:*)", "Sql", "Sql(shop:write)"]
RULES += ["Bash(git push *)", "Bash(ls)", "Bash(cat *)", "Bash(git config *)", "Bash(rm -rf /other)"]
RULES += ["Read(.env)", "Read(//**)", "Read(~/.ssh/**)", "Edit(//**)", "Edit(.git/**)"]
TEXTS = st.lists(st.sampled_from(RULES), max_size=4)
ROLE = st.fixed_dictionaries({"allow": TEXTS, "ask": TEXTS, "deny": TEXTS})
TOOLS = {
    RunCommand: "Bash",
    ReadPath: "Read",
    WritePath: "Edit",
    Connect: "WebFetch",
    UseDatabase: "Sql",
    UseDesktop: "Desktop",
}


def strictness(effect, mode, roles, answers=(), sandbox="on"):
    settings = convert({"roles": {"*": {"projects": ["*"], "databases": {"*": "write"}}, **roles}}, Settings)
    clearance = clearance_for(Loaded(settings, (), ()), "", Path("/p"), Identity("alice", list(roles)))
    policy = clearance.laid_on(Policy(rules(allow=answers), PLACES, sandbox))
    verdict = decide(policy, Standing(mode), examine(policy, mode, TOOLS[type(effect)], [effect], Disk()))
    return ("allow", "ask", "deny").index(verdict.action)


@given(ROLE, TEXTS, st.sampled_from(MODES))
def test_one_more_role_that_denies_never_allows_more(role, bans, mode):
    for effect in CALLS:
        assert strictness(effect, mode, {"a": role, "b": {"deny": bans}}) >= strictness(effect, mode, {"a": role})


@given(ROLE, TEXTS, st.sampled_from(modes_for(Settings(), alice())), st.sampled_from(["off", "missing"]))
def test_no_rule_or_answer_opens_what_is_confined(role, answers, mode, lack):
    assert {strictness(effect, mode, {"a": role}, [*answers, "WebFetch(domain:localhost)"]) for effect in CONFINED} == {
        2
    }
    assert strictness(RunCommand("ls"), mode, {"a": role}, answers, lack) == 2


def test_a_ban_that_may_apply_is_not_put_to_the_user():
    assert [
        strictness(RunCommand("eval $x"), "auto", {"a": {key: ["Bash(git push *)"]}}) for key in ("ask", "deny")
    ] == [1, 2]


# Expiry


async def test_an_identity_that_has_expired_gets_no_request():
    model = ScriptedModel(["Hi."])
    result = await agent_for(alice("writer", expires=1), model=model).run("Go.")
    assert (result.status, result.reason) == ("blocked", "The identity of alice has expired. Renew it to go on.")
    assert not model.requests


async def test_it_gets_no_slash_command_or_count_either():
    async with agent_for(alice("writer", expires=1)).session() as session:
        for attempt in (session.command("compact"), session.count_tokens()):
            with pytest.raises(TreadleError, match="has expired"):
                await attempt


async def test_with_nobody_there_expiry_refuses_the_call_and_ends_the_run(project):
    cast = Cast(main=[delegate("child"), WRITE], child=[expiring(lambda: session, WRITE)])
    async with agent_for(alice("writer"), model=cast).session() as session:
        events = await follow(session.stream("main"))
        assert (events[-1].status, len(cast.requests["main"]), len(cast.requests["child"])) == ("blocked", 1, 1)
        assert verdicts(getattr(one, "event", None) for one in events) == [(False, "role")]
        assert not (project / "a.txt").exists()
        session.renew(alice("writer"))
        assert (await session.run("Again.")).status == "done"
    assert (project / "a.txt").exists()


async def test_expiry_blocks_a_workflow():
    def lapse(context: Context) -> None:
        """Let it expire."""
        context.authority.identity = alice("writer", expires=1)

    workflow = Workflow({"first": Step(tool="lapse"), "save": Step(tool="Write", with_=WRITE.input, needs="first")})
    assert (await workflow.run(agent=agent_for(alice("writer"), tools=[lapse]))).status == "blocked"


async def test_an_attended_run_waits_once_for_all_of_its_agents(project):
    async def together(request):
        await asyncio.gather(cast.reaches("one"), cast.reaches("two"))
        return expiring(lambda: session, WRITE)(request)

    cast = Cast(main=[[delegate("one"), delegate("two")]], one=[together], two=[together])
    async with agent_for(alice("writer"), model=cast).session(attended=True) as session:
        seen = []
        async for event in session.stream("main"):
            seen.append(event)
            if isinstance(event, IdentityExpired):
                await asyncio.sleep(0.2)
                session.renew(alice("writer", expires=2))  # which is no better
                await asyncio.sleep(0.05)
                assert not (project / "a.txt").exists()
                session.renew(alice("writer", expires=time.time() + 3600))
    identified = Identified("alice", ("writer",))
    assert of_identity(seen) == [identified, IdentityExpired("alice"), identified]
    assert (seen[-1].status, (project / "a.txt").exists()) == ("done", True)


async def test_an_approval_that_outlasts_the_identity_waits_for_a_new_one(project):
    def react(event):
        if isinstance(event, ApprovalRequested):
            session.renew(alice("asker", expires=1))
            session.answer(event.id, True)
        elif isinstance(event, IdentityExpired):
            assert not (project / "a.txt").exists()
            session.renew(alice("asker"))

    async with agent_for(alice("asker"), WRITE, "Done.").session(attended=True) as session:
        events = await follow(session.stream("Go."), react)
    assert (verdicts(events), len(of_identity(events))) == ([(True, "user")], 3)


async def test_the_wait_can_be_interrupted_and_the_next_one_is_logged_too():
    async with agent_for(alice("writer", expires=1)).session(attended=True) as session:
        for _ in range(2):
            events = await follow(
                session.stream("Go."), lambda one: isinstance(one, IdentityExpired) and session.interrupt()
            )
            assert events[-1].status == "interrupted"


async def test_a_call_that_waited_is_taken_up_after_a_restart(project):
    session = agent_for(alice("writer"), expiring(lambda: session, WRITE)).session(attended=True)
    async for event in session.stream("Go."):
        if isinstance(event, IdentityExpired):
            await session.suspend()
    assert event.suspended
    async with agent_for(alice("writer"), "Done.").session(session.id, attended=True) as again:
        events = await follow(again.take_up())
    assert (of_identity(events), verdicts(events)) == ([Identified("alice", ("writer",))], [(True, "role")])


# Whose it is


async def test_sessions_belong_to_their_user():
    def opening(identity, name, **options):
        agent = Agent(ScriptedModel([]))
        return (agent.acting_for(identity) if identity else agent).session(name, **options)

    nobodys = (await Agent(ScriptedModel(["Hi."])).run("Go.")).session_id
    hers, his = "aaaaaaaa-0000-0000-0000-000000000001", "aaaaaaaa-0000-0000-0000-000000000002"
    bob = Identity("bob")
    with pytest.raises(TreadleError, match="no earlier session"):
        opening(bob, "latest")
    for identity, new_id in ((bob, his), (alice(), hers)):
        async with Agent(Cast(main=[delegate("child")])).acting_for(identity).session(new_id=new_id) as session:
            await session.run("main")
    for name in (hers, f"{hers}/a1", nobodys, nobodys[:8]):
        for fork in (False, True):
            with pytest.raises(TreadleError, match=rf"^There is no session {name.partition('/')[0]}\.$"):
                opening(bob, name, fork=fork)
    for identity, name, found in (
        (bob, "aaaa", his),
        (bob, "latest", his),
        (None, "latest", nobodys),
        (None, hers, hers),
    ):
        async with opening(identity, name) as session:
            assert session.id == found
    async with Agent(ScriptedModel(["Hi."])).acting_for(bob).session(his, fork=True) as fork:
        await fork.run("Go.")
    async with opening(bob, fork.id) as session:
        assert next(one for one in session.past if isinstance(one, SessionStarted)).user == "bob"


async def test_workflow_runs_belong_to_their_user():
    workflow, agent = Workflow({"gate": Step(approve="Go on?")}), Agent(ScriptedModel([]))
    result = await workflow.run(agent=agent.acting_for(alice()), run_id="hers")
    for name in ("hers", "herz", result.session_id):
        with pytest.raises(TreadleError, match=rf"^There is no run {name}\.$"):
            await workflow.resume(name, agent=agent.acting_for(Identity("bob")), approve="gate")
    assert (await workflow.resume(result.session_id, agent=agent.acting_for(alice()), approve="gate")).status == "done"


async def test_the_audit_names_the_user(home):
    look = call("Read", file_path=".")
    hers = await agent_for(alice("asker"), model=Cast(main=[delegate("child")], child=[look])).run("main")
    await agent_for(Identity("张伟", ["asker"]), look, "Done.").run("Go.")
    await Agent(ScriptedModel([look, "Done."])).run("The owner looks in.", resume=hers.session_id)

    def rows(*flags):
        found = map(json.loads, treadle("audit", "--json", *flags).stdout.splitlines())
        return sorted((row["user"], row["tool"], row["agent_id"]) for row in found)

    assert rows() == [("", "Read", ""), ("alice", "Agent", ""), ("alice", "Read", "a1"), ("张伟", "Read", "")]
    assert rows("--user", "张伟") == [("张伟", "Read", "")]
    heading, first, *_ = treadle("audit", "--user", "alice").stdout.splitlines()
    assert first[heading.index("USER") :].startswith("alice ")
    assert not [path for path in home.rglob("*.jsonl") if "example.com" in path.read_text()]


async def test_tools_and_hooks_read_the_identity(project):
    def region(context: Context) -> str:
        """The caller's."""
        return context.identity.claims["region"]

    hooks = {"PreToolUse": [{"matcher": "region", "hooks": [{"type": "command", "command": "cat > heard.json"}]}]}
    cast = Cast(main=[delegate("child")], child=[call("region")])
    await agent_for(alice("asker"), model=cast, tools=[region], settings={"hooks": hooks}).run("main")
    assert cast.results("child")[0].text == "north"
    heard = json.loads((project / "heard.json").read_text())
    assert heard["identity"] == {"user": "alice", "roles": ["asker"], "claims": alice().claims}


@pytest.mark.parametrize("scope", [Always.PROJECT, Always.EVERYWHERE])
async def test_always_allow_holds_only_for_the_session(home, scope):
    other = call("Write", file_path="b.txt", content="")
    events = await follow(agent_for(alice("asker"), WRITE, other, "Done.", approve=lambda _: scope).stream("Go."))
    assert verdicts(events) == [(True, "user"), (True, "rule")]
    assert ["only for this session" in one.text for one in events if isinstance(one, Warned)] == [True]
    assert not list(home.rglob("settings.json"))


# What does not pass the gate


@pytest.mark.parametrize("role", [{"deny": ["Edit"]}, {"deny": ["Edit(a.txt)"]}, {"modes": ["plan"]}])
async def test_undo_keeps_to_the_roles_as_they_now_are(project, role):
    roles, path = ROLES | {"demoted": {"projects": ["*"], **role}}, str(project / "a.txt")
    async with agent_for(alice("writer"), WRITE, "Done.", roles=roles).session() as session:
        await session.run("Go.")
        session.renew(alice("demoted"))
        for attempt in (session.revert(path), session.rewind(overwrite=True)):
            with pytest.raises(TreadleError, match=r"a\.txt cannot be put back"):
                await attempt
        session.renew(alice("writer"))
        await session.revert(path)
        session.renew(alice("demoted"))
        with pytest.raises(TreadleError, match=r"a\.txt cannot be put back"):
            await session.redo()
    assert not (project / "a.txt").exists()


async def test_a_banned_file_is_neither_compared_nor_rewound(project, write):
    write(".env", "old\n")
    roles = ROLES | {"banned": {"deny": ["Read(.env)"]}}
    steps = [call("Bash", command="echo new | tee .env a.txt"), "Done."]
    async with agent_for(alice("writer"), *steps, roles=roles, approve=lambda _: True).session() as session:
        await session.run("Go.")
        session.renew(alice("writer", "banned"))
        changes = await session.changes(1)
        assert {Path(one.path).name: bool(one.diff) for one in changes} == {".env": False, "a.txt": True}
        assert (await session.rewind()).kept == (str(project / ".env"),)
    assert ((project / ".env").read_text(), (project / "a.txt").exists()) == ("new\n", False)


async def test_who_can_approve_nothing_can_type_no_call():
    roles = {"*": {"projects": ["*"], "modes": ["plan", "dontAsk"]}}
    async with agent_for(alice(), roles=roles).session(attended=True) as session:
        with pytest.raises(TreadleError, match="approve"):
            session.stream(WRITE)


async def test_a_spent_day_pays_for_no_summary(server):
    roles = {"*": {"projects": ["*"], "maxDailyBudgetUsd": 0.0001}}
    async with agent_for(alice(), roles=roles, model="claude-sonnet-4-6").session() as session:
        for _ in range(4):
            await session.run("Many words. " * 3_000)
        with pytest.raises(TreadleError, match="daily budget"):
            await session.command("compact", "all of it")
    assert len(server.requests) == 1


async def test_a_service_can_tell_its_refusals_apart():
    def fault_of(identity, name):
        with pytest.raises(TreadleError) as refusal:
            agent_for(identity).session(name)
        return refusal.value.fault

    async with agent_for(alice("writer"), "Hi.").session() as session:
        await session.run("Go.")
        names = (session.id, "absent", "latest")
        assert {fault_of(Identity("bob", ["writer"]), name) for name in names} == {"no_session"}
        assert fault_of(alice("writer"), session.id) == "busy"
        for identity, fault in ((alice("writer", expires=1), "expired"), (alice(), "forbidden")):
            session.renew(identity)
            result = await session.run("Again.")
            assert (result.status, result.fault) == ("blocked", fault)
    assert fault_of(alice(), session.id) == "forbidden"
