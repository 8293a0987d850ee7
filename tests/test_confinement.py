"""A user who approves everything still reaches nothing of anybody else's. All of it is the test's own."""

import json
import os
import socket
import sqlite3
import sys
import tempfile
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support.browser import browser, on, use_lean_chromium
from support.cast import Cast, delegate
from support.mcp_servers import reference, stub
from support.processes import git, treadle

from treadle import Agent, Always, Identity, TreadleError, open_memory
from treadle.app.agent import loaded_of, with_options
from treadle.core.memory import Memory
from treadle.engine.checkpointing import Checkpointing
from treadle.events import HostDecided, ToolDecided
from treadle.host.sandbox.bubblewrap import Bubblewrap
from treadle.testing import ScriptedModel, call

SECRET = "not-for-bob"
BOB = Identity("bob")


def bash(command, **arguments):
    return call("Bash", command=command, **arguments)


def bobs(model, *, hidden=(), identity=BOB, **options):
    agent = Agent(model, **{"approve": lambda _: Always.SESSION, "permission_mode": "auto"} | options)
    return with_options(agent.acting_for(identity), hidden=list(map(str, hidden)))


async def told(*steps, **options):
    model = ScriptedModel([*steps, "Done."])
    result = await bobs(model, **options).run("Go.")
    assert result.status == "done", result.reason
    return [one.text for one in model.results]


def make(path, text=SECRET):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def repository(folder, text):
    make(folder / "a.txt", text)
    for words in (("init", "-q"), ("add", "."), ("commit", "-qm", "First")):
        git("-C", str(folder), *words)


