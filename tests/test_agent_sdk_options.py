"""Claude Code's flags and the SDK's options: each holds, or is refused by name."""

import dataclasses
import json
import re
from pathlib import Path

import pytest
from claude_agent_sdk import AgentDefinition, ClaudeAgentOptions, ClaudeSDKClient, ResultError
from support.agent_sdk import ask, options, tool_results
from support.processes import treadle
from support.server import bash, use

from treadle.cli.run import build_parser

pytestmark = pytest.mark.anyio

STREAMS = ("--input-format=stream-json", "--output-format=stream-json")


def skill(text):
    return f"---\ndescription: {text}\n---\nDo it."


def agent(**fields):
    return {"agents": {"helper": {"description": "Helps.", "prompt": "Help.", **fields}}}


def settings(**values):
    return ["--settings", json.dumps(values)]


async def test_the_program_hears_why_it_is_refused(server):
    with pytest.raises(ResultError, match="Treadle does not support --task-budget"):
        await ask("Go.", task_budget={"total": 5})
    helper = AgentDefinition("Helps.", "Help.", memory="user")
    with pytest.raises(ResultError, match=r"helper cannot be used\. Treadle does not support `memory`"):
        await ClaudeSDKClient(options(agents={"helper": helper})).connect()
    assert not server.requests


@pytest.mark.parametrize(
    ("flags", "greeting", "cause"),
    [
        (["--restricted", "--agent", "x"], {}, "does not support --restricted, --agent"),
        (["--permission-prompt-tool=mcp__a__b"], {}, "--permission-prompt-tool"),
        (["--disallowedTools=Bash(rm"], {}, "'Bash(rm' is not a rule"),
        (settings(deniedMcpServers=[], permissions={"denyInsteadOfPrompting": True}), {}, "Servers`, `permissions.d"),
        (settings(sandbox={"credentials": {"envVars": [{"name": "A"}]}}), {}, "sandbox.credentials.envVars"),
        (settings(hooks={"TaskCreated": [{"hooks": []}]}), {}, "TaskCreated"),
        ([*settings(sandbox={"enabled": True}), "--permission-mode=bypassPermissions"], {}, "has no sandbox"),
        ([], {"managedSettings": {}}, "does not support managedSettings"),
        ([], {"hooks": {"Elicitation": [{"hookCallbackIds": ["a"]}]}}, "hooks for Elicitation"),
        ([], agent(tools=["Bash(git *)"]), "Bash(git *) would not limit it"),
    ],
)
def test_a_limit_that_would_not_hold_is_refused(server, flags, greeting, cause):
    line = {"type": "control_request", "request_id": "1", "request": {"subtype": "initialize", **greeting}}
    done = treadle(*STREAMS, *flags, stdin=json.dumps(line).encode())
    assert done.returncode == 1
    assert cause in json.loads(done.stdout)["errors"][0]


def test_claude_codes_flags_with_print(server, home, write):
    assert "does not support --worktree" in treadle("-p", "Go.", "--worktree", "x").stderr
    assert "`availableModels`" in treadle("-p", "Go.", *settings(availableModels=["opus"])).stderr
    assert not server.requests

    write("prompt.txt", "You are a loom.")
    write("CLAUDE.md", "the-projects-word")
    flags = ["--bare", "--no-session-persistence", "--system-prompt-file", "prompt.txt", "--include-partial-messages"]
    done = treadle("-p", "Go.", "--output-format=stream-json", *flags)
    assert '"text_delta"' in done.stdout
    assert ("You are a loom." in server.requests[0].text, "projects-word" in server.requests[0].text) == (True, False)
    assert not list(home.rglob("sessions/*.jsonl"))
    assert "--bare" not in build_parser().format_help()


