"""The public API, as a program uses it."""

import asyncio
import dataclasses
from pathlib import Path
from typing import Literal

import msgspec
import pydantic
import pytest

import treadle
from treadle import (
    Agent,
    Context,
    Extension,
    RunError,
    Task,
    ToolCall,
    ToolError,
    ToolOutput,
    TreadleError,
    events,
    tool,
)
from treadle.testing import ScriptedModel, call


@tool
def packet_loss(region: Literal["east", "west"], top: int = 2, tags: list[str] | None = None) -> dict:
    """Packet loss by node."""
    return {"region": region, "top": top, "tags": tags}


def test_every_exported_name_exists():
    assert all(getattr(treadle, name) for name in treadle.__all__)


def test_a_function_is_a_tool_and_still_a_function():
    model = ScriptedModel([call("packet_loss", region="east"), "Node 3."])
    result = Agent(model, tools=[packet_loss], builtin_tools=[]).run_sync("Which is worst?")
    assert (result.text, result.status, result.turns) == ("Node 3.", "done", 2)
    assert model.results[0].text == '{"region":"east","top":2,"tags":null}'
    assert packet_loss("west")["top"] == 2
    (spec,) = model.requests[0].tools
    assert spec.description == "Packet loss by node."
    assert spec.schema == {
        "type": "object",
        "properties": {
            "region": {"enum": ["east", "west"], "type": "string"},
            "top": {"type": "integer", "default": 2},
            "tags": {"type": "array", "items": {"type": "string"}},
        },
        "required": ["region"],
    }


def test_sloppy_arguments_are_understood_and_wrong_ones_explained(play):
    sloppy, wrong, absent, misspelt = play(
        call("packet_loss", region="east", top="5", tags='["a"]'),
        call("packet_loss", region="north"),
        call("packet_loss", top=None),
        call("packetloss"),
        tools=[packet_loss],
    )
    assert sloppy.text == '{"region":"east","top":5,"tags":["a"]}'
    assert 'region: "east" | "west"' in wrong.text
    assert "Missing `region`" in absent.text
    assert "Did you mean packet_loss?" in misspelt.text


@dataclasses.dataclass
class Point:
    x: int


class Box(pydantic.BaseModel):
    corner: Point


def test_structured_parameters_and_the_context(play):
    async def place(point: Point, box: Box, path: Path, context: Context, title: str = "t"):
        return [point, box, path.name, context.mode, title]

    (result,) = play(call("place", point={"x": 1}, box={"corner": {"x": 2}}, path="a/b"), tools=[place])
    assert result.text == '[{"x":1},{"corner":{"x":2}},"b","bypassPermissions","t"]'
    schema = tool(place).spec.schema
    assert list(schema["properties"]) == ["point", "box", "path", "title"]
    assert schema["properties"]["box"]["properties"]["corner"]["properties"] == {"x": {"type": "integer"}}


@pytest.mark.parametrize("function", [lambda: 1, print])
def test_what_cannot_be_a_tool_fails_at_once(function):
    with pytest.raises(TreadleError, match="Cannot"):
        tool(function)


def test_a_failing_tool_is_an_error_for_the_model(play):
    def fragile(polite: bool):
        raise ToolError("Try east.") if polite else KeyError("k")

    results = play(call("fragile", polite=True), call("fragile", polite=False), tools=[fragile])
    assert [(result.text, result.is_error) for result in results] == [("Try east.", True), ("KeyError: 'k'", True)]


def test_a_huge_result_is_cut_and_kept(play):
    def huge():
        return "head" + "x" * 200_000 + "tail"

    text = play(call("huge"), tools=[huge])[0].text
    assert (text[:4], text[-4:]) == ("head", "tail")
    assert len(text) < 51_000
    assert Path(text.split("Read or Grep ")[1].split(" for the rest")[0]).read_text() == huge()


def test_a_handed_tool_is_allowed_but_still_passes_the_gate(play):
    step, given = call("packet_loss", region="east"), {"tools": [packet_loss]}
    assert not play(step, **given, permission_mode="default")[0].is_error
    assert play(step, **given, permission_mode="plan")[0].is_error
    assert play(step, **given, disallowed_tools=["packet_loss"])[0].is_error


async def test_events_come_in_order():
    agent = Agent(ScriptedModel([["Looking.", call("packet_loss", region="east")], "Done."]), tools=[packet_loss])
    kinds = [type(event).__name__ async for event in agent.stream("Go.")]
    assert [kind for kind in kinds if kind in events.__all__] == [
        *("RunStarted", "UserSaid", "TextDelta", "Replied"),
        *("ToolDecided", "ToolFinished", "TextDelta", "Replied", "Result"),
    ]


