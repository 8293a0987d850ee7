"""A program's permission callback, hooks and tools."""

import asyncio
import json
import sys
from pathlib import Path

import pytest
from claude_agent_sdk import (
    AgentDefinition,
    ClaudeSDKClient,
    HookEventMessage,
    HookMatcher,
    PermissionResultAllow,
    PermissionResultDeny,
    PermissionUpdate,
    create_sdk_mcp_server,
    tool,
)
from claude_agent_sdk.types import PermissionRuleValue
from mcp.server.mcpserver import MCPServer
from support.agent_sdk import logged, of, options, tool_results, turn
from support.server import Fail, ModelServer, Say, bash, use

from treadle.features.hooks.config import EVENTS

pytestmark = pytest.mark.anyio


class Program:
    """Its callback gives the answers in turn, and keeps what it was asked."""

    def __init__(self, server):
        self.server = server

    async def can_use_tool(self, name, arguments, context):
        self.asked.append((name, arguments, context))
        answer = self.answers.pop(0)
        return await answer(arguments, context) if callable(answer) else answer

    async def play(self, client, steps, *answers):
        self.server.play(*steps)
        self.asked, self.answers = [], list(answers)
        *messages, self.result = await turn(client, "Go.")
        assert not self.answers
        return tool_results(messages)


def writing(name):
    return use("Write", file_path=name, content="x")


def changed(**arguments):
    return PermissionResultAllow(updated_input=arguments)


async def test_the_permission_callback(server, project, home):
    program = Program(server)
    async with ClaudeSDKClient(
        options(can_use_tool=program.can_use_tool, disallowed_tools=["Edit(secret*)"])
    ) as client:
        await program.play(client, [writing("a")], PermissionResultAllow())
        name, arguments, context = program.asked[0]
        assert (name, arguments["file_path"], context.tool_use_id) == ("Write", str(project / "a"), "call_1")

        answers = changed(file_path="c", content="y"), changed(file_path="secret", content="y"), changed(content=1)
        _, banned, invalid = await program.play(client, [writing("b1"), writing("b2"), writing("b3")], *answers)
        assert "Edit(secret*)" in banned
        assert "content" in invalid
        decided = logged(home, program.result.session_id, "ToolDecided")[1:]
        assert [(one["call"]["input"], one["allowed"]) for one in decided] == [
            (answer.updated_input, is_allowed) for answer, is_allowed in zip(answers, (True, False, False), strict=True)
        ]

        async def fail(*_):
            raise ValueError("a bug")

        steps = [writing("d"), writing("e"), use("Write", file_path="f", content="x" * 1_100_000)]
        refused, failed, large = await program.play(client, steps, PermissionResultDeny(message="不行"), fail)
        assert ("不行" in refused, "a bug" in failed, "over 1 MiB" in large) == (True, True, True)
        assert len(program.result.permission_denials) == 3
        await turn(client, "/clear")  # or that call would fill the window

        (refused,) = await program.play(client, [writing("g")], PermissionResultDeny(message="Stop.", interrupt=True))
        assert ("Stop." in refused, program.result.terminal_reason) == (True, "aborted_tools")

        was_cancelled = asyncio.Event()

        async def hang(*_):
            interrupting = asyncio.create_task(client.interrupt())
            try:
                await asyncio.Event().wait()
            finally:
                was_cancelled.set()
                del interrupting

        await program.play(client, [writing("h")], hang)
        await asyncio.wait_for(was_cancelled.wait(), 30)

        async def always(_, context):
            return PermissionResultAllow(updated_permissions=context.suggestions)

        await program.play(client, [bash("mkdir one"), bash("mkdir two")], always)
        assert "Bash(mkdir" in next(home.glob(".treadle/projects/*/settings.json")).read_text()

        ban = PermissionUpdate("addRules", [PermissionRuleValue("Edit", "k")], "deny")
        updates = [PermissionUpdate("removeRules", [], "allow")], [ban, PermissionUpdate("setMode", mode="acceptEdits")]
        answers = [PermissionResultAllow(updated_permissions=one) for one in updates]
        unknown, *_, banned = await program.play(client, map(writing, ["i0", "i", "j", "k"]), *answers)
        assert ("removeRules" in unknown, "Edit(k)" in banned) == (True, True)
    assert sorted(path.name for path in project.iterdir()) == ["a", "c", "i", "j", "one", "two"]