async def test_sources_plugins_skills_and_the_model(server, write):
    aliases = {"claude-*": "openai-chat/any", "claude-opus-*": "claude-haiku-4-5"}
    write("~/.treadle/settings.json", json.dumps({"modelAliases": aliases}))
    write("~/.claude/CLAUDE.md", "users-word")
    write("CLAUDE.md", "projects-word")
    write("CLAUDE.local.md", "local-word")
    write(".claude/settings.json", json.dumps({"permissions": {"deny": ["Glob"]}, "env": {"A": "1"}}))
    write(".claude/skills/one/SKILL.md", skill("first-word"))
    write(".claude/skills/two/SKILL.md", skill("second-word"))
    write(".claude/agents/three.md", skill("agents-word"))
    plugin = write("../kit/skills/four/SKILL.md", skill("plugins-word")).parents[2]

    def words():
        return set(re.findall(r"(\w+)-word", server.requests[-1].text.replace("\\n", " ")))

    start, *_ = await ask("Go.", model="sonnet", setting_sources=[], plugins=[{"type": "local", "path": str(plugin)}])
    assert (start.data["model"], "Glob" in start.data["tools"], words()) == ("openai-chat/any", False, {"plugins"})

    server.play(use("Skill", skill="two"))
    preset = {"type": "preset", "preset": "claude_code", "append": "added-word"}
    thinking = {"type": "enabled", "budget_tokens": 2_000}
    messages = await ask("Go.", model="opus", skills=["one"], system_prompt=preset, thinking=thinking)
    assert words() == {"users", "projects", "first", "agents", "added"}
    assert "There is no skill two" in tool_results(messages)[0]
    assert server.requests[-1].body["thinking"]["budget_tokens"] == 2_000


async def test_sandbox_settings(server, project, write, mechanism):
    write("key.txt", "the-key")
    hidden = {"files": [{"path": str(project / "key.txt"), "mode": "mask"}]}
    sandbox = {"enabled": True, "failIfUnavailable": True, "allowUnsandboxedCommands": False, "credentials": hidden}
    outside = use("Bash", command="touch outside", dangerouslyDisableSandbox=True)
    server.play(bash("touch inside"), outside, bash("cat key.txt"))
    _, refused, banned = tool_results(await ask("Go.", sandbox=sandbox))
    assert ("allowUnsandboxedCommands" in refused, "denies it" in banned) == (True, True)
    assert sorted(path.name for path in project.iterdir()) == ["inside", "key.txt"]


def test_every_option_and_method_is_in_the_manual():
    page = (Path(__file__).parents[1] / "docs/from-claude-code.md").read_text(encoding="utf-8")
    names = [field.name for field in dataclasses.fields(ClaudeAgentOptions)]
    names += (name for name in vars(ClaudeSDKClient) if not name.startswith("_"))
    assert [name for name in names if f"`{name}`" not in page] == []


async def test_bypass_keeps_the_programs_limits(server, project, write):
    write("~/.treadle/settings.json", json.dumps({"verify": {"command": "touch checked"}}))
    rules = json.dumps({"permissions": {"ask": ["Edit(b)"]}})
    server.play(*(use("Write", file_path=name, content="x") for name in "ab"))
    fields = {"tools": ["Write", "Browser"], "disallowed_tools": ["WebFetch"], "settings": rules}
    start, *_ = await ask("Go.", permission_mode="bypassPermissions", **fields)
    assert (list(start.data["tools"]), [path.name for path in project.iterdir()]) == (["Write"], ["a"])


def test_skipping_permissions_with_print(server, project, write):
    skipping = ["-p", "--dangerously-skip-permissions", "Go.", "--output-format", "stream-json", "--verbose"]
    server.play(bash("touch a"), bash("touch b"))
    done = treadle(*skipping, *settings(permissions={"ask": ["Bash(touch b)"]}))
    start, *_, result = map(json.loads, done.stdout.splitlines())
    assert (start["permissionMode"], len(result["permission_denials"])) == ("bypassPermissions", 1)
    assert [path.name for path in project.iterdir()] == ["a"]

    assert "has no sandbox" in treadle(*skipping, *settings(sandbox={"enabled": True})).stderr
    assert "would undo" in treadle(*skipping, "--permission-mode=plan").stderr
    assert "is not a rule" in treadle(*skipping, "--disallowedTools=Bash(rm").stderr
    write("~/.claude/settings.json", json.dumps({"permissions": {"disableBypassPermissionsMode": "disable"}}))
    assert "forbids bypassPermissions" in treadle(*skipping).stderr
    assert len(server.requests) == 3


async def test_an_untrusted_projects_guard_is_not_passed_over(server, project, write):
    guard = [{"matcher": "Write", "hooks": [{"type": "command", "command": "exit 2"}]}]
    write(".claude/settings.json", json.dumps({"hooks": {"PreToolUse": guard}}))
    fields = {"setting_sources": ["project"], "allowed_tools": ["Write"]}
    with pytest.raises(ResultError, match="treadle trust"):
        await ask("Go.", **fields)
    assert "could limit the agent" in treadle("-p", "Go.", "--dangerously-skip-permissions").stderr
    assert not server.requests

    server.play(use("Write", file_path="a", content="x"))
    assert "hook blocked it" in tool_results(await ask("Go.", extra_args={"trust": None}, **fields))[0]
    assert treadle("-p", "Go.", "--setting-sources=user").returncode == 0