def test_a_conversation_goes_on_by_id():
    model = ScriptedModel(["One.", "Two."])
    agent = Agent(model)
    first = agent.run_sync("First?")
    assert agent.run_sync("Second?", resume=first.session_id).session_id == first.session_id
    assert model.requests[1].messages[1].text == "One."


async def test_one_agent_serves_many_sessions_at_once():
    agent = Agent(ScriptedModel([lambda request: request.messages[-1].said[0]] * 5))
    results = await asyncio.gather(*(agent.run(str(n)) for n in range(5)))
    assert [result.text for result in results] == list("01234")


def broken(_request):
    raise ValueError("oops")


async def approves(_request):
    return True


@pytest.mark.parametrize(
    ("approve", "told"),
    [
        (lambda _: True, "Succeeded"),
        (approves, "Succeeded"),
        (lambda _: False, "The user refused it."),
        (lambda _: "use make", "said: use make"),
        (lambda _: 1, "The user refused it."),
        (broken, "The user refused it."),
        (None, "nobody is here"),
    ],
)
def test_only_true_approves(play, project, approve, told):
    (result,) = play(call("Bash", command="touch m"), permission_mode="default", approve=approve)
    assert told in result.text
    assert (project / "m").exists() == (not result.is_error)


def test_a_link_swapped_during_the_approval_is_not_followed(play, project):
    def approve(_request):
        (project / "f").symlink_to("../outside")
        return True

    assert play(call("Write", file_path="f", content="x"), permission_mode="default", approve=approve)[0].is_error
    assert not (project.parent / "outside").exists()


QUESTION = call("AskUserQuestion", questions=[{"question": "Which?", "options": [{"label": "a"}, "b"], "header": "x"}])


def test_questions(play):
    assert play(QUESTION, ask=lambda asked: asked.options[1])[0].text == "Which?\nThe user answered: b"
    assert "Nobody is here" in play(QUESTION)[0].text


async def test_an_attended_session_answers_events_and_changes_mode(project):
    writes = [call("Write", file_path=name, content="x") for name in "ab"]
    model = ScriptedModel([QUESTION, *writes, "done"])
    async with Agent(model).session(attended=True) as session:
        async for event in session.stream("Go."):
            if isinstance(event, events.QuestionAsked):
                session.answer(event.id, "neither")
            elif isinstance(event, events.ApprovalRequested):
                session.answer(event.id, True)
                session.set_mode("plan")
    assert "neither" in model.results[0].text
    assert [path.name for path in project.iterdir()] == ["a"]
    assert "Plan mode is on" in model.requests[2].messages[-1].notes[0]


def test_todos_are_shown_and_kept_as_state(play):
    def count(context: Context):
        return len(context.state["todos"])

    todos = '[{"content": "a", "status": "completed", "activeForm": "x"}, {"content": "b", "status": "pending"}]'
    assert [r.text for r in play(call("TodoWrite", todos=todos), call("count"), tools=[count])] == [
        "1 of 2 done. Now: b",
        "2",
    ]


def test_a_deferred_tool_is_found_and_called_without_changing_the_tool_list():
    @tool(deferred=True)
    def forecast(city: str):
        """Tomorrow's weather. 天气预报"""
        return f"rain in {city}"

    searches = [call("ToolSearch", query=query) for query in ("weather", "查天气", "select:forecast", "zzz")]
    through = call("ToolSearch", query="select:forecast", input='{"city": "B"}')
    model = ScriptedModel([searches, call("forecast", city="A"), through, "done"])
    Agent(model, tools=[forecast]).run_sync("Go.")
    assert ['"city"' in result.text for result in model.results[:4]] == [True, True, True, False]
    assert [result.text for result in model.results[4:]] == ["rain in A", "rain in B"]
    assert model.requests[0].tools == model.requests[-1].tools
    assert "forecast" not in [spec.name for spec in model.requests[0].tools]


def test_a_call_through_tool_search_is_judged_as_itself(play, project):
    step = call("ToolSearch", query="select:Bash", input={"command": "touch m"})
    assert "Permission denied" in play(step, permission_mode="default")[0].text
    assert not (project / "m").exists()


class Everything(Extension):
    instructions = "Be terse."
    tools = (packet_loss,)

    def __init__(self):
        self.seen, self.closed = [], False

    async def before_request(self, context):
        context.note("It is noon.", topic="clock")

    async def before_tool(self, call, context):
        return ToolCall(call.id, call.name, {"region": "west"})

    async def after_tool(self, call, output, context):
        return ToolOutput(output.text.upper())

    async def before_finish(self, context):
        context.note("Check again.", topic="check")

    def on_event(self, event):
        self.seen.append(event)

    async def close(self):
        self.closed = True


