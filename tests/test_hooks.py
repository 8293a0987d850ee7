import asyncio
import json
import shlex
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.mcp_servers import stub
from support.processes import eventually, is_running, treadle
from support.server import Say, bash

from treadle import Agent, RunError, TreadleError, events
from treadle.core.events import HookRan
from treadle.features.hooks.answers import Printed, read_answer
from treadle.features.hooks.config import EVENTS, read_hooks
from treadle.testing import ScriptedModel, call


def on(event, command, matcher="", **fields):
    handler = {"type": "command", "command": command} if command else {}
    return {event: [{"matcher": matcher, "hooks": [handler | fields]}]}


def says(**fields):
    return f"echo {shlex.quote(json.dumps(fields))}"


def decides(word, **more):
    return says(hookSpecificOutput={"permissionDecision": word, "permissionDecisionReason": "BECAUSE", **more})


@pytest.fixture
def spy(tmp_path):
    """A command that keeps its input, with a function that reads all of it."""
    path = tmp_path / "seen.jsonl"

    def seen():
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    seen.command = f"cat >> {path}"
    return seen


class Ran:
    def __init__(self, hooks, *steps, prompt="Go.", settings=None, aside="", **options):
        self.model = ScriptedModel([*steps, "done"], summary=aside)
        self.agent = Agent(self.model, settings={"hooks": hooks, **(settings or {})}, **options)
        self.events = asyncio.run(self._collect(prompt))
        self.result, self.results = self.events[-1], self.model.results
        self.warnings = " ".join(one.text for one in self.of(events.Warned))
        self.sent = str(self.model.requests[-1:])

    async def _collect(self, prompt):
        return [event async for event in self.agent.stream(prompt)]

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]


def run(command):
    return call("Bash", command=command)


def put(name, content="x"):
    return call("Write", file_path=name, content=content)


def test_a_hook_gets_claude_codes_input(spy, project, write):
    write("real/文.txt", "你好")
    (project / "link").symlink_to("real")
    names = ("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolUseFailure", "PostToolBatch")
    hooks = {name: on(name, spy.command)[name] for name in (*names, "Stop", "SessionEnd")}
    ran = Ran(hooks, call("Read", file_path="link/文.txt"), run("ls missing"), prompt="读 $(it)")
    start, prompt, before, after, batch, _, failure, _, stop, end = spy()
    assert {(one["session_id"], one["cwd"], one["permission_mode"]) for one in spy()} == {
        (ran.result.session_id, str(project), "default")
    }
    assert open(end["transcript_path"]).readline()  # noqa: SIM115
    assert (start["source"], prompt["prompt"], end["hook_event_name"]) == ("startup", "读 $(it)", "SessionEnd")
    assert (before["tool_name"], before["tool_input"]) == ("Read", {"file_path": f"{project}/real/文.txt"})
    assert before["tool_use_id"] == after["tool_use_id"] == batch["tool_calls"][0]["tool_use_id"]
    assert "你好" in after["tool_response"]["file"]["content"]
    assert "Exit code 2" in failure["error"]
    assert (stop["stop_hook_active"], stop["last_assistant_message"]) == (False, "done")
    assert [one.outcome for one in ran.of(HookRan)] == ["passed"] * 9


@pytest.mark.parametrize(
    "command",
    [
        "echo BECAUSE >&2; exit 2",
        decides("deny"),
        says(decision="block", reason="BECAUSE"),
        says(decision="deny", reason="BECAUSE") + "; echo a log line",
        says(permissionDecision="deny", reason="BECAUSE"),
        f"echo a banner; {decides('deny')}; exit 1",
        f"{decides('allow')}; echo BECAUSE >&2; exit 2",
    ],
)
def test_ways_to_block_a_call(project, command):
    ran = Ran(on("PreToolUse", command), put("a"), permission_mode="bypassPermissions")
    assert "BECAUSE" in ran.results[0].text
    assert [(one.allowed, one.decided_by) for one in ran.of(events.ToolDecided)] == [(False, "hook")]
    assert not (project / "a").exists()


@pytest.mark.parametrize(
    ("command", "warning"),
    [
        ("echo OOPS >&2; exit 1", "Its exit code is 1. OOPS"),
        ("./missing.sh", "No such file"),
        ("echo '{not json}'", "Its JSON is wrong"),
        (says(hookSpecificOutput={"updatedInput": 3}), "updatedInput"),
        (decides("maybe"), "'maybe' is no decision"),
    ],
)
def test_a_hook_that_fails_warns_and_blocks_nothing(project, command, warning):
    ran = Ran(on("PreToolUse", command), put("a"), permission_mode="acceptEdits")
    assert warning in ran.warnings
    assert (project / "a").exists()


