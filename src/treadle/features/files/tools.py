"""The tools' parameters and effects. The work is in modules that load on first use."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypeVar

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from treadle.core import threads
from treadle.core.context import Context
from treadle.core.display import Display
from treadle.core.effects import Effect
from treadle.core.paths import correction, judged_path, reading, writing
from treadle.core.prompts import sections
from treadle.core.shielding import to_the_end
from treadle.core.tool import UNLISTED, Tool, ToolOutput, about
from treadle.features.files.notebooks import is_notebook
from treadle.features.files.seen import SeenFiles

if TYPE_CHECKING:
    from treadle.features.files.changes import Change

_PROMPTS = sections(__file__)


class FileInput(Struct):
    file_path: Annotated[str, Meta(min_length=1)]


class ReadInput(FileInput):
    offset: Annotated[int, about("First line")] = 1
    limit: Annotated[int, about("Number of lines", ge=0)] = 0
    column: Annotated[int, UNLISTED, Meta(ge=1)] = 1
    pages: Annotated[str, UNLISTED, Meta(pattern=r"^(\d{1,9}( ?- ?\d{1,9})?)?$")] = ""  # as Claude asks for a PDF's


class WriteInput(FileInput):
    content: str


class EditInput(FileInput):
    old_string: str
    new_string: str
    replace_all: bool = False


class NotebookEditInput(FileInput):
    file_path: Annotated[str, Meta(min_length=1)] = field(name="notebook_path")
    new_source: Annotated[str, about("The whole text of the cell")] | None = None
    cell_id: Annotated[str, about("As Read shows it. A new cell goes after this one, or without it at the top")] = ""
    cell_type: Literal["code", "markdown", "raw"] | None = None
    edit_mode: Literal["replace", "insert", "delete"] = "replace"


Input = TypeVar("Input", bound=FileInput)


class _FileTool(Tool[Input]):
    def __init__(self, seen: SeenFiles) -> None:
        self.seen = seen
        self.description = _PROMPTS[self.name]

    async def run(self, args: Input, context: Context) -> ToolOutput:
        path = judged_path(context)
        output = await self.work(path, args, context)
        return replace(output, text=correction(context.host, args.file_path, path) + output.text)

    @abstractmethod
    async def work(self, path: Path, args: Input, context: Context) -> ToolOutput:
        """Do the job, in a thread, so that a huge file cannot hold up an interrupt."""


class Read(_FileTool[ReadInput]):
    name = "Read"
    input_type = ReadInput

    def effects(self, args: ReadInput, context: Context) -> Sequence[Effect]:
        return [reading(context.host, args.file_path)]

    async def work(self, path: Path, args: ReadInput, context: Context) -> ToolOutput:
        output: ToolOutput = await threads.call(self._read, path, args, context)
        return output

    def _read(self, path: Path, args: ReadInput, context: Context) -> ToolOutput:
        from treadle.features.files.reading import Window, read

        window = Window(args.offset, args.limit, args.column)
        if args.pages:
            ends = [int(number) for number in args.pages.split("-")]
            window = Window(min(ends), max(ends) - min(ends) + 1, 1)
        if is_notebook(path):
            from treadle.features.files.notebooks.showing import read_notebook

            return read_notebook(path, window, self.seen, context)
        return read(path, window, self.seen, context)


class _ChangingTool(_FileTool[Input]):
    purpose_parameter = "reason"

    def effects(self, args: Input, context: Context) -> Sequence[Effect]:
        return [writing(context.host, args.file_path)]

    async def preview(self, args: Input, context: Context) -> Display:
        change: Change = await threads.call(self.plan, judged_path(context), args, context)
        diff: Display = await threads.call(change.whole_diff)
        return diff

    async def work(self, path: Path, args: Input, context: Context) -> ToolOutput:
        # Planned afresh: the file may have changed while somebody looked at the preview.
        change: Change = await threads.call(self.plan, path, args, context)
        # If an interrupt did not wait, the file could change after the checkpoint's last look.
        output: ToolOutput = await to_the_end(threads.call(change.apply, self.seen, context))
        return output

    @abstractmethod
    def plan(self, path: Path, args: Input, context: Context) -> "Change": ...


class Write(_ChangingTool[WriteInput]):
    name = "Write"
    input_type = WriteInput

    def plan(self, path: Path, args: WriteInput, context: Context) -> "Change":
        from treadle.features.files.changes import plan_write

        return plan_write(path, args.content, self.seen, context)


class Edit(_ChangingTool[EditInput]):
    name = "Edit"
    input_type = EditInput

    def plan(self, path: Path, args: EditInput, context: Context) -> "Change":
        from treadle.features.files.changes import plan_edit

        if is_notebook(path):
            from treadle.features.files.notebooks.editing import plan_text_edit

            return plan_text_edit(path, args.old_string, args.new_string, args.replace_all, self.seen, context)
        return plan_edit(path, args.old_string, args.new_string, args.replace_all, context)


class NotebookEdit(_ChangingTool[NotebookEditInput]):
    name = "NotebookEdit"
    input_type = NotebookEditInput
    deferred = True

    def plan(self, path: Path, args: NotebookEditInput, context: Context) -> "Change":
        from treadle.features.files.notebooks.editing import plan_cell_edit

        return plan_cell_edit(path, args, self.seen, context)