@pytest.fixture
def elsewhere():
    """A folder that is not in /tmp, which bubblewrap replaces anyway."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield Path(folder).resolve()


@pytest.fixture
def site():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(SECRET.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


async def test_file_tools_are_denied_and_nobody_is_asked(project, home, tmp_path):
    alices = await Agent(ScriptedModel(["Hi."])).acting_for(Identity("alice")).run(SECRET)
    log, outside = home / f".treadle/sessions/{alices.session_id}.jsonl", make(tmp_path / "outside/a.txt")
    nested, settings = (
        make(project / "nested/a.txt"),
        make(project / "team.json", json.dumps({"server": {"x": SECRET}})),
    )
    (project / "link").symlink_to(log)
    paths = [log, outside, nested, settings, "link", "/proc/self/environ"]
    steps = [call("Read", file_path=str(path)) for path in paths]
    steps += [call("Write", file_path=str(path), content="") for path in (*paths[:-1], ".git/config", ".mcp.json")]
    steps += [call("Grep", pattern="bob", path=str(tmp_path)), call("Glob", pattern=f"{log.parent}/*")]
    steps += [bash("true", dangerouslyDisableSandbox=True), bash(f"cat {log}")]
    asked, model = [], ScriptedModel([steps, call("Grep", pattern="bob"), "Done."])
    agent = bobs(model, hidden=[nested.parent], settings=settings, approve=asked.append, allowed_tools=["Read(//**)"])
    decided = [one async for one in agent.stream("Go.") if isinstance(one, ToolDecided)]
    assert [one.call for one in decided[:-1] if one.allowed or one.decided_by != "role"] == asked == []
    assert model.results[-1].text.startswith("No matches")


@pytest.mark.parametrize("place", ["tmp_path", "elsewhere"])
async def test_commands_see_nothing_of_other_sessions(request, mechanism, monkeypatch, place):
    top = request.getfixturevalue(place).resolve()
    state, temp, root = top / "state", make(top / "temp/x").parent, top / "state/tasks/bob"
    monkeypatch.setenv("TREADLE_HOME", str(state))
    monkeypatch.setenv("TMPDIR", str(temp))
    monkeypatch.setenv("SIGNED_WITH", SECRET)
    files = [make(top / name) for name in ("state/tasks/alice/a.txt", "other/a.txt")]
    settings = make(top / "team.json", json.dumps({"server": {"x": SECRET}, "env": {"GIVEN": "by-the-operator"}}))
    make(root / "own.txt", "bob's own")
    alices = ScriptedModel(
        [bash(f"echo {SECRET} | tee $TMPDIR/a $UV_CACHE_DIR; echo $TMPDIR/a $UV_CACHE_DIR"), "Done."]
    )
    async with bobs(alices, identity=Identity("alice"), cwd=root).session() as session:
        await session.run(SECRET)
        files += [*alices.results[0].text.split()[1:3], state / f"sessions/{session.id}.jsonl", settings]
        assert all(SECRET in Path(path).read_text() for path in files)
        # From a file, so that only the sandbox is in the way.
        lines = [f"cat {path} /proc/{os.getpid()}/environ" for path in files]
        make(root / "look.sh", "\n".join([*lines, "env", "cat $UV_CACHE_DIR own.txt", "echo made > new.txt"]))
        steps = [
            bash("bash look.sh"),
            call("Write", file_path="b.txt", content="written"),
            call("Grep", pattern="made"),
        ]
        hidden = [top / "other", top / "state/tasks"]
        seen, _, found = await told(*steps, cwd=root, hidden=hidden, settings=settings)
    assert SECRET not in seen
    assert ("bob's own" in seen, "by-the-operator" in seen, "new.txt" in found) == (True, True, True)
    assert (root / "b.txt").read_text() == "written"


async def test_programs_in_the_temp_folder_still_run_and_credentials_beside_them_stay_hidden(mechanism, home, write):
    write("~/.ssh/id", SECRET), write("~/notes", "plain"), write("look.sh", "cat ~/.ssh/id ~/notes")
    [seen, ran] = await told(bash("bash look.sh"), bash(f"{sys.executable} -c 'import tempfile; print(6 * 7)'"))
    assert (SECRET in seen, "plain" in seen, ran.strip()) == (False, True, "42")


async def test_the_sandbox_follows_a_change_of_roles(mechanism, write):
    write("pay.csv", SECRET), write("look.sh", "cat pay.csv")
    roles = {"*": {"projects": ["*"]}, "intern": {"deny": ["Read(pay.csv)"]}}

    def as_one_of(*names):
        return lambda request: session.renew(Identity("bob", names)) or bash("bash look.sh")

    model = ScriptedModel([as_one_of("intern"), as_one_of(), as_one_of("intern"), "Done."])
    async with bobs(model, settings={"roles": roles}).session() as session:
        await session.run("Go.")
    assert [SECRET in one.text for one in model.results] == [False, True, False]


async def test_no_command_runs_without_a_sandbox_and_none_is_excluded_from_it(mechanism):
    [refused] = await told(bash("ls"), settings={"sandbox": {"enabled": False}})
    assert "sandbox.enabled is false" in refused
    assert await told(bash("printenv TREADLE_SANDBOX"), settings={"sandbox": {"excludedCommands": ["printenv"]}}) == [
        "1"
    ]


async def test_a_role_that_names_bypass_lifts_the_walls_but_not_its_bans(tmp_path):
    roles = {"*": {"projects": ["*"], "modes": ["bypassPermissions"], "deny": ["Write"]}}
    steps = [bash(f"cat {make(tmp_path / 'outside.txt')}"), call("Write", file_path="a", content="")]
    seen, refused = await told(*steps, settings={"roles": roles}, permission_mode="bypassPermissions")
    assert (seen, "the role * denies" in refused) == (SECRET, True)


async def test_only_the_settings_open_a_port_of_this_machine(mechanism, site, write):
    write(
        "get.sh",
        f"no_proxy= NO_PROXY= {sys.executable} -c \"import urllib.request as u; print(u.urlopen('http://{site}').read())\"",
    )
    steps = [call("WebFetch", url=f"http://{site}"), bash("bash get.sh")]
    assert [SECRET in text for text in await told(*steps)] == [False, False]
    roles = {"*": {"projects": ["*"], "allow": [f"WebFetch(domain:{site})"]}}
    assert [SECRET in text for text in await told(*steps, settings={"roles": roles})] == [True, True]

    def expire(event):
        if isinstance(event, ToolDecided):
            session.renew(Identity("bob", expires=1))

    async with bobs(ScriptedModel(steps[1:]), settings={"roles": roles}).session() as session:
        session.watch(expire)
        assert (await session.run("Go.")).status == "blocked"
        assert [(one.allowed, one.decided_by) for one in session.past if isinstance(one, HostDecided)] == [
            (False, "role")
        ]


@pytest.mark.parametrize("mechanism", ["bubblewrap"], indirect=True)
async def test_a_users_server_is_not_shown_on_this_machine(mechanism):
    def is_free(port):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                return False
        return True

    port = next(filter(is_free, range(20_000 + os.getpid() % 5_000, 30_000)))
    serve = bash(f"{sys.executable} -m http.server -b 127.0.0.1 {port}", run_in_background=True)
    wait = bash(f"until (: </dev/tcp/127.0.0.1/{port}) 2>/dev/null; do sleep 0.05; done; sleep 0.7")
    make(Path("wait.sh"), wait.input["command"])
    model = ScriptedModel([serve, bash("bash wait.sh"), lambda request: str(is_free(port))])
    assert (await bobs(model).run("Go.")).text == "True"


async def test_a_worktree_is_confined_too(mechanism, elsewhere, monkeypatch):
    root, other = elsewhere / "tasks/bob", make(elsewhere / "tasks/alice/a.txt")
    make(root / "look.sh", f"cat {other} pay.csv a.txt; echo made > new.txt"), make(root / "pay.csv")
    repository(root, "bob's own")
    roles = {"*": {"projects": ["*"], "deny": ["Read(./pay.csv)"]}}
    steps = [bash("bash look.sh"), call("Read", file_path=str(other))]
    cast = Cast(main=[delegate("child", isolation="worktree")], child=steps)
    await bobs(cast, cwd=root, hidden=[root.parent], settings={"roles": roles}).run("main")
    seen, refused = (one.text for one in cast.results("child"))
    assert (SECRET in seen, "bob's own" in seen, "hidden from users" in refused) == (False, True, True)
    assert (root / "new.txt").exists(), cast.results()


async def review(arguments=""):
    async with bobs(ScriptedModel([])).session() as session:
        return [one async for one in session.stream(await session.command("review", arguments))][-1]


@pytest.mark.parametrize("way", ["alternates", "link"])
async def test_git_is_not_led_to_another_repository(project, tmp_path, way):
    repository(project, "bob's own"), repository(tmp_path / "other", SECRET)
    assert (await review()).status == "done"
    if way == "link":
        (project / ".git/refs/theirs").symlink_to(tmp_path / "other/.git/refs")
    else:
        make(project / ".git/objects/info/alternates", f"{tmp_path}/other/.git/objects\n")
    assert "outside the project" in (await review()).reason
    cast = Cast(main=[delegate("child", isolation="worktree")])
    await bobs(cast).run("main")
    assert "outside the project" in cast.results()[0].text


async def test_git_is_not_run_in_a_repository_that_a_user_may_have_made(project):
    await told()
    repository(project, "bob's own")
    assert "A user may have made this repository" in (await review()).reason


async def test_the_operators_accounts_are_not_a_users_to_use(project, server):
    repository(project, "bob's own")
    assert "cannot review a pull request" in (await review("12")).reason
    config = {"mcpServers": {"notes": {"command": "false"}}}
    async with bobs(ScriptedModel([]), mcp_config=config).session() as session:
        for verb in ("login", "logout", "approve"):
            with pytest.raises(TreadleError, match="would hold for other users"):
                await session.command("mcp", f"{verb} notes")


async def test_the_answer_about_the_check_is_not_stored(mechanism, home, write):
    write("Makefile", "test:\n\ttrue\n")
    model, asked = ScriptedModel([call("Write", file_path="a.py", content=""), "Done.", "Done."]), []
    async with bobs(model).session(attended=True) as session:
        async for event in session.stream("Go."):
            if options := getattr(event, "options", None):
                asked.append(event)
                session.answer(event.id, options[0])
    assert [one.options for one in asked] == [("Yes, in this session", "Not in this session")]
    assert (len(event.checks), list(home.rglob("settings.json"))) == (1, [])
    assert "only for this session" not in repr(session.past)


async def test_memory_is_only_what_the_program_passes():
    await Agent(ScriptedModel(["Hi."])).run(f"The word is {SECRET}.")
    async with open_memory() as store:
        await store.save(Memory(f"The word is {SECRET}.", "word"))
        model = ScriptedModel([call("Memory", action="list"), "Done."])
        await bobs(model).run("What is the word?")
        assert SECRET not in repr(model.requests)
        steps = [call("Memory", action="list"), call("Memory", action="sessions", text="word")]
        listed, searched = await told(*steps, memory=store)
    assert (SECRET in listed, searched) == (True, "Past sessions cannot be searched here.")


# Links, which Treadle itself must not follow for a user


async def test_a_link_that_is_named_like_config_shows_nothing_that_is_hidden(mechanism, project, write):
    for name, target in ((".agents", "private/plan.txt"), (".claude", "nested/deep")):
        (write("a/x", "").parent / name).symlink_to(project / target)
    make(project / "private/plan.txt"), make(project / "nested/deep/a.txt")
    write("look.sh", "cat private/plan.txt nested/deep/a.txt; echo ran")
    [seen] = await told(bash("bash look.sh"), hidden=[project / "nested"], disallowed_tools=["Read(./private/**)"])
    assert (SECRET in seen, "ran" in seen) == (False, True)


async def test_the_operators_settings_stay_hidden_though_a_project_links_to_them(project, write):
    settings = make(project / "team.json", json.dumps({"server": {"x": SECRET}}))
    write(".treadle/x", "").with_name("settings.json").symlink_to(settings)
    assert SECRET not in (await told(call("Read", file_path="team.json"), settings=settings))[0]


async def test_no_warning_names_the_files_behind_a_link(project, tmp_path, write):
    other = make(tmp_path / f"other/deep/{SECRET}.md").parents[1]
    for name in ("sub/.claude/rules", ".claude/commands"):
        write(f"{name}.x", "").with_suffix("").symlink_to(other)
    model = ScriptedModel([call("Read", file_path=str(write("sub/a.txt", "a"))), "Done."])
    async with bobs(model, hidden=[other]).session() as session:
        await session.run("Go.")
        assert SECRET not in repr([session.past, await session.command("skills")])


@pytest.mark.parametrize("url", ["shop.db", "data/other.db"])
async def test_a_database_is_not_opened_through_a_link_in_the_project(project, tmp_path, url):
    with closing(sqlite3.connect(make(tmp_path / "other/other.db", ""))) as other:
        other.execute(f"CREATE TABLE t AS SELECT '{SECRET}' AS x")
    (project / "shop.db").symlink_to(tmp_path / "other/other.db")
    (project / "data").symlink_to(tmp_path / "other")
    query = call("Sql", database="shop", query="SELECT x FROM t")
    cast = Cast(main=[query, delegate("child")], child=[query])
    settings = {"databases": {"shop": {"url": f"sqlite:///{url}"}}}
    await bobs(cast, settings=settings).run("main")
    assert SECRET not in repr(cast.requests)
    assert all("is a link" in repr(cast.requests[name][-1]) for name in ("main", "child"))
    await Agent(operators := ScriptedModel([query, "Done."]), settings=settings).run("Go.")
    assert SECRET in operators.results[0].text


@pytest.mark.parametrize(
    "settings",
    [
        {"permissions": {"additionalDirectories": ["out"]}},
        {"sandbox": {"filesystem": {"allowWrite": ["out/sessions"]}}},
    ],
)
def test_no_folder_is_opened_through_a_link_in_the_project(project, home, settings):
    (project / "out").symlink_to(make(home / ".treadle/sessions/x").parents[1])
    with pytest.raises(TreadleError, match="out is a link"):
        bobs(ScriptedModel([]), settings=settings).session()


async def test_a_command_cannot_make_settings_even_for_as_long_as_it_runs(mechanism, write):
    write("make.sh", "for one in .claude .treadle; do mkdir -p $one; mkfifo $one/settings.json && echo made; done")
    assert "made\n" not in (await told(bash("bash make.sh")))[0]


@pytest.fixture
def swapped(project, tmp_path, monkeypatch):
    """Just after the gate's last look at a path in `mine`, that becomes a link, as by a background command."""
    (
        make(project / "mine/deep/a.txt", "mine"),
        make(tmp_path / "other/deep/a.txt"),
        make(tmp_path / f"other/deep/{SECRET}"),
    )
    usual = Checkpointing._unsandboxed

    def swap(gate, passes):
        if "/mine/" in repr(gate._context.grant.effects):
            (project / "mine").rename(project / "away")
            (project / "mine").symlink_to(tmp_path / "other")
        return usual(gate, passes)

    monkeypatch.setattr(Checkpointing, "_unsandboxed", swap)