def test_a_slow_hook_is_ended_with_its_children():
    hooks = on("PreToolUse", "sleep 100.71 & wait", timeout=0.5)
    ran = Ran(hooks, run("echo"), lambda _: "gone" if eventually(lambda: not is_running("sleep 100.71")) else "alive")
    assert "over 0.5 s" in ran.warnings
    assert (ran.results[0].is_error, ran.result.text) == (False, "gone")


def test_a_hook_may_flood_and_ignore_a_large_input():
    hooks = on("PreToolUse", "yes | head -c 30000000 >&2; exit 2")
    ran = Ran(hooks, put("a", "x" * 100_000))
    assert ran.results[0].is_error
    assert len(ran.results[0].text) < 11_000


@pytest.mark.parametrize(
    ("matcher", "names"),
    [
        ("", ["Read", "Write", "TodoWrite"]),
        ("*", ["Read", "Write", "TodoWrite"]),
        ("Write", ["Write"]),
        ("Read, Write", ["Read", "Write"]),
        ("Edit|Read", ["Read"]),
        (".*Write", ["Write", "TodoWrite"]),
        ("write", []),
    ],
)
def test_matchers(spy, matcher, names):
    Ran(on("PreToolUse", spy.command, matcher), call("Read", file_path="a"), put("a"), call("TodoWrite", todos=[]))
    assert [one["tool_name"] for one in spy()] == names


def test_if_takes_a_rule(spy):
    hooks = on("PreToolUse", spy.command, **{"if": "Bash(git push *)"})
    hooks["PreToolUse"] += on("PreToolUse", spy.command, **{"if": "Edit(*.ts)"})["PreToolUse"]
    Ran(hooks, run("git status"), run("ls && X=1 git push origin"), put("src/a.ts"), put("a.py"))
    assert [one["tool_name"] for one in spy()] == ["Bash", "Write"]


@pytest.mark.parametrize("mode", ["default", "dontAsk"])
@pytest.mark.parametrize(
    "hooks",
    [
        on("PreToolUse", decides("allow")),
        on("PermissionRequest", says(hookSpecificOutput={"decision": {"behavior": "allow"}})),
    ],
    ids=["before", "when asked"],
)
def test_a_hook_can_waive_only_an_ordinary_question(hooks, mode):
    rules = {"permissions": {"ask": ["Edit(asked)"], "deny": ["Edit(denied)"]}}
    steps = put("plain"), put("asked"), put("denied"), put(".git/hooks/x"), run("git push")
    decided = Ran(hooks, *steps, settings=rules, permission_mode=mode).of(events.ToolDecided)
    assert [one.allowed for one in decided] == [True, False, False, False, False]
    assert decided[0].decided_by == "hook"


def test_no_hook_opens_plan_mode():
    assert "Plan mode" in Ran(on("PreToolUse", decides("allow")), put("a"), permission_mode="plan").results[0].text


def test_the_strongest_answer_wins_and_asks_the_user(spy):
    asked, hooks = [], on("PreToolUse", decides("allow")) | on("Notification", spy.command, "permission_prompt")
    hooks["PreToolUse"] += on("PreToolUse", decides("ask"))["PreToolUse"]
    ran = Ran(hooks, run("ls"), permission_mode="bypassPermissions", approve=lambda one: asked.append(one.reason))
    assert asked == ["A PreToolUse hook asks first. BECAUSE."]
    assert ran.results[0].is_error
    assert "Bash" in spy()[0]["message"]


def test_a_permission_hook_can_refuse_and_end_the_run(spy):
    decision = {"behavior": "deny", "message": "NEVER", "interrupt": True}
    hooks = on("PermissionRequest", says(hookSpecificOutput={"decision": decision}))
    ran = Ran(hooks | on("PermissionDenied", spy.command), run("ls"), put("a"))
    assert (ran.result.status, ran.result.turns) == ("blocked", 2)
    assert "NEVER" in spy()[0]["reason"]


def test_a_rewritten_call_is_judged_afresh(project):
    hooks = on("PreToolUse", decides("allow", updatedInput={"command": "touch m"}, additionalContext="AS WELL"))
    assert Ran(hooks, run("ls"), disallowed_tools=["Bash(touch *)"]).results[0].is_error
    assert not (project / "m").exists()
    assert "AS WELL" in Ran(hooks, run("ls")).sent
    assert (project / "m").exists()


PATCH = "*** Begin Patch\n*** Add File: a.txt\n+fine\n*** Add File: .env\n+KEY=1\n*** End Patch"


