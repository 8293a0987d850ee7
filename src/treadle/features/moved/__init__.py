"""In a fork that works on a copy, the conversation names the original files. Calls that do so are led to the copy."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from treadle.core.context import Context
from treadle.core.extension import Extension
from treadle.core.messages import ToolCall

_PLACES = ("file_path", "notebook_path", "path", "pattern", "command")  # never the text that goes into a file
_PATCH_HEADER = r"(?m)^\*\*\* .*"


class Moved(Extension):
    def __init__(self, originals: Iterable[str], copy: str) -> None:
        self._original = re.compile(rf"(?<![\w./-])(?:{'|'.join(map(re.escape, originals))})(?![\w.+@-])")
        self._copy = copy

    async def before_tool(self, call: ToolCall, context: Context) -> ToolCall:
        texts = {name: value for name, value in call.input.items() if isinstance(value, str)}
        moved = {name: self._moved(texts[name]) for name in _PLACES if name in texts}
        if call.name == "Grep":  # whose pattern is no path
            moved.pop("pattern", None)
        elif call.name == "apply_patch":
            for name in texts.keys() & {"input", "patch"}:  # the tool takes either
                moved[name] = re.sub(_PATCH_HEADER, lambda line: self._moved(line[0]), texts[name])
        return replace(call, input=call.input | moved)

    def _moved(self, text: str) -> str:
        return self._original.sub(lambda _: self._copy, text)