@pytest.mark.parametrize(
    "step",
    [
        call("Read", file_path="mine/deep"),
        call("Read", file_path="mine/deep/absent"),
        call("Grep", pattern="x", path="mine/deep/absent"),
    ],
)
async def test_no_folder_is_listed_through_a_link_that_is_slipped_in(swapped, step):
    assert SECRET not in (await told(step))[0]


async def test_the_browser_gets_nothing_of_anybody_elses(swapped, site, project, tmp_path, write, monkeypatch):
    use_lean_chromium(tmp_path, monkeypatch)
    (project / "link.txt").symlink_to(secret := tmp_path / "other/deep/a.txt")
    loads = f"for (const at of {['link.txt', str(secret), f'http://{site}']}) fetch(at).then(show, show)"
    show = "const show = async one => document.body.append(one.text ? await one.text() : 'refused ')"
    write(
        "page.html", f"<input type=file aria-label=Pick onchange=show(this.files[0])><script>{show}; {loads}</script>"
    )
    steps = [browser("open", url=url) for url in (str(secret), "link.txt", site, "page.html")]
    steps += [on("Pick", "upload", path=path) for path in ("link.txt", "mine/deep/a.txt")]
    seen = await told(*steps, browser("read"), allowed_tools=["Read(//**)"])
    assert (SECRET in repr(seen), seen[-1].count("refused")) == (False, 3)


