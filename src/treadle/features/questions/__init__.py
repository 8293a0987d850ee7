"""AskUserQuestion: for choices that only the user can make."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct

from treadle.core.context import Context
from treadle.core.display import Summary
from treadle.core.effects import Effect
from treadle.core.errors import ToolError
from treadle.core.extension import Extension
from treadle.core.prompts import sections
from treadle.core.tool import Tool, ToolOutput

_PROMPTS = sections(__file__)


class Option(Struct):
    label: str
    description: str = ""

    def __str__(self) -> str:
        return f"{self.label}: {self.description}" if self.description else self.label


class Question(Struct, rename="camel"):
    question: str
    options: tuple[Option | str, ...] = ()
    multi_select: bool = False


class QuestionsInput(Struct):
    questions: Annotated[list[Question], Meta(min_length=1)]


class AskUserQuestion(Tool[QuestionsInput]):
    name = "AskUserQuestion"
    description = _PROMPTS[name]
    input_type = QuestionsInput

    def __init__(self, *, deferred: bool) -> None:
        self.deferred = deferred

    def effects(self, args: QuestionsInput, context: Context) -> Sequence[Effect]:
        return []

    def subject(self, args: QuestionsInput) -> str:
        return args.questions[0].question

    async def run(self, args: QuestionsInput, context: Context) -> ToolOutput:
        answers: list[str] = []
        for item in args.questions:
            answer = await context.ask(item.question, list(map(str, item.options)), multiple=item.multi_select)
            if answer is None and not answers:
                raise ToolError(_PROMPTS["Nobody answers"])
            answers.append(f"{item.question}\nThe user answered: {answer or '(nothing)'}")
        return ToolOutput("\n\n".join(answers), display=Summary(""))


class Questions(Extension):
    def __init__(self, *, attended: bool) -> None:
        self.tools = [AskUserQuestion(deferred=not attended)]  # not worth its bytes when nobody is there
