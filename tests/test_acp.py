import asyncio
import base64
import json
import os
import signal
from pathlib import Path

import pytest
from acp import RequestError
from support.acp_client import FORMS, Editor, editor_with, embedded, link, until
from support.mcp_servers import RemoteServer, stub
from support.media import picture
from support.processes import TREADLE, eventually, is_running, treadle
from support.server import Fail, ModelServer, Say, bash

from treadle.app.language import choose_language
from treadle.core.errors import ModelError
from treadle.testing import call

pytestmark = pytest.mark.anyio

BYPASS = {"permission_mode": "bypassPermissions"}
EDIT = call("Edit", file_path="a.py", old_string="line 9\n", new_string="nine\n")
LINES = "".join(f"line {number}\n" for number in range(1, 20))
QUESTION = {"question": "Which colour?", "options": ["red", "blue", "green"]}


@pytest.fixture(autouse=True)
def no_stray_errors(caplog):
    yield
    choose_language("en")
    assert [record.getMessage() for record in caplog.get_records("call") if record.levelname == "ERROR"] == []


def sent(editor):
    return repr(editor.model.requests[-1].messages)


def words_of(card):
    return "\n".join(one["content"]["text"] for one in card["content"] if one["type"] == "content")


def option(state, name):
    return next(one for one in state.config_options if one.id == name)


def gateway(server):
    provider = {"baseUrl": server.url, "wire": "messages", "keyVariable": "GATEWAY_KEY"}
    return {"model": "gateway/any", "providers": {"gateway": provider}}


async def never():
    await asyncio.Event().wait()