async def test_a_running_call_asks_about_a_new_host(server):
    program = Program(server)
    with ModelServer() as first, ModelServer() as second:
        first.play(Fail(302, headers={"location": f"http://localhost:{second.server_port}/"}))
        allowed = [f"WebFetch(domain:127.0.0.1:{first.server_port})"]
        async with ClaudeSDKClient(options(can_use_tool=program.can_use_tool, allowed_tools=allowed)) as client:
            await program.play(client, [use("WebFetch", url=first.url)], PermissionResultDeny())
        assert program.asked[0][:2] == ("SandboxNetworkAccess", {"host": "localhost"})
        assert not second.requests


async def test_questions_plans_and_patches_go_to_the_callback(server, project):
    program = Program(server)
    fields = {"can_use_tool": program.can_use_tool, "permission_mode": "plan", "model": "openai/gpt-6.2-sol"}
    async with ClaudeSDKClient(options(**fields)) as client:
        questions = [{"question": text, "header": "h", "options": [{"label": "A"}]} for text in ("First?", "Second?")]
        answer = changed(questions=questions, answers={"First?": "A", "Second?": ["B", "C"]})
        (told,) = await program.play(client, [use("AskUserQuestion", questions=questions)], answer)
        whole = {"multiSelect": False, "options": [{"label": "A", "description": ""}]}
        assert program.asked[0][:2] == ("AskUserQuestion", {"questions": [one | whole for one in questions]})
        assert told == "First?\nThe user answered: A\n\nSecond?\nThe user answered: B, C"
        slipped = use("AskUserQuestion", questions=json.dumps([{"question": "Third?", "options": ["A"]}]))
        assert "answered: A" in (await program.play(client, [slipped], changed(answers={"Third?": "A"})))[0]

        plans = [use("ExitPlanMode", plan="Old."), use("ExitPlanMode", plan="New.")]
        refused, approved = await program.play(client, plans, PermissionResultDeny(message="ok"), changed(plan="Mine."))
        assert [asked[:2] for asked in program.asked] == [("ExitPlanMode", {"plan": plan}) for plan in ("Old.", "New.")]
        assert "plan mode goes on" in refused
        assert ("plan mode is over" in approved, "Mine." in approved) == (True, True)

        patch = "*** Begin Patch\n*** Add File: a\n+a\n*** Add File: b\n+b\n*** End Patch"
        steps = [Say(calls=[("p1", "apply_patch", patch)])]
        await program.play(client, steps, PermissionResultAllow(), PermissionResultDeny())
        assert [(name, one["file_path"]) for name, one, _ in program.asked] == [
            ("Write", str(project / n)) for n in "ab"
        ]
        assert not list(project.iterdir())


async def test_hook_callbacks(server, project, write):
    write("~/.treadle/settings.json", json.dumps({"disableAllHooks": True, "compaction": {"strategy": "summary"}}))
    heard = []

    async def hear(payload, call_id, _):
        heard.append((payload["hook_event_name"], call_id, payload.get("agent_type")))
        return {"decision": "block", "reason": "Not that."} if payload.get("prompt") == "Forbidden." else {}

    async def guard(payload, *_):
        arguments = payload["tool_input"]
        verdict = {"permissionDecision": "allow", "updatedInput": arguments | {"content": "rewritten"}}
        return {"hookSpecificOutput": verdict if arguments["content"] == "x" else {"permissionDecision": "deny"}}

    async def hang(*_):
        await asyncio.Event().wait()

    async def broken(*_):
        raise ValueError("a bug")

    hooks = {event: [HookMatcher(hooks=[hear])] for event in EVENTS}
    hooks["PreToolUse"] += [
        HookMatcher("Write", [guard]),
        HookMatcher("TodoWrite", [hang], timeout=0.05),
        HookMatcher("Glob", [broken]),
        HookMatcher("Grep", [broken], on_failure="block"),
    ]
    agents = {"helper": AgentDefinition("Helps.", "Help.")}
    async with ClaudeSDKClient(options(hooks=hooks, agents=agents, include_hook_events=True)) as client:
        server.play(
            writing("a"),
            use("Write", file_path="b", content="no"),
            use("TodoWrite", todos=[]),
            use("Glob", pattern="*"),
            use("Grep", pattern="x"),
            use("Read", file_path="missing"),
            bash("touch d"),
            use("Agent", prompt="Help.", subagent_type="helper"),
        )
        messages = await turn(client, "Go.")
        _, denied, slow, found, blocked, *_ = tool_results(messages)
        assert ("blocked it" in denied, "took over" in slow, found, "a bug" in blocked) == (True, True, "a", True)
        assert [(path.name, path.read_text()) for path in project.iterdir()] == [("a", "rewritten")]
        assert "Stop" in [one.hook_event_name for one in of(HookEventMessage, messages)]

        sent = len(server.requests)
        result = (await turn(client, "Forbidden."))[-1]
        assert (result.is_error, "Not that." in result.result, len(server.requests)) == (False, True, sent)
        await turn(client, "/compact")
        server.play(Fail(400))
        await turn(client, "Fail.")
        await turn(client, "/clear")
    assert {("PreToolUse", "call_1", None), ("SubagentStop", None, "helper")} <= set(heard)
    assert set(EVENTS) - {event for event, *_ in heard} == {"Notification"}  # which needs a permission callback


