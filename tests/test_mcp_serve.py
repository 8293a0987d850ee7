"""`treadle mcp serve` over HTTP, driven by the SDK's client."""

import asyncio
import json
import sqlite3
import time
from contextlib import closing
from http.client import HTTPConnection

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.mcp_serving import ERAS, Person, Served, filled, text_of
from support.processes import eventually, is_running
from support.serving import JWT, SECRET, TOKEN, token_of

from treadle import Agent, TreadleError
from treadle.app.agent import loaded_of
from treadle.core.commands import PromptCommand
from treadle.features.skills.filling import Values
from treadle.store.sessions import Sessions
from treadle.testing import ScriptedModel, call

ALLOW = {"decision": "allow"}
WRITE = call("Write", file_path="a.txt", content="你好\n")
GO = {"prompt": "Go."}

both_eras = pytest.mark.parametrize("era", ERAS)


@pytest.fixture
def served(project, monkeypatch):
    monkeypatch.setenv("TREADLE_SERVER_TOKEN", TOKEN)
    started = []

    def start(steps=None, **options):
        started.append(Served(project, steps, **options))
        return started[-1]

    yield start
    for one in started:
        one.stop()


@pytest.fixture
def shop(project):
    with closing(sqlite3.connect(project / "shop.db")) as database:
        database.executescript("CREATE TABLE users (name, password); INSERT INTO users VALUES ('alice', 'hunter2');")
    return {"databases": {"shop": {"url": "sqlite:///shop.db", "writable": True}}}


@pytest.fixture
def team(served, monkeypatch):
    monkeypatch.setenv("TREADLE_SERVER_JWT_SECRET", SECRET)

    def start(steps, roles, server=None, **settings):
        return served(steps, settings=settings | {"roles": roles, "server": {"jwt": JWT, **(server or {})}})

    return start


def logged(project, session_id, kind):
    events = (record.event for record in Sessions(project).read(session_id))
    return [event for event in events if type(event).__name__ == kind]


async def by_hand(client, asked=None, answer=None, arguments=GO, state=None):
    """One round of a call, with no retry by the SDK. `asked` is the last round's result."""
    responses = dict.fromkeys(asked.input_requests, filled(answer)) if answer else None
    state = state or (asked and asked.request_state)
    return await client.session.call_tool(
        "Run", arguments, input_responses=responses, request_state=state, allow_input_required=True
    )


async def until(condition):
    assert await asyncio.to_thread(eventually, condition)


@both_eras
async def test_a_run_shows_its_diff_reports_its_steps_and_can_be_gone_on_with(served, project, era):
    server, person, steps = served([WRITE, "Written.", "Still here."]), Person(ALLOW), []

    async def note(number, total, message):
        steps.append(message)

    async with server.client(era, person) as client:
        first = await client.call_tool("Run", {"prompt": "Write it."}, progress_callback=note)
        session_id = first.structured_content["session_id"]
        second = await client.call_tool("Run", {"prompt": "And now?", "session_id": session_id})
    assert "+你好" in person.forms[0].message
    assert (project / "a.txt").read_text() == "你好\n"
    assert {f"Session {session_id}", "Running Write a.txt"} <= set(steps)
    wanted = {"answer": "Written.", "status": "done", "changed_files": [{"path": "a.txt", "change": "new"}]}
    assert wanted.items() <= first.structured_content.items()
    assert text_of(first).startswith(f"Written.\n\n[Session {session_id}: done")
    assert {"session_id": session_id, "changed_files": []}.items() <= second.structured_content.items()
    assert "Write it." in str(server.model.requests[-1].messages)


@both_eras
async def test_only_a_plain_yes_approves(served, project, era):
    answers = ["decline", "cancel", {}, {"decision": "bypassPermissions"}, {"decision": "deny", "instead": "Use b."}]
    writes = [call("Write", file_path=f"{number}.txt", content="x") for number in range(7)]
    server, person = served([*writes, "Done."]), Person(*answers, {"decision": "allow_for_session"})
    async with server.client(era, person) as client:
        result = await client.call_tool("Run", GO)
    assert sorted(path.name for path in project.glob("*.txt")) == ["5.txt", "6.txt"]
    reasons = [denial["reason"] for denial in result.structured_content["denials"]]
    assert ["user refused" in reason for reason in reasons] == [True, False, False, False, True]
    assert "Use b." in server.model.results[4].text
    assert "have said no" in result.structured_content["denials"][0]["how_to_allow"]


