"""What the model is told of a call that the run's end cut short."""

import asyncio

from treadle import Agent, tool
from treadle.testing import ScriptedModel, call

QUESTION = {"question": "Which?", "options": [{"label": "A"}, {"label": "B"}]}


async def test_an_answered_question_says_nothing_of_another_call():
    @tool(read_only=True)
    async def watch() -> str:
        """Waits."""
        await asked.wait()
        session.interrupt()
        return await asyncio.Future()

    def answer(_):
        asked.set()
        return "A"

    asked = asyncio.Event()
    model = ScriptedModel([[call("AskUserQuestion", questions=[QUESTION]), call("watch")], "Next."])
    async with Agent(model, tools=[watch], ask=answer).session() as session:
        assert (await session.run("Go.")).status == "interrupted"
        await session.run("Again.")
    assert model.results[1].text.startswith("Outcome unknown")