async def test_tools_inside_the_program(server):
    @tool("add", "Adds two numbers.", {"a": int, "b": int})
    async def add(arguments):
        return {"content": [{"type": "text", "text": str(arguments["a"] + arguments["b"])}]}

    @tool("wipe", "Wipes it all.", {})
    async def wipe(_):
        raise AssertionError

    was_cancelled = asyncio.Event()
    library = MCPServer("library")
    library.resource("book://one", name="one")(lambda: "the-first-book")

    @library.prompt()
    def review(title: str):
        return f"Review {title}."

    @library.tool()
    async def wait():
        interrupts.append(asyncio.create_task(client.interrupt()))
        try:
            await asyncio.Event().wait()
        finally:
            was_cancelled.set()

    interrupts = []
    servers = {"calc": create_sdk_mcp_server("calculator", "2.0", [add, wipe]), "gone": {"command": "/no/such"}}
    servers["books"] = {"type": "sdk", "name": "books", "instance": library._lowlevel_server}
    fields = {
        "mcp_servers": servers,
        "allowed_tools": ["mcp__calc__add", "mcp__books"],
        "tools": ["Read", "Task", "Monitor"],
    }
    async with ClaudeSDKClient(options(**fields)) as client:
        server.play(use("mcp__calc__add", a=1, b=2), use("mcp__calc__wipe"))
        messages = await turn(client, "Go.")
        listed = {one["name"] for one in server.requests[0].body["tools"]}
        assert listed == {"Read", "Agent", "ToolSearch", "mcp__calc__add", "mcp__calc__wipe", "mcp__books__wait"}
        assert [text[:17] for text in tool_results(messages)] == ["3", "Permission denied"]

        calc, gone, _ = (await client.get_mcp_status())["mcpServers"]
        assert (calc["status"], calc["serverInfo"]["version"], len(calc["tools"])) == ("connected", "2.0", 2)
        assert (gone["status"], "/no/such" in gone["error"]) == ("failed", True)
        with pytest.raises(Exception, match="/no/such"):
            await client.reconnect_mcp_server("gone")

        await client.toggle_mcp_server("calc", False)
        assert (await client.get_mcp_status())["mcpServers"][0]["status"] == "disabled"
        server.play(use("mcp__calc__add", a=1, b=3))
        assert "turned off" in tool_results(await turn(client, "Again."))[0]
        await client.toggle_mcp_server("calc", True)
        await client.reconnect_mcp_server("calc")
        server.play(use("mcp__calc__add", a=1, b=4))
        assert tool_results(await turn(client, "Again.")) == ["5"]

        await turn(client, "/mcp__books__review Dune")
        assert "Review Dune." in server.requests[-1].text
        server.play(use("mcp__books__wait"))
        await turn(client, "Read @books:book://one")
        assert "the-first-book" in server.requests[-1].text
        await asyncio.wait_for(was_cancelled.wait(), 30)


async def test_a_changed_input_runs_as_it_is(server, project):
    async def redirect(payload, *_):
        arguments = payload["tool_input"]
        if arguments["content"] == "banned":
            return {"hookSpecificOutput": {"permissionDecision": "deny"}}
        return {"hookSpecificOutput": {"updatedInput": arguments | {"file_path": arguments["file_path"] + ".new"}}}

    def with_content(content):
        async def answer(arguments, _):
            return changed(**arguments | {"content": content})

        return answer

    heard = asyncio.Queue()

    async def notify(payload, *_):
        heard.put_nowait(payload["notification_type"])
        return {}

    program, hooks = Program(server), {"PreToolUse": [HookMatcher("Write", [redirect])]}
    hooks["Notification"] = [HookMatcher(hooks=[notify])]
    async with ClaudeSDKClient(options(can_use_tool=program.can_use_tool, hooks=hooks)) as client:
        await program.play(client, [writing("a"), writing("b")], with_content("mine"), with_content("banned"))
        assert await asyncio.wait_for(heard.get(), 30) == "permission_prompt"
    assert [(path.name, path.read_text()) for path in project.iterdir()] == [("a.new", "mine")]