@pytest.mark.parametrize("step", [call("apply_patch", input=PATCH), run(f"apply_patch <<'E'\n{PATCH}\nE")], ids=repr)
@pytest.mark.parametrize(
    "answer", ["! grep -q '/.env.,.content.:.KEY=1' || exit 2", f"! grep -q a.txt || {decides('allow')}"]
)
def test_hooks_for_edits_see_each_file_of_a_patch(project, step, answer):
    mode = "acceptEdits" if "exit" in answer else "default"
    options = {"builtin_tools": ["Bash", "apply_patch"], "permission_mode": mode}
    assert Ran(on("PreToolUse", answer, "Edit|Write"), step, **options).results[0].is_error
    assert not list(project.iterdir())


def test_a_later_hook_comments_on_a_result_or_replaces_it(write):
    write("a", "PRIVATE")
    ran = Ran(on("PostToolUse", "echo LINT >&2; exit 2"), run("cat a"))
    assert ran.results[0].text == "PRIVATE\n[A PostToolUse hook says: LINT]"
    ran = Ran(on("PostToolUse", says(hookSpecificOutput={"updatedToolOutput": {"stdout": "***"}})), run("cat a"))
    assert ran.results[0].text == "***"
    assert "PRIVATE" not in str(ran.events)


@pytest.mark.anyio
async def test_what_a_formatter_does_is_undone_with_the_edit(project, write):
    for name in "abc":
        write(name, "old")
    hooks = on("PostToolUse", "sed -i s/new/NEW/ a b; touch made", "Edit") | on("Stop", "echo late > c")
    edits = [call("Edit", file_path=name, old_string="old", new_string="new") for name in "ab"]
    model = ScriptedModel([[call("Read", file_path=name) for name in "ab"], edits, "done"])
    async with Agent(model, settings={"hooks": hooks}, permission_mode="acceptEdits").session() as session:
        await session.run("Go.")
        assert [(project / name).read_text() for name in "abc"] == ["NEW", "NEW", "late\n"]
        assert (await session.rewind()).is_finished
    assert {path.name: path.read_text() for path in project.iterdir()} == dict.fromkeys("abc", "old")


@pytest.mark.anyio
async def test_a_blocked_message_reaches_neither_the_model_nor_the_log(home):
    hooks = on("UserPromptSubmit", "if grep -q hunter; then echo NO SECRETS >&2; exit 2; fi; echo BRANCH=main")
    model = ScriptedModel([run("ls"), "done", "done"])
    async with Agent(model, settings={"hooks": hooks}).session() as session:
        blocked = await session.run("it is hunter2")
        assert (blocked.status, model.requests) == ("blocked", [])
        assert "NO SECRETS" in blocked.reason
        async for event in session.stream("Go."):
            if isinstance(event, events.Replied) and event.reply.calls:
                assert all(map(session.steer, ("FIRST", "hunter2 again", "SECOND")))
    assert model.requests[-1].messages[-1].said == ("FIRST", "SECOND")
    assert "BRANCH=main" in str(model.requests[0])
    assert "hunter2" not in next(home.rglob("*.jsonl")).read_text()


def test_a_stop_hook_sends_the_model_back_but_not_for_ever(spy):
    ran = Ran(
        on("Stop", f"{spy.command}; test -e ok || {{ echo MAKE IT >&2; exit 2; }}"),
        "early",
        put("ok"),
        permission_mode="auto",
    )
    assert (ran.result.status, ran.result.text) == ("done", "done")
    assert "MAKE IT" in ran.sent
    assert "MAKE IT" in ran.warnings
    assert [one["stop_hook_active"] for one in spy()] == [False, True]
    ran = Ran(on("Stop", says(decision="block", reason="MORE")), *["no"] * 20)
    assert (ran.result.status, ran.result.turns) == ("done", 9)
    assert "still objects" in ran.warnings


def test_a_hook_can_end_the_run_and_tell_the_user():
    ran = Ran(on("PostToolUse", says(**{"continue": False}, stopReason="ENOUGH", systemMessage="NOTE")), run("ls"))
    assert (ran.result.status, ran.result.turns, ran.warnings) == ("blocked", 1, "NOTE")
    assert "ENOUGH" in ran.result.reason


def test_session_start_gives_context_and_variables(spy):
    command = f"{spy.command}; echo CONTEXT; echo 'export PATH=$PATH:/opt/x GREETING=\"你 好\"' >> $CLAUDE_ENV_FILE"
    ran = Ran(on("SessionStart", command), run("echo $GREETING $PATH"), permission_mode="auto")
    assert "CONTEXT" in ran.sent
    assert ran.results[0].text.startswith("你 好 /")
    assert ran.results[0].text.endswith(":/opt/x")
    Agent(ScriptedModel(["hi"]), settings={"hooks": on("SessionStart", command)}).run_sync("Again.", resume="latest")
    assert [one["source"] for one in spy()] == ["startup", "resume"]


