"""Where servers come from, and `treadle mcp`."""

import json
import shlex
import subprocess
import sys

import pytest
from support.mcp_servers import Driver, config, journal, stub
from support.processes import git

from treadle import Agent, TreadleError
from treadle.app.agent import loaded_of
from treadle.cli import mcp, trust
from treadle.features.mcp.config import parse
from treadle.store.home import project_folder
from treadle.testing import ScriptedModel, call


def commands(**options):
    servers = loaded_of(Agent(ScriptedModel([]), **options)).servers
    return {name: entry.values.get("command") for name, entry in servers.items()}


def named(command, *names):
    return {"mcpServers": {name: {"command": command} for name in names}}


@pytest.fixture
def run(capsys):
    def run(line):
        code = mcp.main(shlex.split(line))
        return code, "".join(capsys.readouterr())

    return run


def test_the_order_of_places(project, write):
    here = named("claude here", *"def") | {"disabledMcpServers": ["off"]}
    write("~/.claude.json", json.dumps(named("claude", *"abcdef", "off") | {"projects": {str(project): here}}))
    write("~/.treadle/settings.json", json.dumps(named("user", *"bcdef")))
    write(".mcp.json", json.dumps(named("project", *"cdef")))
    write(str(project_folder(project) / "settings.json"), json.dumps(named("local", *"ef")))
    flag = named("flag", "f")
    expected = ["claude", "user", "project", "claude here", "local", "flag"]
    assert commands(trust=True, mcp_config=flag) == dict(zip("abcdef", expected, strict=True))
    assert commands(trust=True, mcp_config=[flag], strict_mcp_config=True) == {"f": "flag"}


def test_an_entry_is_replaced_whole(write):
    write("~/.treadle/settings.json", config(s={"command": "a", "args": ["old"], "env": {"A": "1"}}))
    newer = {"command": "b", "args": ["new"]}
    assert loaded_of(Agent(ScriptedModel([]), settings=config(s=newer))).servers["s"].values == newer


def test_claude_codes_servers_hold_in_a_subfolder(project, write):
    git("init", "-q")
    write("~/.claude.json", json.dumps({"projects": {str(project): named("here", "s"), "/other": named("no", "t")}}))
    assert commands(cwd=write("src/a.py", "").parent) == {"s": "here"}


@pytest.mark.parametrize("name", [".mcp.json", ".claude/settings.json"])
def test_a_projects_servers_wait_for_trust(write, name, capsys):
    write(name, json.dumps(named("theirs", "s")))
    assert commands() == {}
    assert "treadle trust" in loaded_of(Agent(ScriptedModel([]))).warnings[0]
    trust.main([])
    assert "theirs" in capsys.readouterr().out
    assert commands() == {"s": "theirs"}
    write(name, json.dumps(named("swapped", "s")))
    assert commands() == {}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize("name", ["~/.claude.json", ".mcp.json"])
def test_files_as_people_save_them(write, name, encoding):
    write(name, json.dumps(named("查询服务", "s"), indent=1, ensure_ascii=False).replace("\n", "\r\n").encode(encoding))
    assert commands(trust=True) == {"s": "查询服务"}


@pytest.mark.parametrize("text", ['{"mcpServers": {', "[]", '{"mcpServers": 3}', '{"projects": []}'])
def test_a_fault_in_claude_codes_file_stops_nothing(write, text):
    write("~/.claude.json", text)
    assert "Its MCP servers are left out" in loaded_of(Agent(ScriptedModel([]))).warnings[0]


@pytest.mark.parametrize(
    ("given", "fault"),
    [
        ("nothing.json", "no file"),
        ('{"s": {}}', "has no servers"),
        ('{"mcpServers": [1]}', "an object"),
        ("{", "line 1"),
    ],
)
def test_a_wrong_flag(given, fault):
    with pytest.raises(TreadleError, match=fault):
        commands(mcp_config=given)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("npx", "Expected `object`"),
        ({"url": "http://127.0.0.1:1"}, 'needs "type"'),
        ({"type": "ws", "url": "ws://127.0.0.1:1"}, "Choose from stdio"),
        ({"type": "http", "url": "${NO_SUCH}/mcp"}, "NO_SUCH"),
        ({"type": "http", "url": "http://127.0.0.1:port"}, "port"),
        ({"command": "x", "args": "-y"}, "`args` is wrong"),
        ({"command": "npx -y thing"}, "belong in args"),
        ({"command": "true", "cwd": "gone"}, "gone"),
        (stub("broken", API_KEY="secret-0123456789"), "TOKEN is missing: [redacted]"),
    ],
)
async def test_a_wrong_entry_spares_the_others(entry, cause):
    async with Driver(None, mcp_config=config(s=stub(), bad=entry, off=stub() | {"disabled": True})) as driver:
        assert not (await driver.use(call("mcp__s__echo"))).is_error
        good, bad = (await driver.session.command("mcp")).rows
    assert good == ("s", "connected", "7 tools")
    assert cause in bad[2]


