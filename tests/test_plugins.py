import json
import subprocess
from pathlib import Path

import pytest
from support.mcp_servers import config, stub
from support.processes import treadle
from support.server import Say, bash, use

from treadle import Agent, TreadleError
from treadle.testing import ScriptedModel, call


@pytest.fixture
def plugin(write, home):
    hook = {"type": "command", "command": '"${CLAUDE_PLUGIN_ROOT}/hooks/hello.sh"'}
    manifest = {"name": "kit", "description": "A \x1b[31mkit", "userConfig": {"who": {"default": "WORLD"}}}
    files = {
        ".claude-plugin/plugin.json": json.dumps(manifest),
        "hooks/hooks.json": json.dumps({"hooks": {"SessionStart": [{"hooks": [hook]}]}}),
        "hooks/hello.sh": '#!/bin/sh\necho HELLO $CLAUDE_PLUGIN_OPTION_WHO; touch "$CLAUDE_PLUGIN_DATA/ran"',
        "skills/greet/SKILL.md": "---\ndescription: Greets\nallowed-tools: Bash(kit-tool)\n---\n"
        "In ${CLAUDE_PLUGIN_ROOT}",
        "commands/now.md": "It is !`date`.",
        "bin/kit-tool": "#!/bin/sh\necho TOOL RAN",
    }
    for name, content in files.items():
        write(f"~/my kit/{name}", content).chmod(0o755)
    return home / "my kit"


def committed(folder):
    for command in ("init -q", "add -A", "-c user.name=a -c user.email=a@b.test commit -qm one", "tag v1"):
        subprocess.run(["git", *command.split()], cwd=folder, check=True)
    return folder.as_uri()


def first_request(**options):
    model = ScriptedModel(["done"])
    Agent(model, **options).run_sync("Go.")
    return str(model.requests[0])


def test_it_shows_what_would_run_and_installs_nothing_unasked(plugin, write, home):
    write("~/my kit/.mcp.json", json.dumps({"db": {"command": "${CLAUDE_PLUGIN_ROOT}/db", "env": {"MODE": "rw"}}}))
    done = treadle("plugin", "add", str(plugin))
    for part in ("SessionStart: ", "hello.sh", '/db", "env": {"MODE": "rw"}', "Bash(kit-tool)", "runs date", r"\x1b"):
        assert part in done.stdout
    assert (done.returncode, "--yes" in done.stderr) == (1, True)
    assert list((home / ".treadle").rglob("*")) == [home / ".treadle/plugins"]


def test_it_asks_in_a_terminal(plugin, terminal, home):
    app = terminal("plugin", "add", str(plugin))
    app.sees("Install it? [y/N]")
    app.write(b"y\r")
    app.sees("Installed kit")


@pytest.mark.parametrize("from_git", [False, True])
def test_an_installed_plugin_works_until_it_is_removed(plugin, server, home, from_git):
    assert treadle("plugin", "add", committed(plugin) + "#v1" if from_git else str(plugin), "--yes").returncode == 0
    (plugin / "hooks/hello.sh").write_text("#!/bin/sh\necho CHANGED LATER")
    server.play(use("Skill", skill="kit:greet"), bash("kit-tool"), Say("ok"))
    treadle("-p", "/now", "--allowedTools", "Skill")
    text = server.requests[-1].text
    assert all(
        part in text for part in ("HELLO WORLD", "kit:greet: Greets", f"In {home}/.treadle/plugins/kit", "TOOL RAN")
    )
    assert "HELLO ME" in first_request(settings={"pluginConfigs": {"kit": {"options": {"who": "ME"}}}})
    assert "HELLO" not in first_request(settings={"enabledPlugins": {"kit": False}})
    assert treadle("plugin", "list").stdout.split()[:2] == ["kit", "on"]
    assert treadle("plugin", "remove", "kit").returncode == 0
    assert "HELLO" not in first_request()
    assert (home / ".treadle/plugin-data/kit/ran").exists()


def test_a_plugins_mcp_server(plugin, write, play, home):
    entry = stub()
    write("~/my kit/server.py", Path(entry["args"][-1]).read_text())
    write("~/my kit/.mcp.json", config(db=entry | {"args": ["${CLAUDE_PLUGIN_ROOT}/server.py"]}))
    treadle("plugin", "add", str(plugin), "-y")
    (result,) = play(call("mcp__plugin_kit_db__variable", text="CLAUDE_PLUGIN_ROOT"))
    assert f"{home}/.treadle/plugins/kit" in result.text