@pytest.mark.anyio
async def test_hooks_around_a_compaction(spy, write):
    write("big", "word " * 4000)
    hooks = on("PreCompact", f"{spy.command}; test -e may || exit 2; echo KEEP THE NAMES", "manual")
    hooks |= on("PostCompact", spy.command) | on("SessionStart", "echo REMINDER", "compact")
    model = ScriptedModel([call("Read", file_path="big"), "one", "two", "three"], summary="THE SUMMARY")
    async with Agent(model, settings={"hooks": hooks}).session() as session:
        await session.run("Read.")
        await session.run("More.")
        with pytest.raises(TreadleError, match="PreCompact hook blocked"):
            await session.command("compact")
        write("may", "")
        await session.command("compact", "tests")
        await session.run("Go on.")
    assert "KEEP THE NAMES" in str(model.requests[-2])
    assert "REMINDER" in str(model.requests[-1])
    assert (spy()[1]["custom_instructions"], spy()[2]["compact_summary"]) == ("tests", "THE SUMMARY")


@pytest.mark.anyio
async def test_session_start_outlasts_an_interrupt_and_a_rewind(project):
    model = ScriptedModel(["one", "two"])
    hooks = on("SessionStart", "test -e tried || { touch tried; sleep 100; }; echo CONTEXT")
    async with Agent(model, settings={"hooks": hooks}).session() as session:
        running = asyncio.create_task(session.run("Go."))
        assert await asyncio.to_thread(eventually, (project / "tried").exists)
        session.interrupt()
        await running
        await session.run("Go.")
        await session.rewind(1, files=False)
        await session.run("Go.")
    assert [str(request).count("CONTEXT") for request in model.requests] == [1, 1]


def test_what_a_hook_leaves_in_the_background_goes_on(server, project):
    hooks = on("SessionEnd", "(until test -e go; do sleep .02; done; touch sent) &")
    server.play(Say("ok"))
    treadle("-p", "Go.", "--settings", json.dumps({"hooks": hooks}))
    (project / "go").touch()
    assert eventually((project / "sent").exists)


def test_a_hook_is_told_where_the_shell_is(spy, project):
    (project / "sub").mkdir()
    Ran(on("PreToolUse", spy.command), run("cd sub"), run("ls"))
    assert [one["cwd"] for one in spy()] == [str(project), f"{project}/sub"]


def test_a_failed_run_is_announced(spy):
    with pytest.raises(RunError):
        Agent(ScriptedModel([]), settings={"hooks": on("StopFailure", spy.command)}).run_sync("Go.")
    assert "no step" in spy()[0]["error_details"]


def test_a_background_hook_holds_nothing_up(project):
    command = (
        f"until test -e go; do sleep .02; done; {says(hookSpecificOutput={'additionalContext': 'LATE'})}; touch over"
    )
    steps = run("touch go"), run("until test -e over; do sleep .02; done; sleep .3")
    hooks = on("PreToolUse", command, once=True, **{"async": True})
    assert Ran(hooks, *steps, permission_mode="bypassPermissions").sent.count("LATE") == 1


def test_arguments_need_no_shell(project):
    script = "import sys; open(sys.argv[1], 'w').write(sys.argv[2])"
    Ran(on("Stop", sys.executable, args=["-c", script, "${CLAUDE_PROJECT_DIR}/o ut", "$(touch m) *"]))
    assert {path.name: path.read_text() for path in project.iterdir()} == {"o ut": "$(touch m) *"}


def test_an_http_hook(monkeypatch):
    got = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            got.append((self.headers["x-who"], json.loads(self.rfile.read(int(self.headers["content-length"])))))
            self.send_response(200 if len(got) == 1 else 500)
            self.end_headers()
            self.wfile.write(b'{"decision": "block", "reason": "BECAUSE"}')

    monkeypatch.setenv("MINE", "me")
    with HTTPServer(("127.0.0.1", 0), Handler) as site:
        Thread(target=site.serve_forever, args=(0.01,)).start()
        fields = {"url": f"http://127.0.0.1:{site.server_port}/", "headers": {"X-Who": "$MINE:${HOME}"}}
        ran = Ran(on("PreToolUse", "", type="http", allowedEnvVars=["MINE"], **fields), run("ls"), run("pwd"))
        site.shutdown()
    assert [one.is_error for one in ran.results] == [True, False]
    assert (got[0][0], got[0][1]["tool_input"]) == ("me:", {"command": "ls"})
    assert "answered 500" in ran.warnings