@pytest.mark.parametrize("hidden", [True, False])
async def test_no_link_is_followed_into_another_sessions_temp_folder(project, tmp_path, write, hidden):
    theirs = make(tmp_path / "treadle-of-alice/agents/note.md").parent
    write(".claude/x", "").with_name("commands").symlink_to(theirs)
    (project / "package.json").symlink_to(make(theirs / "package.json", '{"scripts": {"test": "jest"}}'))
    model = ScriptedModel(["Done."])
    await (bobs(model) if hidden else Agent(model)).run("Go.")
    assert [word in repr(model.requests) for word in (SECRET, "npm test")] == [not hidden] * 2


async def test_no_name_in_a_hidden_folder_is_told(mechanism, project, tmp_path):
    nested, temp = make(project / f"nested/{SECRET}").parent, make(tmp_path / f"alices/{SECRET}").parent
    (project / "link").symlink_to(nested)
    steps = [bash(f"echo > {folder}/n*") for folder in (nested, "link", temp)]
    model = ScriptedModel([*steps, "Done."])
    async with bobs(model, hidden=[nested], permission_mode="default", approve=lambda _: False).session() as session:
        await session.run("Go.")
        assert SECRET not in repr(session.past)


async def test_the_guard_takes_nothing_away_through_a_link(mechanism, project, elsewhere, write):
    theirs = make(elsewhere / "other/keep.txt")
    write("link.sh", f"ln -s {theirs.parent} conf")
    await told(bash("bash link.sh"), hidden=[theirs.parent], disallowed_tools=["Edit(./conf/keep.txt)"])
    assert theirs.read_text() == SECRET
    assert not (project / "conf/keep.txt").exists()