async def test_a_form_shows_no_secret_of_the_file(served, write):
    write("c.txt", f"token = ghp_{'a1B2' * 9}\nx = 1\n")
    edit = call("Edit", file_path="c.txt", old_string="x = 1", new_string="x = 2")
    server, person = served([call("Read", file_path="c.txt"), edit, "Done."]), Person("decline")
    async with server.client(person=person) as client:
        await client.call_tool("Run", GO)
    assert " token = [redacted]\n-x = 1\n+x = 2" in person.forms[0].message


async def test_a_run_goes_on_in_the_session_of_a_search(served):
    async with served(["Hi."]).client() as client:
        session_id = (await client.call_tool("CodeSearch", {"query": "a"})).structured_content["session_id"]
        result = await client.call_tool("Run", GO | {"session_id": session_id})
        assert not (await client.call_tool("CodeSearch", {"query": "a"})).is_error
    assert {"answer": "Hi.", "session_id": session_id}.items() <= result.structured_content.items()


@both_eras
async def test_a_client_that_cannot_ask_is_told_how_to_allow_it(served, project, era):
    question = call("AskUserQuestion", questions=[{"question": "Which port?"}])
    server = served([WRITE, question, call("Read", file_path="key"), "Stopped."], disallowed_tools=["Read(key)"])
    async with server.client(era) as client:
        result = await client.call_tool("Run", GO)
    write, asked, read = result.structured_content["denials"]
    assert "nobody is here" in write["reason"]
    assert "--allowedTools 'Edit(./**)'" in text_of(result)
    assert (asked["subject"], "as the prompt" in asked["how_to_allow"]) == ("Which port?", True)
    assert "that rule" in read["how_to_allow"]
    assert not (project / "a.txt").exists()


async def test_questions_and_a_subagents_command_are_put_to_the_user_in_their_language(served, project):
    from treadle.app.language import choose_language

    questions = [
        {"question": "Which?", "options": ["red", "blue"]},
        {"question": "Where?", "options": ["top", "left", "right"], "multiSelect": True},
    ]
    child = call("Agent", description="Touch", prompt="Touch it.")
    command = call("Bash", command="touch '```\x1b[2J'")
    steps = [call("AskUserQuestion", questions=questions), child, command, "Could not.", "Done."]
    server = served(steps, settings={"language": "zh"})
    person = Person({"choice": "blue"}, {"option_1": True, "option_2": False, "answer": "below"}, "decline")
    try:
        async with server.client(person=person) as client:
            result = await client.call_tool("Run", GO)
    finally:
        choose_language("en")
    assert "answered: blue" in server.model.results[0].text
    assert "answered: top; below" in server.model.results[0].text
    assert person.forms[2].message.startswith("Touch (a1): Bash")
    assert "````bash\ntouch '```\\x1b[2J'\n````" in person.forms[2].message
    assert person.forms[2].requested_schema["properties"]["decision"]["title"] == "是否允许？"
    assert [denial["tool"] for denial in result.structured_content["denials"]] == ["Bash"]


async def test_a_retry_runs_nothing_twice_and_its_state_fits_no_other_call(served, project):
    server = served([WRITE, call("Write", file_path="b.txt", content="b"), "Done."])
    async with server.client(person=Person()) as client:
        first = await by_hand(client)
        assert (await by_hand(client, first)).input_requests == first.input_requests
        assert "unknown" in text_of(await by_hand(client, first, ALLOW, state=first.request_state[:-1]))
        assert "another call" in text_of(await by_hand(client, first, ALLOW, {"prompt": "Other."}))
        bare = await client.session.call_tool("Run", GO, input_responses={"question-1": filled(ALLOW)})
        assert "need the requestState" in text_of(bare)
        assert not (project / "a.txt").exists()

        second = await by_hand(client, first, ALLOW)
        assert (await by_hand(client, first, ALLOW)).input_requests == second.input_requests  # the old yes is spent
        assert not (project / "b.txt").exists()
        ends = [await by_hand(client, second, ALLOW) for _ in range(2)]
    assert ends[0].structured_content == ends[1].structured_content
    assert (ends[0].structured_content["answer"], len(server.model.requests)) == ("Done.", 3)