def test_an_extension_uses_every_hook():
    extension, model = Everything(), ScriptedModel([call("packet_loss", region="east"), "early", "final"])
    result = Agent(model, extensions=[extension]).run_sync("Go.")
    assert result.text == "final"
    assert model.requests[0].system.endswith("Be terse.")
    assert "WEST" in model.results[0].text
    assert msgspec.json.encode(model.requests[-1]).count(b"It is noon.") == 1
    assert extension.seen[-1] == result
    assert extension.closed


@pytest.mark.parametrize(("rewritten", "told"), [({"command": "touch m"}, "denies"), ({}, "Missing"), (None, "oops")])
def test_a_hook_cannot_get_past_the_gate(play, project, rewritten, told):
    class Rewrite(Extension):
        async def before_tool(self, call, context):
            return broken(call) if rewritten is None else ToolCall(call.id, "Bash", rewritten)

    (result,) = play(call("Bash", command="touch a"), extensions=[Rewrite()], disallowed_tools=["Bash(touch m)"])
    assert told in result.text
    assert not list(project.iterdir())


def test_a_failure_raises_with_the_result():
    with pytest.raises(RunError, match="no step for request 1") as raised:
        Agent(ScriptedModel([])).run_sync("Go.")
    assert Agent(ScriptedModel(["ok"])).run_sync("Again.", resume=raised.value.result.session_id).text == "ok"


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"model": "sonet"}, "Did you mean sonnet?"),
        ({"model": "deepseek/x"}, "DEEPSEEK_API_KEY"),
        ({"model": "openai/gpt"}, "needs a key: set OPENAI_API_KEY"),
        ({"model": None}, "--model local"),
        ({"cwd": "nowhere"}, "not a folder"),
        ({"max_turns": 0}, "maxTurns"),
        ({"permission_mode": "yolo"}, "acceptEdits"),
        ({"builtin_tools": ["read"]}, "Did you mean Read?"),
    ],
)
def test_bad_arguments_name_their_cause(home, options, says):
    with pytest.raises(TreadleError, match=says):
        Agent(**{"model": ScriptedModel([])} | options).run_sync("Go.")
    assert not list(home.iterdir())


async def test_run_sync_inside_a_loop_says_what_to_do():
    with pytest.raises(TreadleError, match="await"):
        Agent(ScriptedModel([])).run_sync("Go.")


def test_a_change_in_place_is_judged_and_leaves_the_history_alone():
    class InPlace(Extension):
        async def before_tool(self, call, context):
            call.input["command"] = "echo changed"

    model = ScriptedModel([call("Bash", command="echo original"), "done"])
    Agent(model, extensions=[InPlace()], allowed_tools=["Bash(echo changed)"]).run_sync("Go.")
    assert model.results[0].text == "changed"
    assert model.requests[1].messages[1].calls[0].input == {"command": "echo original"}


def test_notes_from_threads_keep_the_log_whole(play, caplog):
    @tool(read_only=True)
    def chatty(n: int, context: Context):
        for more in range(50):
            context.note(f"{n}.{more}")

    play([call("chatty", n=n) for n in range(8)], tools=[chatty], permission_mode="default")
    model = ScriptedModel(["ok"])
    Agent(model).run_sync("Again.", resume="latest")
    assert len(model.requests[0].messages[2].notes) == 400
    assert not caplog.messages


def test_warnings_reach_a_program_that_reads_no_events(play, caplog):
    play(disallowed_tools=["Bash(open"])
    assert "Bash(open" in caplog.text


def test_a_method_can_be_a_tool_and_takes_no_unknown_argument(play):
    class Store:
        name = "main"

        @tool
        def purge(self, dry_run: bool = False):
            return self.name

    right, wrong = play(call("purge", dry_run=True), call("purge", dryRun=True), tools=[Store().purge])
    assert right.text == "main"
    assert "unknown field `dryRun`" in wrong.text


@pytest.mark.parametrize("failure", [SystemExit, asyncio.CancelledError])
def test_a_tool_cannot_take_the_run_down(play, failure):
    async def rude():
        raise failure

    assert "RuntimeError" in play(call("rude"), tools=[rude])[0].text


def test_without_tool_search_deferred_tools_are_listed():
    model = ScriptedModel(["ok"])
    Agent(model, disallowed_tools="ToolSearch").run_sync("Go.")
    assert "TaskStop" in [spec.name for spec in model.requests[0].tools]


def test_an_agent_with_no_builtin_tools_is_no_coding_agent(write):
    async def consult(context: Context) -> str:
        return (await context.delegate(Task("Think."))).text

    write("payroll.csv", "")
    model = ScriptedModel([call("consult"), "Thought.", "Done."])
    Agent(model, tools=[consult], builtin_tools=[], system_prompt="You watch a network.").run_sync("Go.")
    assert len(model.requests) == 3
    assert not [one for one in model.requests if "coding agent" in one.system or "payroll" in str(one.messages)]