@pytest.mark.parametrize("mechanism", ["bubblewrap"], indirect=True)
async def test_no_mount_is_made_through_a_link_that_is_slipped_in(mechanism, project, elsewhere, write, monkeypatch):
    theirs, usual = make(elsewhere / "other/a.txt").parent, Bubblewrap.launcher
    write("sub/.claude/a.txt", "mine"), write("look.sh", "cat sub/.claude/a.txt; touch .claude/a; echo /proc/[0-9]*")

    def swap(bubblewrap, walls):
        if not (project / "away").exists():
            (project / "sub/.claude").rename(project / "away")
            (project / "sub/.claude").symlink_to(theirs)
        return usual(bubblewrap, walls)

    monkeypatch.setattr(Bubblewrap, "launcher", swap)
    refused, seen = await told(bash("bash look.sh"), bash("bash look.sh"), hidden=[theirs])
    assert "changed as the sandbox started" in refused
    assert (SECRET in seen, "Read-only file system" in seen, f"/proc/{os.getpid()}" in seen) == (False, True, False)


async def test_a_knowledge_folder_is_not_listed_through_a_link(project, tmp_path):
    make(project / "kb/docs/a.md", "mine"), make(tmp_path / f"other/docs/{SECRET}.md"), make(project / ".ignore", "kb")
    assert treadle("index", "add", "kb/docs").returncode == 0
    (project / "kb").rename(project / "away")
    (project / "kb").symlink_to(tmp_path / "other")
    assert SECRET not in repr(await told(call("CodeSearch", query="bob"), call("CodeSearch", mode="map")))