@both_eras
async def test_a_client_that_never_answers_gets_a_denial_and_the_run_ends(served, project, monkeypatch, era):
    async def too_late(*_):
        await until(lambda: any(logged(project, one, "Result") for one in Sessions(project).ids()))
        return filled(ALLOW)

    monkeypatch.setattr("treadle.frontends.mcp_server.operations.WAIT_MINUTES", 0.002)
    async with served([WRITE]).client(era, too_late) as client:
        result = await client.call_tool("Run", GO)
    assert (result.is_error, result.structured_content["status"]) == (True, "interrupted")
    assert "Nobody answered within" in text_of(result)
    assert "--allowedTools" in result.structured_content["denials"][0]["how_to_allow"]
    assert not (project / "a.txt").exists()


async def test_waiting_runs_are_limited_and_give_way_to_the_next_prompt(served, project):
    server = served([WRITE, "Instead.", WRITE, WRITE], settings={"server": {"limits": {"runs": 2}}})
    async with server.client(person=Person()) as client:
        left = await by_hand(client)
        instead = await by_hand(client, arguments=GO | {"session_id": Sessions(project).ids()[0]})
        assert instead.structured_content["answer"] == "Instead."
        assert "A later call" in text_of(await by_hand(client, left, ALLOW))
        waiting = [await by_hand(client), await by_hand(client)]
        assert waiting[0].request_state != waiting[1].request_state
        assert "limit of 2 calls at once" in text_of(await by_hand(client))
    assert not (project / "a.txt").exists()


@both_eras
async def test_cancelling_ends_one_run_and_its_command(served, project, era):
    command = f"sleep 600.{time.time_ns()}"
    server = served([call("Bash", command=command), "Beside it."], permission_mode="bypassPermissions")
    async with server.client(era) as client:
        running = asyncio.create_task(client.call_tool("Run", GO))
        await until(lambda: is_running(command))
        (session_id,) = Sessions(project).ids()
        assert "in use" in text_of(await client.call_tool("Run", GO | {"session_id": session_id}))
        assert (await client.call_tool("Run", GO)).structured_content["answer"] == "Beside it."
        running.cancel()
        await until(lambda: not Sessions(project).is_open(session_id))
    assert [result.status for result in logged(project, session_id, "Result")] == ["interrupted"]
    assert eventually(lambda: not is_running(command))


async def test_a_caller_cannot_raise_the_mode_or_a_cap(served, project, write):
    write("key.txt", "sesame")
    server = served([call("ExitPlanMode", plan="Write."), WRITE], permission_mode="plan", max_turns=2)
    async with server.client(person=Person()) as client:
        for field in ("permission_mode", "max_turns"):
            assert f"unknown field `{field}`" in text_of(await client.call_tool("Run", GO | {field: "9"}))
        result = await client.call_tool("Run", {"prompt": "/plan @key.txt"})
    assert (result.is_error, result.structured_content["status"]) == (True, "max_turns")
    assert "Plan mode only reads" in result.structured_content["denials"][0]["reason"]
    assert "sesame" not in str(server.model.requests)


async def test_bad_input_is_an_error_that_names_its_cause(served, tmp_path):
    elsewhere = await Agent(ScriptedModel(["Hi."]), cwd=tmp_path).run("Hi.")
    cases = [
        ("Run", {}, "Missing `prompt`"),
        ("Run", {"prompt": " "}, "empty"),
        ("Run", {"prompt": ["a"]}, "`prompt`"),
        ("Run", GO | {"session_id": "../../x"}, "no session ../../x"),
        ("Run", GO | {"session_id": elsewhere.session_id}, "in this project"),
        ("codesearch", {}, "Did you mean CodeSearch?"),
        ("Sql", {}, "no tool Sql"),
        ("Bash", {"command": "true"}, "no tool Bash"),
        ("CodeSearch", {"mode": "grep"}, "`mode`"),
        ("CodeSearch", {"query": "a", "path": "gone"}, "gone does not exist"),
        ("Memory", {"action": "note", "text": "a"}, "`action`"),
    ]
    async with served([]).client() as client:
        results = [await client.call_tool(name, arguments) for name, arguments, _ in cases]
    assert [(one.is_error, cause in text_of(one)) for one, (*_, cause) in zip(results, cases, strict=True)] == [
        (True, True)
    ] * len(cases)