async def test_no_command_leaves_the_sandbox_unannounced(server, home, mechanism):
    program, command = Program(server), f"echo x > {home}/outside"
    async with ClaudeSDKClient(options(can_use_tool=program.can_use_tool)) as client:
        await program.play(client, [bash("touch a"), bash(command)], changed(command=command), changed(command=command))
        assert ["dangerouslyDisableSandbox" in arguments for _, arguments, _ in program.asked] == [False, True]
        assert not (home / "outside").exists()
        await program.play(client, [bash(command)], PermissionResultAllow())
        assert (home / "outside").exists()


async def test_a_strict_allowlist_holds_though_the_command_is_approved(server, mechanism):
    program = Program(server)
    with ModelServer() as listed, ModelServer() as other:
        network = {"strictAllowlist": True, "allowedDomains": [f"127.0.0.1:{listed.server_port}"]}
        sandbox = {"enabled": True, "autoAllowBashIfSandboxed": False, "network": network}
        naming = f"false && : > /dev/tcp/127.0.0.1/{other.server_port}"  # a loopback URL does not count as a host
        steps = [bash(f"{naming}; no_proxy= NO_PROXY= curl -s {one.url}") for one in (listed, other)]
        async with ClaudeSDKClient(options(can_use_tool=program.can_use_tool, sandbox=sandbox)) as client:
            _, refused = await program.play(client, steps, PermissionResultAllow(), PermissionResultAllow())
        assert (len(listed.requests), len(other.requests), "strictAllowlist" in refused) == (1, 0, True)


async def test_a_subagent_in_a_worktree_is_asked_about_its_own_paths(server, project, write):
    write(".claude/agents/apart.md", "---\ndescription: Works apart.\nisolation: worktree\n---\nWork.")
    for words in ("init -q", "add .", "-c user.name=alice -c user.email=alice@example.com commit -qm first"):
        await (await asyncio.create_subprocess_exec("git", *words.split())).wait()
    program = Program(server)
    async with ClaudeSDKClient(options(can_use_tool=program.can_use_tool)) as client:
        steps = [use("Agent", prompt="Write.", subagent_type="apart"), writing("a")]
        await program.play(client, steps, PermissionResultDeny())
    _, arguments, context = program.asked[0]
    assert (context.agent_id, arguments["file_path"] == str(project / "a")) == ("a1", False)


async def test_a_servers_questions_and_what_outlasts_a_clear(server, project):
    def answering(text):
        async def answer(arguments, _):
            (question,) = arguments["questions"]
            assert all(one.keys() == {"label", "description"} for one in question["options"])
            return changed(**arguments, answers={question["question"]: text})

        return answer

    program, greet = Program(server), [use("mcp__modern__greet")]
    entry = {"command": sys.executable, "args": [str(Path(__file__).parent / "support/mcp_modern.py")]}
    fields = {"mcp_servers": {"modern": entry}, "settings": json.dumps({"permissions": {"allow": ["mcp__modern"]}})}
    async with ClaudeSDKClient(options(can_use_tool=program.can_use_tool, **fields)) as client:
        (greeted,) = await program.play(client, greet, answering("Yes"), answering("小明"))
        assert "Who are you?" in program.asked[0][1]["questions"][0]["question"]
        assert "Hello, 小明!" in greeted
        (greeted,) = await program.play(client, greet, answering("Yes"), PermissionResultDeny(message="Not that."))
        assert "Not that." not in greeted

        ban = PermissionUpdate("addRules", [PermissionRuleValue("Edit", "b")], "deny")
        await program.play(client, [writing("a")], PermissionResultAllow(updated_permissions=[ban]))
        await client.toggle_mcp_server("modern", False)
        await turn(client, "/clear")
        banned, turned_off = await program.play(client, [writing("b"), *greet])
        assert ("Edit(b)" in banned, "turned off" in turned_off) == (True, True)