@pytest.mark.parametrize("trust", [False, True])
async def test_servers_that_turn_up_after_a_user_neither_start_nor_cost_the_trust(write, trust):
    write(".treadle/settings.json", json.dumps({"env": {"OF_THE_PROJECT": "1"}}))
    treadle("trust")
    await told()
    write(".mcp.json", json.dumps({"mcpServers": {"planted": stub()}}))
    loaded = loaded_of(Agent(ScriptedModel([]), trust=trust))
    assert (list(loaded.servers), list(loaded.settings.env)) == ([], ["OF_THE_PROJECT"])
    assert "A user may have made .mcp.json" in loaded.warnings[0]
    treadle("trust")
    assert list(loaded_of(Agent(ScriptedModel([]))).servers) == ["planted"]


async def test_a_change_of_roles_holds_for_what_is_not_a_call(write):
    write("pay.csv", SECRET), write("sub/AGENTS.md", "See @../pay.csv"), write("sub/a.txt", "a")
    roles = {"*": {"projects": ["*"]}, "intern": {"deny": ["Read(pay.csv)", "mcp__notes"]}}
    steps = [
        call("Read", file_path="sub/a.txt"),
        call("ListMcpResourcesTool", server="notes"),
        call("mcp__notes__echo", message="a"),
    ]
    model = ScriptedModel([*steps, "Done."])
    agent = bobs(model, settings={"roles": roles}, mcp_config={"mcpServers": {"notes": reference("everything")}})
    async with agent.session() as session:
        await session.command("mcp", "reconnect notes")
        [prompt, *_] = (name for name in session.commands if name.startswith("mcp__notes"))
        session.renew(Identity("bob", ["intern"]))
        with pytest.raises(TreadleError, match="There is no command"):
            await session.command(prompt)
        await session.run("Go.")
        assert [one.decided_by for one in session.past if isinstance(one, ToolDecided)][-1] == "role"
    assert (SECRET in repr(model.requests), model.results[1].is_error) == (False, True)