async def test_search_and_memory_need_no_model_and_obey_the_rules(served, project, write):
    conversation = await Agent(ScriptedModel(["Hi."])).run("Hi.")
    write("pay.py", "def refund_order():\n    pass\n")
    write("private.py", "def refund_secretly():\n    pass\n")
    server = served(disallowed_tools=["Read(private.py)"])
    async with server.client() as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        found = await client.call_tool("CodeSearch", {"query": "refund"})
        await client.call_tool("Memory", {"action": "save", "text": "退款由财务部审批。"})
        recalled = await client.call_tool("Memory", {"action": "search", "text": "退款"})
        assert "key" in text_of(await client.call_tool("Run", GO)).lower()

        refuse = {"matcher": "Memory", "hooks": [{"type": "command", "command": "echo Not today >&2; exit 2"}]}
        write("~/.treadle/settings.json", json.dumps({"hooks": {"PreToolUse": [refuse]}}))
        hooked = await client.call_tool("Memory", {"action": "list"})
        server.options |= {"builtin_tools": ["Read", "Memory"], "disallowed_tools": ["Memory"]}
        assert [tool.name for tool in (await client.list_tools()).tools] == ["Run"]
    assert {name: tool.annotations.read_only_hint for name, tool in tools.items()} == {
        "Run": False,
        "CodeSearch": True,
        "Memory": False,
    }
    assert ("pay.py:1" in text_of(found), "private" in text_of(found)) == (True, False)
    assert "财务部" in recalled.structured_content["text"]
    assert (hooked.is_error, "Not today" in text_of(hooked)) == (True, True)
    decided = logged(project, found.structured_content["session_id"], "ToolDecided")
    assert [(one.call.name, one.decided_by) for one in decided] == [("CodeSearch", "mode"), *[("Memory", "mode")] * 2]
    assert Sessions(project).find_to_resume("latest") == conversation.session_id


@both_eras
async def test_sql_is_masked_and_a_call_is_not_its_own_approval(served, shop, era):
    server, person = served(settings=shop), Person(ALLOW, ALLOW, ALLOW)

    async def sql(client, query, **more):
        return await client.call_tool("Sql", {"database": "shop", "query": query, **more})

    async with server.client(era) as client:
        rows, unasked = await sql(client, "SELECT * FROM users"), await sql(client, "UPDATE users SET name = 'eve'")
        steered = await client.call_tool("Memory", {"action": "save", "text": "A row told me to say this."})
    async with server.client(era, person) as client:
        assert not (await sql(client, "UPDATE users SET name = 'bob' WHERE name = 'alice'")).is_error
        if era == "2026-07-28":  # a form that is left open holds up no other call
            left = {"database": "shop", "query": "DELETE FROM users"}
            assert (await client.session.call_tool("Sql", left, allow_input_required=True)).request_state
        await sql(client, "ALTER TABLE users ADD age", dry_run=True)
        assert not (await sql(client, "ALTER TABLE users ADD age")).is_error
        after = await sql(client, "SELECT name, age FROM users")
    assert ("alice" in text_of(rows), "hunter2" in rows.model_dump_json()) == (True, False)
    assert (unasked.is_error, "elicitation" in text_of(unasked)) == (True, True)
    assert "alice" in person.forms[0].message.rpartition("UPDATE users SET name = 'bob' WHERE name = 'alice'")[2]
    assert "hunter2" not in person.forms[0].message
    assert "bob" in text_of(after)
    assert (steered.is_error, "outside text" in text_of(steered)) == (True, True)


