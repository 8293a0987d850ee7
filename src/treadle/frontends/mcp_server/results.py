"""What the tools return: as data, and in words for a client that reads no data."""

from collections.abc import Iterator
from typing import Annotated, Literal

import mcp_types as types
import msgspec
from msgspec import Struct

from treadle.core.events import Status
from treadle.core.spending import cost_of_a_run
from treadle.core.text import some, well_formed
from treadle.core.tool import about
from treadle.frontends.mcp_server.denials import Denial

_MOST_NAMED = 50


class ChangedFile(Struct, frozen=True):
    path: Annotated[str, about("From the project's folder, if it is in that")]
    change: Literal["new", "modified", "deleted"]


class RunResult(Struct, frozen=True):
    answer: str
    session_id: Annotated[str, about("Pass it to Run to go on with the conversation")]
    status: Status
    reason: Annotated[str, about("Why the status is not done")]
    changed_files: Annotated[list[ChangedFile], about("By this call")]
    checks: Annotated[list[str], about("What the project's tests said of the changes")]
    cost_usd: Annotated[float | None, about("Of this call; null if the model's price is unknown")]
    turns: int
    denials: list[Denial]
    warnings: list[str]

    def lines(self) -> Iterator[str]:
        if self.answer:
            yield from (self.answer, "")
        yield f"[Session {self.session_id}: {self.status}, {cost_of_a_run(self.cost_usd)}.] {self.reason}".strip()
        if self.changed_files:
            yield f"Changed: {some([f'{one.path} ({one.change})' for one in self.changed_files], _MOST_NAMED)}"
        yield from (*self.checks, *map(str, self.denials), *self.warnings)


class CallResult(Struct, frozen=True):
    text: str
    session_id: Annotated[str, about("Of the log that holds the call")]
    denials: list[Denial]

    def lines(self) -> Iterator[str]:
        yield self.text
        yield from (denial.how_to_allow for denial in self.denials)


def tool_result(result: RunResult | CallResult, *, is_error: bool) -> types.CallToolResult:
    text = types.TextContent(text="\n".join(result.lines()))
    return types.CallToolResult(content=[text], structured_content=msgspec.to_builtins(result), is_error=is_error)


def failure(cause: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=well_formed(cause))], is_error=True)
