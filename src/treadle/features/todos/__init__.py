"""TodoWrite: the model's plan, where the user can see it."""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct, to_builtins

from treadle.core.context import Context
from treadle.core.display import Checklist, Item
from treadle.core.effects import Effect
from treadle.core.extension import Extension
from treadle.core.prompts import sections
from treadle.core.tool import Tool, ToolOutput


class Todo(Struct):
    content: Annotated[str, Meta(min_length=1)]
    status: Literal["pending", "in_progress", "completed"]


class TodoInput(Struct):
    todos: list[Todo]


class TodoWrite(Tool[TodoInput]):
    name = "TodoWrite"
    description = sections(__file__)[name]
    input_type = TodoInput

    def effects(self, args: TodoInput, context: Context) -> Sequence[Effect]:
        return []

    async def run(self, args: TodoInput, context: Context) -> ToolOutput:
        left = [todo for todo in args.todos if todo.status != "completed"]
        current = next((todo for todo in left if todo.status == "in_progress"), left[0] if left else None)
        return ToolOutput(
            f"{len(args.todos) - len(left)} of {len(args.todos)} done."
            + (f" Now: {current.content}" if current else ""),
            display=Checklist(tuple(Item(todo.content, todo.status) for todo in args.todos)),
            state={"todos": to_builtins(args.todos)},
        )


class Todos(Extension):
    def __init__(self) -> None:
        self.tools = [TodoWrite()]