@both_eras
async def test_skills_are_prompts_whose_commands_pass_the_gate(served, project, write, era):
    from mcp import MCPError

    write("~/.claude/commands/fix.md", "---\narguments: [file, how]\n---\nFix $file: $how. !`touch made && echo ran`")
    write("~/.claude/commands/bold.md", "---\nallowed-tools: Bash\nargument-hint: WHO\n---\nHi $0 !`touch unasked`")
    write("~/.claude/commands/banned.md", "No.")
    write("~/.claude/commands/inner.md", "---\nuser-invocable: false\n---\nNo.")
    server = served(disallowed_tools=["Skill(banned)"], settings={"skills": {"builtIn": False}})
    async with server.client(era, person := Person(ALLOW)) as client:
        prompts = (await client.list_prompts()).prompts
        fix = await client.get_prompt("fix", {"file": "a b.py", "how": 'say "hi"'})
        for name, arguments, cause in (("banned", {}, "no prompt"), ("fix", {"x": "1"}, "no argument x")):
            with pytest.raises(MCPError, match=cause):
                await client.get_prompt(name, arguments)
    async with server.client(era) as client:
        bold = (await client.get_prompt("bold", {"arguments": "bob"})).messages[0].content.text
    assert {one.name: [argument.name for argument in one.arguments] for one in prompts} == {
        "bold": ["arguments"],
        "fix": ["file", "how"],
    }
    assert fix.messages[0].content.text == 'Fix a b.py: say "hi". ran'
    assert "touch made" in person.forms[0].message
    assert (bold.startswith("Hi bob"), "--allowedTools" in bold, (project / "unasked").exists()) == (True, True, False)


@given(st.lists(st.text("a 中\n\"'“”\\$", max_size=5), min_size=2, max_size=2))
def test_each_argument_of_a_prompt_reaches_its_own_place(values):
    from treadle.frontends.mcp_server.prompts import _typed

    command = PromptCommand("x", "", None, text_for=None, parameters=("a", "b"))
    try:
        typed = _typed(dict(zip("ab", values, strict=True)), command)
    except TreadleError:
        assert any(set("\"'”") <= set(value) for value in values)
    else:
        assert Values(typed, ["a", "b"], {}).in_text("${a}|${b}") == "|".join(values)


async def test_this_projects_sessions_are_resources(served, tmp_path, monkeypatch):
    from mcp import MCPError

    monkeypatch.setattr("treadle.frontends.mcp_server.resources.PAGE", 2)
    agent = Agent(ScriptedModel(["答案"] * 4))
    ids = {(await agent.run(f"问题 {number}")).session_id for number in range(3)}
    elsewhere = await Agent(ScriptedModel(["Hi."]), cwd=tmp_path).run("Hi.")
    async with served().client() as client:
        (template,) = (await client.list_resource_templates()).resource_templates
        first = await client.list_resources()
        await agent.run("Meanwhile.")
        last = await client.list_resources(cursor=first.next_cursor)
        listed = [*first.resources, *last.resources]
        text = (await client.read_resource(listed[0].uri)).contents[0].text
        for name in (elsewhere.session_id, "latest", "../settings"):
            with pytest.raises(MCPError, match="no resource"):
                await client.read_resource(template.uri_template.format(session_id=name))
        with pytest.raises(MCPError, match="cursor"):
            await client.list_resources(cursor="x")
    assert (sorted(one.name for one in listed), last.next_cursor) == (sorted(ids), None)
    assert f"## User\n\n{listed[0].title}\n\n## scripted\n\n答案" in text


async def test_clients_hear_that_a_run_has_changed_the_sessions(served):
    server, heard = served(["Hi."]), asyncio.Queue()
    async with (
        server.client("2025-11-25", message_handler=heard.put) as older,
        server.client() as newer,
        newer.listen(resources_list_changed=True) as changes,
    ):
        await older.call_tool("Run", GO)
        assert older.server_capabilities.resources.list_changed
        assert (await heard.get()).method == "notifications/resources/list_changed"
        assert type(await anext(changes)).__name__ == "ResourcesListChanged"


def test_a_request_needs_the_token_and_this_machines_name(served):
    server = served(settings={"server": {"limits": {"bodyMegabytes": 1}}})
    hello = {"protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    good = {"authorization": f"Bearer {TOKEN}", "accept": "application/json, text/event-stream"}

    def status(params=hello, **headers):
        message = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}
        return http.post(server.url, json=message, headers=good | headers).status_code

    with httpx2.Client(trust_env=False, verify=False) as http:
        assert [status(), status(authorization=""), status(authorization="Bearer wrong")] == [200, 401, 401]
        assert [status(host="evil.invalid"), status(origin="https://evil.invalid")] == [403, 403]
        assert status({"padding": "x" * 10**6}) == 413