@pytest.mark.parametrize("ending", ["close", "signal"])
async def test_a_real_process_streams_and_leaves_nothing(server, project, write, ending):
    nap = f"sleep 87.{os.getpid()}"
    server.play(Say("你好，世界", thinking="Let me see.", piece=2), bash(f"echo begun; {nap}"))
    flags = ["--model", "claude-sonnet-5-6", "--permission-mode", "bypassPermissions"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(*TREADLE, "acp", *flags, cwd="/", **pipes)
    try:
        process.stdin.write(b'not json\n{"jsonrpc":"2.0","method":"no/such"}\n')
        await (editor := Editor()).connect(process.stdin, process.stdout, {"session": {"notices": {}}})
        await editor.new()
        assert await editor.send("Hello") == "end_turn"
        assert [one["content"]["text"] for one in editor.of("agent_message_chunk")] == ["你好", "，世", "界"]
        assert editor.text("agent_thought_chunk") == "Let me see."
        assert "no sandbox" in editor.of("notice")[0]["title"]
        usage = editor.of("usage_update")[-1]
        assert 0 < usage["used"] < usage["size"]
        assert usage["cost"]["amount"] > 0

        working = asyncio.create_task(editor.send("Wait"))
        await until(lambda: any("begun" in words_of(card) for card in editor.cards if "content" in card))
        assert editor.cards[0]["status"] == "in_progress"
        process.stdin.close() if ending == "close" else process.terminate()
        assert await asyncio.wait_for(process.wait(), 60) == (0 if ending == "close" else 128 + signal.SIGTERM)
        await asyncio.gather(working, editor.agent.close(), return_exceptions=True)
    finally:
        if process.returncode is None:
            process.kill()
    assert b"Traceback" not in await process.stderr.read()
    assert eventually(lambda: not is_running(nap))
    assert '"status":"interrupted"' in next(Path.home().rglob(f"{editor.id}.jsonl")).read_text().splitlines()[-1]


def test_it_says_what_starts_it():
    assert "--login needs a terminal" in treadle("acp", "--login").stderr


def test_login_stores_a_key(terminal, server, home):
    app = terminal("acp", "--settings", json.dumps(gateway(server)), "--login").asks("Which model?").press("1")
    app.shows("Paste your GATEWAY_KEY").enter("a-typed-key-0123").sees("exit=0 sane")
    assert "a-typed-key-0123" in next(home.rglob("*key*.json")).read_text()


async def test_cards_come_from_effects(write, project):
    path = str(write("a.py", LINES))
    patch = "*** Begin Patch\n*** Delete File: new.txt\n*** End Patch"
    steps = [
        call("Read", file_path="a.py"),
        call("Grep", pattern="line 3"),
        EDIT,
        call("Write", file_path="new.txt", content="```\n"),
        call("Bash", command="cat new.txt; echo more >> new.txt; exit 3"),
        call("Read", file_path="new.txt"),
        call("apply_patch", input=patch),
        call("TodoWrite", todos=[{"content": "测试", "status": "in_progress"}]),
        call("Nonesuch"),
        "Done.",
    ]
    tools = ["Read", "Grep", "Edit", "Write", "Bash", "apply_patch", "TodoWrite"]
    async with editor_with(steps, builtin_tools=tools, **BYPASS) as editor:
        assert await editor.send("Go") == "end_turn"
    read, search, edit, new, command, _, deletion, _, wrong = cards = editor.cards
    assert [card["kind"] for card in cards] == "read search edit edit execute read delete think other".split()  # noqa: SIM905
    assert (read["title"], read["locations"], search["locations"]) == ("Read a.py", [{"path": path}], [])
    assert edit["locations"] == [{"path": path, "line": 9}]
    assert edit["content"] == [
        {"type": "diff", "path": path, "oldText": LINES, "newText": LINES.replace("line 9", "nine")}
    ]
    assert new["content"] == [{"type": "diff", "path": f"{project}/new.txt", "newText": "```\n"}]
    assert words_of(command).startswith("````\n```\n")
    assert command["content"][-1]["newText"] == deletion["content"][0]["oldText"] == "```\nmore\n"
    assert [card for card in cards if card["status"] != "completed"] == [command, wrong]
    assert editor.of("plan")[-1]["entries"] == [{"content": "测试", "status": "in_progress", "priority": "medium"}]


async def test_approvals(write, project):
    path = write("a.py", LINES)
    again = [call("Write", file_path="b.txt", content=text) for text in "12"]
    async with editor_with([EDIT, EDIT, *again, call("Bash", command="git push"), "Done."]) as editor:
        editor.answers = ["reject", "allow", "allow_project", "an option that was not offered"]
        assert await editor.send("Go") == "end_turn"
    first, _, _, push = editor.asked
    assert first["content"][0] == {
        "type": "diff",
        "path": str(path),
        "oldText": LINES,
        "newText": LINES.replace("line 9", "nine"),
    }
    assert [one.kind for one in first["options"].values()] == ["allow_once", *["allow_always"] * 2, "reject_once"]
    assert (push["title"], "High risk" in words_of(push)) == ("git push", True)
    assert [card["status"] for card in editor.cards] == ["failed", *["completed"] * 3, "failed"]
    assert "Edit(" in treadle("permissions").stdout
    assert (project / "b.txt").read_text() == "2"


async def test_a_further_host_has_a_card_of_its_own():
    with ModelServer() as first, ModelServer() as second:
        first.play(Fail(302, headers={"location": second.url}))
        async with editor_with([call("WebFetch", url=first.url), "Done."]) as editor:
            editor.answers = ["allow", "reject"]
            await editor.send("Go")
    assert [(card["kind"], card["status"]) for card in editor.cards] == [("fetch", "failed")] * 2
    assert editor.asked[1]["title"] == f"WebFetch → 127.0.0.1:{second.server_port}"
    assert not second.requests


async def test_an_editor_that_cannot_ask_refuses(write):
    def fail():
        raise RequestError(-32603, "no window")

    path = write("a.py", LINES)
    async with editor_with([EDIT, "Done."]) as editor:
        editor.answers = [fail]
        await editor.send("Go")
    assert path.read_text() == LINES
    assert "no window" in editor.text()


@pytest.mark.parametrize("way", ["cancel", "dismiss"])
async def test_cancelling_ends_an_approval(write, way):
    path, withdrawn = write("a.py", LINES), []

    async def wait():
        try:
            await never()
        finally:
            withdrawn.append(True)

    async with editor_with([EDIT, "Next."]) as editor:
        editor.answers = [wait if way == "cancel" else None]
        working = asyncio.create_task(editor.send("Go"))
        if way == "cancel":
            await until(lambda: editor.asked)
            await editor.agent.cancel(editor.id)
            await until(lambda: withdrawn)
        assert await working == "cancelled"
        assert [card["status"] for card in editor.cards] == ["failed"]
        assert await editor.send("Again") == "end_turn"
    assert editor.model.results[0].text.startswith("Not run" if way == "cancel" else "Permission denied")
    assert (path.read_text(), editor.text()) == (LINES, "Next.")


@pytest.mark.parametrize("way", ["cancel", "dismiss"])
@pytest.mark.parametrize("step", [call("ExitPlanMode", plan="# Do"), call("AskUserQuestion", questions=[QUESTION])])
async def test_a_plan_or_question_that_is_cancelled_has_a_known_outcome(step, way):
    async with editor_with([step, "Next."], permission_mode="plan") as editor:
        editor.answers = [(lambda: editor.agent.cancel(editor.id)) if way == "cancel" else None]
        assert await editor.send("Go") == "cancelled"
        await editor.send("Again")
    assert editor.model.results[0].text == "Not run: the run ended before the user answered."


async def test_a_prompt_steers_a_run_or_follows_one_that_is_cancelled(write):
    write("a.py", LINES)
    async with editor_with([EDIT, EDIT, "Third."]) as editor:
        editor.answers = [(gate := asyncio.Future()), never]
        first = asyncio.create_task(editor.send("Go"))
        await until(lambda: editor.asked)
        second = asyncio.create_task(editor.send("Use tabs"))
        await editor.agent.list_sessions()
        gate.set_result("reject")
        await until(lambda: editor.asked[1:])
        assert "Use tabs" in sent(editor)
        await editor.agent.cancel(editor.id)
        assert await asyncio.gather(editor.send("Other"), first, second) == ["end_turn", "cancelled", "cancelled"]


async def test_sessions_are_listed_loaded_and_resumed(write, project):
    write("a.py", LINES)
    write("other/b.txt", "b")
    image = {"type": "image", "data": base64.b64encode(picture()).decode(), "mimeType": "image/png"}
    steps = [["Looking.", EDIT], "Done.", call("Read", file_path="b.txt"), "Read it.", "More.", "Most."]
    async with editor_with(steps, permission_mode="acceptEdits", settings={"verify": {"enabled": False}}) as editor:
        here, there = editor.id, await editor.new("other")
        await editor.send("改一下", image, to=here)
        assert editor.model.requests[0].messages[0].attachments
        await editor.send("Look", to=there)
        assert editor.cards[1]["locations"] == [{"path": f"{project}/other/b.txt"}]
        assert {one["session"]: one["title"] for one in editor.of("session_info_update")} == {
            here: "改一下",
            there: "Look",
        }
        (listed,) = (await editor.agent.list_sessions(cwd=str(project))).sessions
        assert (listed.session_id, listed.title) == (here, "改一下")
        assert [one.cwd for one in (await editor.agent.list_sessions()).sessions] == [f"{project}/other", str(project)]

        await editor.agent.close_session(here)
        with pytest.raises(RequestError, match="is not open"):
            await editor.send("More", to=here)
        editor.updates.clear()
        await editor.agent.load_session(cwd=str(project), session_id=here, mcp_servers=[])
        replay = [one for one in editor.updates if one["session"] == here][:6]
        assert [one["sessionUpdate"].split("_")[0] for one in replay] == "user user agent tool tool agent".split()  # noqa: SIM905
        assert [one["content"].get("text") for one in replay[:3]] == ["改一下", None, "Looking."]
        assert "line 8\nnine\nline 10" in editor.cards[0]["content"][0]["newText"]
        await editor.send("More", to=here)
        assert "改一下" in sent(editor)

        editor.updates.clear()
        await editor.agent.resume_session(session_id=there, cwd=f"{project}/other")
        await editor.send("Most", to=there)
        assert (editor.text(), editor.text("user_message_chunk")) == ("Most.", "")
        assert "Read it." in sent(editor)


async def test_a_load_may_follow_a_close_or_a_load_at_once(project):
    async with editor_with(["One.", "Two."]) as editor:
        await editor.send("One")
        loads = [editor.agent.load_session(cwd=str(project), session_id=editor.id, mcp_servers=[]) for _ in range(2)]
        await asyncio.gather(editor.agent.close_session(editor.id), *loads)
        await editor.send("Two")
    assert "One." in sent(editor)


async def test_a_long_list_has_pages(monkeypatch):
    monkeypatch.setattr("treadle.frontends.acp.bridge._PAGE", 1)
    async with editor_with(["One.", "Two."]) as editor:
        await editor.send("One")
        await editor.send("Two", to=await editor.new())
        first = await editor.agent.list_sessions()
        last = await editor.agent.list_sessions(cursor=first.next_cursor)
    assert ({one.title for one in (*first.sessions, *last.sessions)}, last.next_cursor) == ({"One", "Two"}, None)


async def test_bad_requests_name_their_cause(project):
    async with editor_with([]) as editor:
        agent, here = editor.agent, str(project)
        for request, cause in (
            (agent.new_session(cwd="src", mcp_servers=[]), "not an absolute path"),
            (editor.new("missing"), "is not a folder"),
            (agent.load_session(cwd=here, session_id="../x", mcp_servers=[]), "There is no session"),
            (agent.list_sessions(cursor="x"), "not a cursor"),
            (agent.set_session_mode(editor.id, "bypassPermissions"), "with --permission-mode bypassPermissions"),
            (agent.set_session_mode(editor.id, "fast"), "Choose from default"),
            (agent.set_config_option("colour", editor.id, "red"), "no option 'colour'"),
            (agent.set_config_option("effort", editor.id, "huge"), "no effort 'huge'"),
            (editor.send(" "), "The prompt is empty"),
            (editor.send("/compat"), "Did you mean /compact"),
            (editor.send("/undo"), "nothing to undo"),
            (editor.send({"type": "image", "data": "a", "mimeType": "image/png"}), "picture is damaged"),
            (editor.send({"type": "audio", "data": "", "mimeType": "audio/wav"}), "recording"),
            (editor.send("Go"), "The script has no step"),
        ):
            with pytest.raises(RequestError, match=cause):
                await request


async def test_a_missing_key_and_an_untrusted_project(server, monkeypatch, write):
    write(".treadle/settings.json", json.dumps({"permissions": {"defaultMode": "bypassPermissions"}}))
    async with editor_with(settings=gateway(server), opens=False, can={"auth": {"terminal": True}}) as editor:
        with pytest.raises(RequestError, match=r"GATEWAY_KEY.*treadle acp --login") as refusal:
            await editor.new()
        (method,) = editor.hello.auth_methods
        assert (refusal.value.code, method.args) == (-32000, ["--login"])
        monkeypatch.setenv("GATEWAY_KEY", "a-made-up-key-0123")
        await editor.agent.authenticate(method.id)
        await editor.new()
        await editor.send("Go")
    assert [one.id for one in editor.opened.modes.available_modes] == ["default", "acceptEdits", "auto", "plan"]
    assert "`treadle trust`" in editor.text()


async def test_the_model_and_the_effort_can_be_chosen(server, write):
    server.play(Fail(529, headers={"retry-after-ms": 1}), "One.", bash("git push"), "Two.", "Three.")
    async with editor_with(model="claude-sonnet-5-6") as editor:
        opus = next(one.value for one in option(editor.opened, "model").options if "opus" in one.value)
        state = await editor.agent.set_config_option("effort", editor.id, "max")
        assert option(state, "effort").current_value == "max"
        await editor.send("One")
        assert "Trying again" in editor.text()

        async def switch():
            assert option(await editor.agent.set_config_option("model", editor.id, opus), "model").current_value == opus
            return "reject"

        editor.answers = [switch]
        await editor.send("Two")
        await editor.send("Three")
        await editor.send("/model openai-chat/any")
    assert [one.body["model"] for one in server.requests] == ["claude-sonnet-5-6"] * 4 + [opus]
    assert {one.body["output_config"]["effort"] for one in server.requests} == {"max"}
    assert editor.of("config_option_update")[-1]["configOptions"][1]["currentValue"] == "openai-chat/any"


@pytest.mark.parametrize(("can", "answer"), [(FORMS, {"choice": "0"}), (None, "0")])
async def test_a_plan_is_approved_and_the_mode_follows(write, can, answer):
    path = write("a.py", LINES)
    async with editor_with([call("ExitPlanMode", plan="# Rename it"), EDIT, "Done."], can=can) as editor:
        await editor.agent.set_session_mode(editor.id, "plan")
        editor.answers = [answer]
        await editor.send("Plan it")
    assert "# Rename it" in editor.text()
    assert [one["currentModeId"] for one in editor.of("current_mode_update")] == ["plan", "acceptEdits"]
    assert "nine" in path.read_text()


@pytest.mark.parametrize(
    ("can", "question", "answers", "typed", "heard"),
    [
        (FORMS, QUESTION, [{"words": "紫色"}], "", "紫色"),
        (FORMS, QUESTION | {"multiSelect": True}, [{"choice": ["0", "2"]}], "", "red; green"),
        (None, QUESTION, ["1"], "", "blue"),
        (None, QUESTION, ["other"], "purple", "purple"),
        (None, QUESTION | {"multiSelect": True}, [], "1，3", "red; green"),
        (None, {"question": "How many?"}, [], "2", "2"),
    ],
)
async def test_questions(can, question, answers, typed, heard):
    async with editor_with([call("AskUserQuestion", questions=[question]), "Thanks."], can=can) as editor:
        editor.answers = list(answers)
        assert await editor.send("Go") == "end_turn"
        if typed:
            assert question["question"] in editor.text()
            assert await editor.send(typed) == "end_turn"
    assert editor.model.results[0].text.endswith(f"The user answered: {heard}")
    assert editor.text().endswith("Thanks.")
    assert {card["status"] for card in editor.cards} == {"completed"}


async def test_a_command_ends_a_run_that_waits_for_words():
    async with editor_with([call("AskUserQuestion", questions=[{"question": "Why?"}]), "Fine."]) as editor:
        await editor.send("Go")
        assert await editor.send("/status") == "end_turn"
        await editor.send("Something new")
    assert editor.model.requests[-1].messages[-1].said == ("Something new",)


async def test_a_subagent_works_and_asks(write):
    path = write("a.py", LINES)
    async with editor_with([call("Agent", description="Rename", prompt="Do it"), EDIT, "Renamed.", "Done."]) as editor:
        editor.answers = ["allow"]
        await editor.send("Go")
    _, agent, edit = editor.cards
    assert (agent["title"], words_of(agent)) == ("Rename (a1)", "Renamed.")
    assert (edit["title"], edit["toolCallId"]) == ("Rename (a1): Edit a.py", editor.asked[0]["toolCallId"])
    assert edit["content"][0]["newText"] == path.read_text() != LINES
    assert {card["status"] for card in editor.cards} == {"completed"}
    assert "Renamed." not in editor.text()


async def test_commands(write, project):
    path = write("a.py", LINES)
    write(".claude/skills/tidy/SKILL.md", "---\ndescription: Tidies\nargument-hint: WHAT\n---\nTidy $ARGUMENTS well.")
    async with editor_with([EDIT, "Done.", "Seen."], **BYPASS) as editor:
        await until(lambda: editor.of("available_commands_update"))
        menu = {one["name"]: one for one in editor.of("available_commands_update")[0]["availableCommands"]}
        assert {"compact", "undo", "init", "review"} < set(menu)
        assert menu["tidy"] == {"name": "tidy", "description": "Tidies", "input": {"hint": "WHAT"}}
        await editor.send("/tidy ", link(path))
        assert "Tidy @a.py well." in sent(editor)
        await editor.send("/diff")
        assert "-line 9\n+nine" in editor.text()
        await editor.send("/undo", link(path))
        assert (path.read_text(), "Restored: a.py" in editor.text()) == (LINES, True)
        await editor.send("/redo")
        path.write_text(mine := path.read_text() + "mine\n")
        for answer, left in (("other", mine), ("1", LINES)):
            editor.answers = [answer]
            await editor.send("/undo")
            assert path.read_text() == left
        await editor.send("/context")
        assert "| Free |" in editor.text()

        assert await editor.send("!echo typed > out; exit 1") == "end_turn"
        await editor.send("!echo pasted > out", "What does that file do?")
        assert (project / "out").read_text() == "typed\n"
        await editor.send("/compact")
        assert "ompact" in editor.text()[-200:]


async def test_files_and_selections_are_context(write, project):
    names = ["中 文.py", "typed.py", "whole.py", "part.py", "unsaved.py", "named.py"]
    linked, _, whole, part, unsaved, _ = (write(name, f"first\nin {name}\n") for name in names)
    async with editor_with(["Seen."]) as editor:
        await editor.send(
            "Compare @typed.py and ",
            link(linked, "#L2:2"),
            embedded(whole.as_uri(), whole.read_text()),
            embedded(part.as_uri() + "#L1:1", "fir"),
            embedded(unsaved.as_uri(), "not saved, see @named.py"),
            {"type": "resource_link", "uri": "https://example.invalid/a", "name": "a page"},
        )
    assert [name for name in names if f"in {name}" in sent(editor)] == names[:3]
    assert [card["title"] for card in editor.cards] == ["Read typed.py", "Read 中 文.py", "Read whole.py"]
    (said,) = editor.model.requests[0].messages[0].said
    assert "part.py:1-1, from the editor:\n```\nfir\n```" in said
    assert "not saved" in said
    assert "[a page](https://example.invalid/a)" in said


@pytest.mark.parametrize("rule", ["Read(secret/**)", "Read"])
async def test_a_banned_file_is_never_sent(write, project, rule):
    path, image = write("secret/密 #1.txt", "hidden-text"), write("secret/a.png", picture())
    (project / "alias").symlink_to(path)
    key = write("~/.ssh/id_rsa", "hidden-text")
    uris = [path.as_uri(), path.as_uri() + "#L1:1", f"file://{path}", str(path), "alias", key.as_uri()]
    uris += [f"zed:///agent/selection?path={path.as_uri()[7:]}#L1:1", f"vscode-remote://host{path.as_uri()[7:]}"]
    data = base64.b64encode(picture()).decode()
    pictures = [
        {"type": "image", "data": data, "mimeType": "image/png", "uri": image.as_uri()},
        {"type": "resource", "resource": {"uri": image.as_uri(), "blob": data, "mimeType": "image/png"}},
    ]
    async with editor_with(["Seen."], disallowed_tools=[rule]) as editor:
        await editor.send("See @alias", link(path), *(embedded(uri, "hidden-text!") for uri in uris), *pictures)
    assert "hidden-text" not in sent(editor)
    assert not editor.model.requests[0].messages[0].attachments
    assert editor.text().count("so it was left out") == 11


async def test_the_editors_mcp_servers(project):
    def pairs(values):
        return [{"name": name, "value": value} for name, value in values.items()]

    with RemoteServer() as remote:
        remote.wants_login, remote.access = True, "a-token"
        servers = [
            stub() | {"name": "local", "env": pairs({"STUB_JOURNAL": "journal", "COLOUR": "teal"})},
            remote.entry | {"name": "remote", "headers": pairs({"Authorization": "Bearer a-token"})},
        ]
        steps = [call("mcp__local__variable", text="COLOUR"), call("mcp__remote__whoami"), "Done."]
        async with editor_with(steps, opens=False, **BYPASS) as editor:
            await editor.new(servers=servers)
            await editor.send("Go")
        assert "teal" in editor.model.results[0].text
        assert remote.calls

        async with editor_with(steps, opens=False, strict_mcp_config=True, **BYPASS) as editor:
            await editor.new(servers=servers)
            await editor.send("Go")
        assert all(result.is_error for result in editor.model.results)
        assert "--strict-mcp-config" in editor.text()


def failing(fault):
    def step(request):
        raise ModelError("It would not.", fault=fault)

    return step


LOOK = call("Glob", pattern="*")
BLOCKER = {"hooks": {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": "echo Not now >&2; exit 2"}]}]}}


@pytest.mark.parametrize(
    ("step", "options", "stop", "reason"),
    [
        (LOOK, {"max_turns": 1}, "max_turn_requests", "--max-turns"),
        (LOOK, {"max_total_tokens": 1}, "max_tokens", "--max-total-tokens"),
        (failing("refusal"), {}, "refusal", "It would not."),
        (LOOK, {"settings": BLOCKER}, "refusal", "Not now"),
    ],
)
async def test_stop_reasons(step, options, stop, reason):
    async with editor_with([step], **options) as editor:
        assert await editor.send("Go") == stop
    assert reason in editor.text()


async def test_chinese(write):
    write("a.py", LINES)
    async with editor_with([EDIT, "好"], settings={"language": "zh"}) as editor:
        editor.answers = ["reject"]
        await editor.send("改")
    labels = [one.name for one in editor.asked[0]["options"].values()]
    labels += [text for one in editor.opened.modes.available_modes for text in (one.name, one.description)]
    assert [text for text in (*labels, words_of(editor.asked[0]), words_of(editor.cards[0])) if text.isascii()] == []