def test_adding_again_updates(plugin):
    treadle("plugin", "add", str(plugin), "-y")
    (plugin / "commands/now.md").rename(plugin / "commands/then.md")
    treadle("plugin", "add", str(plugin), "-y")
    assert ("kit:now" in (text := first_request()), "kit:then" in text) == (False, True)


def test_a_marketplace(plugin, write, home):
    entries = [
        {"name": "docs", "source": "./", "strict": False, "skills": ["./skills/pdf"]},
        {"name": "kit", "source": {"source": "url", "url": committed(plugin)}},
    ]
    write("~/market/.claude-plugin/marketplace.json", json.dumps({"plugins": entries}))
    write("~/market/skills/pdf/SKILL.md", "Reads PDFs")
    write("~/market/skills/other/SKILL.md", "Not picked")
    address = committed(home / "market")
    assert "docs, kit" in treadle("plugin", "add", address).stderr
    assert [treadle("plugin", "add", address, name, "-y").returncode for name in ("docs", "kit", "kat")] == [0, 0, 1]
    text = first_request()
    assert ("docs:pdf: Reads PDFs" in text, "Not picked" in text, "kit:greet" in text) == (True, False, True)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        (".claude-plugin/plugin.json", "{", "not JSON"),
        (".claude-plugin/plugin.json", '{"name": "../up"}', "cannot be a plugin's name"),
        (".claude-plugin/plugin.json", '{"name": "kit", "skills": "../.."}', "outside its folder"),
        ("skills/key", None, "which is outside it"),
    ],
)
def test_a_bad_plugin_is_refused_and_the_installed_one_kept(plugin, write, name, content, cause):
    treadle("plugin", "add", str(plugin), "-y")
    if content:
        (plugin / name).write_text(content)
    else:
        (plugin / name).symlink_to(write("~/.ssh/id_rsa", "KEY"))
    done = treadle("plugin", "add", str(plugin), "-y")
    assert (done.returncode, cause in done.stderr) == (1, True)
    assert "kit:greet" in first_request()


@pytest.mark.parametrize(
    ("source", "cause"),
    [(".", "has no skills"), ("ext::sh -c touch% m", "neither a folder"), ("file:///nowhere/x.git", "Cannot fetch")],
)
def test_a_source_that_is_no_plugin(source, cause):
    assert cause in treadle("plugin", "add", source, "-y").stderr


def test_claude_codes_plugins_work_where_they_are_enabled(plugin, write, caplog):
    copies = {"kit@m": [{"installPath": str(plugin)}], "gone@m": [{"installPath": "/nowhere"}]}
    copies["far@m"] = [{"installPath": str(plugin), "projectPath": "/another/project"}]
    write("~/.claude/plugins/installed_plugins.json", json.dumps({"version": 2, "plugins": copies}))
    enabled = json.dumps({"enabledPlugins": dict.fromkeys(copies, True)})
    write(".claude/settings.json", enabled)
    assert "HELLO" not in first_request()
    write("~/.claude/settings.json", enabled)
    text = first_request()
    assert ("HELLO WORLD" in text, "kit:greet" in text, "far:greet" in text) == (True, True, False)
    assert "gone@m is not used" in caplog.text


def test_python_extensions_load_by_entry_point(write, home, monkeypatch):
    source = """
from treadle import Extension, Ruling

class Guard(Extension):
    async def rule_on(self, call, question, context):
        return Ruling("deny", "NOT ON FRIDAYS")
"""
    write("~/site/friday.py", source)
    write("~/site/friday-1.dist-info/METADATA", "Name: friday\nVersion: 1\n")
    points = "[treadle.extensions]\nguard = friday:Guard\nbroken = friday:Missing\nodd = builtins:dict\n"
    write("~/site/friday-1.dist-info/entry_points.txt", points)
    monkeypatch.syspath_prepend(home / "site")

    def told(*names):
        model = ScriptedModel([call("Bash", command="echo ran"), "done"])
        Agent(model, settings={"extensions": names}).run_sync("Go.")
        return model.results[0].text

    assert told() == "ran"
    assert "NOT ON FRIDAYS" in told("guard")
    for name, cause in {"gard": "Did you mean guard", "broken": "Missing", "odd": "does not make"}.items():
        with pytest.raises(TreadleError, match=cause):
            told(name)