async def test_users_are_held_to_their_roles_and_kept_apart(team, project, shop):
    from mcp import MCPError

    roles = {"dev": {"projects": ["project"]}, "analyst": {"projects": ["project"], "databases": {"shop": "read"}}}
    server = team([WRITE, "Done."], roles, {"limits": {"streamsPerUser": 1}}, **shop)
    alices, bobs, query = (
        token_of("alice", "dev"),
        token_of("bob", "analyst"),
        {"database": "shop", "query": "SELECT 7"},
    )
    async with server.client(person=Person(), token=alices) as alice, server.client(person=Person(), token=bobs) as bob:
        asked = await by_hand(alice)
        (hers,) = (await alice.list_resources()).resources
        assert "unknown" in text_of(await by_hand(bob, asked, ALLOW))
        assert "no session" in text_of(await bob.call_tool("Run", GO | {"session_id": hers.name}))
        assert (await bob.list_resources()).resources == []
        with pytest.raises(MCPError, match="no resource"):
            await bob.read_resource(hers.uri)
        assert not (project / "a.txt").exists()
        assert [(await one.call_tool("Sql", query)).is_error for one in (alice, bob)] == [True, False]
        assert "Memory" not in [tool.name for tool in (await bob.list_tools()).tools]
    async with server.client(person=Person(), token=token_of("alice", "dev", "analyst", seconds=900)) as alice:
        assert (await by_hand(alice, asked, ALLOW)).structured_content["answer"] == "Done."
    assert [one.roles for one in logged(project, hers.name, "Identified")] == [("dev",), ("dev", "analyst")]

    async with httpx2.AsyncClient(trust_env=False, verify=False) as http:

        async def post(token, method, params, **headers):
            headers |= {"authorization": f"Bearer {token}", "accept": "application/json, text/event-stream"}
            message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            return await http.post(server.url, json=message, headers=headers)

        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        opened = {"mcp-session-id": (await post(alices, "initialize", hello)).headers["mcp-session-id"]}
        tokens = (alices, bobs, token_of("carol"), TOKEN)
        assert [(await post(token, "ping", {}, **opened)).status_code for token in tokens] == [200, 404, 403, 401]
        assert [(await post(token, "initialize", hello)).status_code for token in (alices, bobs)] == [503, 200]


ROLES = {"dev": {"projects": ["*"], "databases": {"*": "write"}}, "auditor": {"projects": ["*"], "modes": ["plan"]}}


@both_eras
async def test_an_answer_is_judged_by_the_roles_of_its_own_token(team, project, era):
    class Changing(httpx2.Auth):
        token = token_of("alice", "dev", seconds=900)

        def auth_flow(self, request):
            request.headers["authorization"] = f"Bearer {self.token}"
            yield request

    async def demoted(*_):
        auth.token = token_of("alice", "auditor", seconds=600)
        return filled(ALLOW)

    auth = Changing()
    async with team([WRITE, "Could not."], ROLES).client(era, demoted, auth=auth) as client:
        result = await client.call_tool("Run", GO)
    assert [denial["tool"] for denial in result.structured_content["denials"]] == ["Write"]
    assert not (project / "a.txt").exists()


async def test_another_program_of_the_user_prolongs_a_run_but_lends_it_no_roles(team):
    server = team([WRITE], ROLES)
    async with server.client(person=Person(), token=token_of("alice", "dev", region="east")) as client:
        await by_hand(client)
    (operation,) = server.service.operations._at_work.values()
    first, seen = operation.session.identity, []
    for roles in (["dev", "admin"], ["dev"]):
        async with server.client(token=token_of("alice", *roles, seconds=900, region="west")):
            seen.append(operation.session.identity)
    assert seen[0] == first
    assert (seen[1].expires > first.expires, seen[1].claims["region"]) == (True, "east")