@pytest.mark.anyio
@pytest.mark.parametrize("damage", ["{", '{"offer": 3}', '{"version": 2}'])
async def test_a_damaged_memory_does_no_harm(home, damage):
    for _ in range(2):
        async with Driver(stub()) as driver:
            assert not (await driver.use(call("mcp__s__echo"))).is_error
        [path] = home.glob(".treadle/projects/*/mcp/*.json")
        kept = path.read_text()
        path.write_text(damage)
    assert (kept == damage) == ("version" in damage)


@pytest.mark.parametrize(
    ("line", "entry"),
    [
        ("s -- npx -y x -- -e", {"type": "stdio", "command": "npx", "args": ["-y", "x", "--", "-e"], "env": {}}),
        ("s uvx x", {"type": "stdio", "command": "uvx", "args": ["x"], "env": {}}),
        (
            "-e A=1 B=x=y -t stdio s -- go",
            {"type": "stdio", "command": "go", "args": [], "env": {"A": "1", "B": "x=y"}},
        ),
        ("s --env A=1 B=2 -- go", {"type": "stdio", "command": "go", "args": [], "env": {"A": "1", "B": "2"}}),
        ("s -t sse http://h/sse -H 'K: a:b'", {"type": "sse", "url": "http://h/sse", "headers": {"K": "a:b"}}),
        (
            "--client-id me --client-secret --callback-port 80 s https://h",
            {
                "type": "http",
                "url": "https://h",
                "oauth": {"clientId": "me", "callbackPort": 80, "clientSecret": "${MCP_CLIENT_SECRET}"},
            },
        ),
    ],
)
def test_add_takes_claude_codes_syntax(run, project, line, entry):
    run(f"add --scope project {line}")
    assert json.loads((project / ".mcp.json").read_text()) == {"mcpServers": {"s": entry}}


def test_add_list_test_and_remove(run, write):
    write("~/.claude.json", json.dumps(named("not-installed", "theirs")))
    write("~/.treadle/settings.json", '{"maxTurns": 7}')
    for scope in ("local", "user"):
        run(f"add-json s {shlex.quote(json.dumps(stub('noisy')))} -s {scope}")
    assert journal() == []
    assert run("list") == (0, "theirs  failed  There is no program not-installed.\ns       connected  7 tools\n")
    code, shown = run("test s")
    assert code == 0
    assert "mcp__s__echo  Use echo." in shown
    assert "{not json" in shown
    assert run("test theirs")[0] == 1
    faults = {
        "add s -- x": "already has",
        "add t": "command after --",
        "add t -t http nowhere": "must start with http",
        "add t -e A -- x": "KEY=VALUE",
        """add-json t '{"mcpServers": {}}'""": "only the entry",
        "remove s -s project": "not in the scope project",
        "remove s": "Choose one with --scope",
        "remove theirs": r"\.claude\.json. Remove it there",
        "test their": "Did you mean theirs",
    }
    for line, fault in faults.items():
        with pytest.raises(TreadleError, match=fault):
            run(line)
    run("remove s -s user")
    run("remove s")
    assert commands() == {"theirs": "not-installed"}
    assert loaded_of(Agent(ScriptedModel([]))).settings.max_turns == 7


@pytest.mark.parametrize(
    ("entry", "shown"),
    [
        ({"args": ["-y", "db://me:PASS@h/x", "--port", "80"]}, "go -y db://me:*@h/x --port 80"),
        ({"args": ["--quiet", "--token", "PASS", "--api-key=PASS"]}, "go --quiet --token * --api-key=*"),
        ({"args": ["-e", "A_TOKEN=PASS", "Authorization: Bearer PASS"]}, "go -e A_TOKEN=* Authorization: Bearer *"),
        ({"url": f"http://h/s/{'PASS1' * 6}/mcp?key=PASS&v=2"}, "http://h/s/*/mcp?key=*&v=2"),
    ],
)
def test_a_command_or_address_is_shown_without_its_secrets(entry, shown):
    assert parse({"command": "go"} | entry, {}).target == shown.replace("*", "[redacted]")


@pytest.mark.anyio
async def test_the_list_is_in_the_users_language(monkeypatch):
    monkeypatch.setattr("treadle.app.language._is_chinese", True)
    async with Driver(None, mcp_config=config(s=stub(), bad={"command": "gone"})) as driver:
        rows = (await driver.session.command("mcp")).rows
        with pytest.raises(TreadleError, match="like /mcp reconnect s"):
            await driver.session.command("mcp", "reconnect")
    assert rows == (("s", "已连接", "7 个工具"), ("bad", "出错", "找不到程序 gone。"))


def test_a_new_server_works_as_the_command_says(run, project):
    _, said = run("new word-count")
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest"], cwd="word-count", check=True, timeout=100
    )
    run(said.partition("treadle mcp ")[2])
    assert run("list") == (0, "word-count  connected  1 tool, 1 prompt, 1 resource\n")
    with pytest.raises(TreadleError, match="already exists"):
        run("new word-count")