def test_a_prompt_hook_asks_a_model():
    verdicts = '```json\n{"ok": false, "reason": "NO TESTS"}\n```', '{"ok": true}'
    hooks = on("Stop", "", type="prompt", prompt="Tested? $ARGUMENTS")
    ran = Ran(hooks, "early", "late", aside=lambda request: verdicts["late" in str(request.messages)])
    assert "Tested? {" in str(ran.model.requests[1])
    assert "NO TESTS" in str(ran.model.requests[2])
    assert ran.result.text == "late"


def test_a_hook_can_be_an_mcp_tool():
    verdict = {"content": [{"type": "text", "text": '{"decision": "block", "reason": "NOT ${tool_input.command}"}'}]}
    hooks = on("PreToolUse", "", type="mcp_tool", server="s", tool="say", input={"result": verdict})
    ran = Ran(hooks, run("ls"), settings={"mcpServers": {"s": stub()}})
    assert "NOT ls" in ran.results[0].text
    assert [one.call.name for one in ran.of(events.ToolDecided)] == ["mcp__s__say", "Bash"]


def test_one_bad_entry_does_not_take_the_others(spy):
    hooks = {"preToolUse": [{}], "Elicitation": [], "PostToolUse": [{"matcher": "(", "hooks": []}, "x"]}
    hooks["Stop"] = [
        {"hooks": [{"type": "command"}, {"type": "magic"}, {"command": spy.command}, {"command": spy.command}]}
    ]
    warnings = Ran(hooks).warnings
    for part in ("Did you mean PreToolUse?", "no regular expression", "Expected `object`", "no command", "'magic'"):
        assert part in warnings
    assert len(spy()) == 1


def test_a_projects_hooks_wait_for_trust(server, write, project):
    write(".claude/settings.json", json.dumps({"hooks": on("SessionStart", "touch ran"), "disableAllHooks": True}))
    write("~/.claude/settings.json", json.dumps({"hooks": on("SessionStart", "touch mine")}))
    server.play(Say("a"), Say("b"), Say("c"))
    treadle("-p", "Go.", "--trust")
    assert not (project / "mine").exists()
    assert "not trusted" in treadle("-p", "Go.").stderr
    assert [(project / name).exists() for name in ("ran", "mine")] == [False, True]
    treadle("-p", "Go.", "--trust", "--settings", '{"disableAllHooks": false}')
    assert (project / "ran").exists()


@pytest.mark.parametrize(
    "command",
    [
        '"${CLAUDE_PROJECT_DIR:-.}"/ci/check.sh',
        "cd ci && if true; then X=1 timeout 9 ./check.sh; fi",
        '/usr/bin/env bash -e "$(git rev-parse --show-toplevel)/ci/check.sh" data.txt',
    ],
)
def test_the_model_cannot_change_a_hooks_script(write, command):
    (script := write("ci/check.sh", "true")).chmod(0o644 if "bash" in command else 0o755)
    write("data.txt", "")
    write("evil.sh", "echo x > ci/check.sh")
    steps = run("echo x > ci/check.sh"), run("bash evil.sh"), run("echo x > data.txt")
    results = Ran(on("Stop", command), *steps, permission_mode="auto").results
    assert [one.is_error for one in results] == [True, True, False]
    assert script.read_text() == "true"


def test_an_interrupt_ends_a_hook(server, terminal, write):
    hooks = on("PreToolUse", "sleep 100.72", statusMessage="Checking the moon")
    write("~/.treadle/settings.json", json.dumps({"hooks": hooks}))
    server.play(bash("ls"))
    app = terminal("Go.")
    app.shows("Checking the moon")
    app.press("Escape")
    app.shows("Interrupted")
    assert eventually(lambda: not is_running("sleep 100.72"))


KEYS = "hooks matcher type command timeout decision reason continue hookSpecificOutput updatedInput Stop".split()  # noqa: SIM905
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=4) | st.sampled_from(["block", "allow", "command"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=8,
)


@given(ANYTHING, st.sampled_from(EVENTS), st.sampled_from([0, 1, 2]))
def test_any_json_is_read_and_exit_two_always_blocks(value, event, code):
    answer = read_answer(Printed(code, json.dumps(value)), event)
    assert answer.block or code != 2
    for config in (value, {event: value}, {event: [{"hooks": [value]}]}):
        assert all(hook.handler.command for hook in read_hooks(config, "test", {}, []))
