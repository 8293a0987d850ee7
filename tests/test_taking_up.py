import pytest

from treadle import Agent, TreadleError
from treadle.core.events import ApprovalRequested, QuestionAsked, Result, ToolDecided
from treadle.testing import ScriptedModel, call

WRITE = call("Write", file_path="a.txt", content="one\n")


async def suspended_at(kind, *steps, **options):
    """Returns the session's id, and the event."""
    session = Agent(ScriptedModel(steps), **options).session(attended=True)
    events = session.stream("Go.")
    async for event in events:
        if isinstance(event, kind):
            await session.suspend()
            [result] = [one async for one in events if isinstance(one, Result)]
            assert (result.status, result.suspended) == ("interrupted", True)
            return session.id, event
    raise AssertionError(event)


async def taken_up(session_id, answer, *steps, **options):
    """Returns the model, and what was put to the user."""
    model, asked = ScriptedModel(steps), []
    async with Agent(model, **options).session(session_id, attended=True) as session:
        async for event in session.take_up():
            if isinstance(event, ApprovalRequested | QuestionAsked):
                asked.append(event)
                session.answer(event.id, answer)
    assert event.status == "done", event.reason
    return model, asked


async def test_an_approval_is_asked_for_again(project):
    session_id, first = await suspended_at(ApprovalRequested, WRITE)
    model, asked = await taken_up(session_id, True, "Done.")
    assert asked == [first]
    assert (project / "a.txt").read_text() == "one\n"
    assert [result.is_error for result in model.results] == [False]


async def test_a_question_is_asked_again_under_another_id():
    question = {"question": "Which?", "header": "Pick", "options": [{"label": "A"}, {"label": "B"}]}
    session_id, first = await suspended_at(QuestionAsked, call("AskUserQuestion", questions=[question]))
    model, [again] = await taken_up(session_id, "B", "Done.")
    assert (again.question, again.id == first.id) == ("Which?", False)
    assert "B" in model.results[0].text


async def test_a_subagent_goes_on_where_it_waited(project):
    deeper = call("Agent", prompt="Have it written.")
    session_id, first = await suspended_at(ApprovalRequested, deeper, call("Agent", prompt="Write it."), WRITE)
    model, asked = await taken_up(session_id, True, "Written.", "It is written.", "Done.")
    assert asked == [first]
    assert (project / "a.txt").exists()
    assert "It is written." in model.results[-1].text


async def test_a_command_that_had_started_is_not_run_again_nor_is_what_follows_it(project):
    steps = [call("Bash", command="sleep 30"), WRITE]
    session_id, _ = await suspended_at(ToolDecided, steps, permission_mode="bypassPermissions")
    model, _ = await taken_up(session_id, True, "Done.", permission_mode="bypassPermissions")
    assert [result.text.partition(":")[0] for result in model.results] == ["Outcome unknown", "Not run"]
    assert not (project / "a.txt").exists()


async def test_a_new_prompt_drops_what_waited(project):
    session_id, _ = await suspended_at(ApprovalRequested, WRITE)
    model = ScriptedModel(["Fine."])
    await Agent(model).run("Never mind.", resume=session_id)
    assert model.results[0].text.startswith("Not run")


async def test_work_from_before_the_restart_is_checked(project):
    settings = {"verify": {"command": "test -e a.txt"}}
    steps = (WRITE, call("Bash", command="touch b.txt"))
    session_id, _ = await suspended_at(ApprovalRequested, *steps, permission_mode="acceptEdits", settings=settings)
    async with Agent(ScriptedModel(["Done."]), settings=settings).session(session_id) as session:
        *_, result = [event async for event in session.take_up()]
        assert [check.verdict for check in result.checks] == ["passed"]
        assert [point.prompt for point in session.rewind_points()] == ["Go.", "Going on after a restart"]


async def test_a_session_with_no_prompt_has_nothing_to_take_up():
    async with Agent(ScriptedModel([])).session() as session:
        with pytest.raises(TreadleError, match="nothing to take up"):
            session.take_up()


async def test_a_file_goes_back_to_where_it_was_accepted(project):
    second = [call("Write", file_path=name, content="two\n") for name in ("a.txt", "b.txt")]
    agent = Agent(ScriptedModel([WRITE, "ok", second, "ok"]), permission_mode="acceptEdits")
    a, b = project / "a.txt", project / "b.txt"
    async with agent.session() as session:
        await session.run("One.")
        session.accept(str(a))
        assert await session.changes() == []
        await session.run("Two.")
    async with agent.session(session.id) as session:
        await session.revert(str(a))
        assert (a.read_text(), b.read_text()) == ("one\n", "two\n")
        assert [change.path for change in await session.changes()] == [str(b)]
        assert not any(point.undone for point in session.rewind_points())
        with pytest.raises(TreadleError, match="no change to"):
            await session.revert(str(a))
        await session.redo()
        assert a.read_text() == "two\n"


async def test_a_new_session_can_be_given_its_id():
    agent, new_id = Agent(ScriptedModel(["ok"])), "0f8fad5b-d9cb-469f-a165-70867728950e"
    async with agent.session(new_id=new_id) as session:
        assert (await session.run("Go.")).session_id == new_id
    for wrong, complaint in ((new_id, "already"), ("../x", "Give a UUID")):
        with pytest.raises(TreadleError, match=complaint):
            agent.session(new_id=wrong)