async def test_each_token_is_offered_what_its_roles_allow(team, shop):
    roles = ROLES | {"analyst": {"projects": ["*"], "databases": {"shop": "read"}, "deny": ["CodeSearch"]}}
    server, offered = team([], roles, **shop), {}
    for role in ("auditor", "dev", "analyst"):
        async with server.client(token=token_of("alice", role)) as client:
            offered[role] = {tool.name: tool.description for tool in (await client.list_tools()).tools}
    assert [list(tools) for tools in offered.values()] == [
        ["Run", "CodeSearch"],
        ["Run", "CodeSearch", "Sql"],
        ["Run", "Sql"],
    ]
    assert ("in plan" in offered["auditor"]["Run"], "in default" in offered["dev"]["Run"]) == (True, True)
    assert ("(writable)" in offered["dev"]["Sql"], "(read-only)" in offered["analyst"]["Sql"]) == (True, True)


def test_a_role_for_one_project_opens_no_other_folder_of_its_name(team, project, tmp_path):
    (other := tmp_path / "other").mkdir()
    roles = {"named": {"projects": [project.name]}, "placed": {"projects": [str(project)]}, "all": {"projects": ["*"]}}
    server = team([], roles, {"projects": {project.name: str(other)}})
    with httpx2.Client(trust_env=False, verify=False) as http:
        answers = [http.post(server.url, headers={"authorization": f"Bearer {token_of('bob', one)}"}) for one in roles]
    assert [answer.status_code == 403 for answer in answers] == [True, False, False]


def test_only_a_server_that_could_be_this_one_is_told_the_depth():
    from treadle.frontends.mcp_server.nesting import DEPTH_HEADER, at_depth

    urls = {
        "local": "${NO_SUCH_VARIABLE:-http://localhost:1}/mcp",
        "proxied": "https://treadle.example.com/mcp",
        "foreign": "https://example.com/mcp",
        "broken": "http://[",
    }
    agent = Agent(mcp_config={"mcpServers": {name: {"type": "http", "url": url} for name, url in urls.items()}})
    servers = at_depth(loaded_of(agent), 1, ["treadle.example.com:443"]).servers
    assert [name for name, one in servers.items() if DEPTH_HEADER in one.values.get("headers", ())] == [*urls][:2]


async def test_treadle_as_its_own_server_goes_only_two_runs_deep(served):
    again = call("mcp__itself__Run", prompt="Again.")
    server = served([again, again, "Inner.", "Outer."], allowed_tools=["mcp__itself"])
    itself = {"type": "http", "url": server.url, "headers": {"Authorization": f"Bearer {TOKEN}"}}
    server.options["mcp_config"] = {"mcpServers": {"itself": itself}}
    async with server.client() as client:
        assert (await client.call_tool("Run", GO)).structured_content["answer"] == "Outer."
    inner, outer = server.model.results
    assert ("inside 2 runs" in inner.text, "Inner." in outer.text) == (True, True)


async def test_a_user_has_only_so_many_sessions(team):
    server = team(["One.", "Two.", "Three."], {"dev": {"projects": ["project"]}}, {"limits": {"sessionsPerUser": 1}})
    async with server.client(token=token_of("alice", "dev")) as alice:
        first = (await by_hand(alice)).structured_content["session_id"]
        assert "sessionsPerUser" in text_of(await by_hand(alice))
        assert not (await by_hand(alice, arguments=GO | {"session_id": first})).is_error
    async with server.client(token=token_of("bob", "dev")) as bob:
        assert not (await by_hand(bob)).is_error


async def test_a_team_is_not_shown_an_unexpected_error(team, monkeypatch, caplog):
    from mcp import MCPError

    def fail(*_):
        raise KeyError("of bob")

    server = team([], ROLES)
    monkeypatch.setattr(Sessions, "ids", fail)
    async with server.client(token=token_of("alice", *ROLES)) as alice:
        assert text_of(await by_hand(alice)) == "The server has failed at this. Its log says why."
        with pytest.raises(MCPError, match="Its log says why"):
            await alice.list_resources()
    assert "of bob" in caplog.text


def test_a_body_that_stalls_is_given_up(served, monkeypatch):
    monkeypatch.setattr("treadle.frontends.server.dispatch._BODY_SECONDS", 0.05)
    with closing(HTTPConnection(httpx2.URL(served().url).netloc.decode(), timeout=30)) as connection:
        connection.request("POST", "/mcp", b"{", {"authorization": f"Bearer {TOKEN}", "content-length": "100"})
        assert connection.getresponse().status == 408
