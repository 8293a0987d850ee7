"""The tools that other programs may call with no model between, as those programs are told of them."""

from typing import Annotated, Literal

from msgspec import Struct

from treadle.app.agent import Agent, with_options
from treadle.app.settings.keys import Settings
from treadle.core.effects import UseDatabase
from treadle.core.errors import ModelError
from treadle.core.memory import Kind, Scope
from treadle.core.messages import Reply, Request
from treadle.core.protocols import Publish
from treadle.core.tool import about
from treadle.engine.inside import Inside
from treadle.engine.session import Session
from treadle.features.code_search import CodeSearch
from treadle.features.memory.extension import MemoryTool
from treadle.features.sql.tool import Sql


class Offer(Struct, frozen=True):
    """`name` is the tool's own, so that rules and hooks know it."""

    name: str
    title: str
    description: str
    input_type: type[Struct]
    only_reads: bool


class _SearchInput(Struct, forbid_unknown_fields=True):
    query: Annotated[str, about("A question or words; a name for definition and references; a path for importers")] = ""
    mode: Annotated[
        Literal["search", "definition", "references", "importers", "map"],
        about("map outlines the definitions that matter most"),
    ] = "search"
    path: Annotated[str, about("Only this file or folder")] = ""
    limit: Annotated[int, about("The most hits", ge=0, le=500)] = 0


class _MemoryInput(Struct, forbid_unknown_fields=True):
    action: Literal["search", "list", "save", "update", "forget", "restore", "sessions"]
    text: Annotated[str, about("To save or update, one statement that stands alone. To search, a question")] = ""
    key: Annotated[str, about("A memory's name, as shown in brackets: for update, forget and restore")] = ""
    scope: Annotated[Scope | None, about("project by default; user is for every project")] = None
    kind: Annotated[Kind | None, about("fact by default")] = None


class _SqlInput(Struct, forbid_unknown_fields=True):
    database: Annotated[str, about("Its name")]
    query: Annotated[str, about("One query, or the statements of one transaction")]
    dry_run: Annotated[bool, about("Try a write, and take it back")] = False


_SEARCH = (
    "Finds code and documents in this project by name, words or meaning, best first, with paths and line numbers. "
    "It also finds a name's definition and references, and the files that import a file. Not for regular expressions."
)
_MEMORY = (
    "Reads and changes what Treadle remembers about this project and its user: facts, preferences and lessons. "
    "The action sessions searches what was said in Treadle's earlier sessions. Never save a secret."
)
_SQL = (
    "Runs SQL on one of these databases: {databases}. The query `.schema` lists the tables, and `.schema NAME` defines "
    "one. Rows are capped, and sensitive columns come back masked. A write needs the user's approval. Send a change "
    "to the schema with dry_run first, and then again without."
)


def offers_of(session: Session, settings: Settings) -> list[Offer]:
    """Only what the session's own model would have, and the user's roles allow."""
    readable = [name for name in settings.databases if Inside(session).may_use(UseDatabase(name, "read"))]
    writable = [
        name
        for name in readable
        if settings.databases[name].writable and Inside(session).may_use(UseDatabase(name, "write"))
    ]
    listed = ", ".join(f"{name} ({'writable' if name in writable else 'read-only'})" for name in readable)
    sql = Offer(Sql.name, "Query a database", _SQL.format(databases=listed), _SqlInput, only_reads=not writable)
    offers = [
        Offer(CodeSearch.name, "Search the code", _SEARCH, _SearchInput, only_reads=True),
        Offer(MemoryTool.name, "Use memory", _MEMORY, _MemoryInput, only_reads=False),
    ]
    if readable:
        offers.append(sql)
    return [offer for offer in offers if Inside(session).may_call(offer.name)]


def without_a_model(agent: Agent) -> Agent:
    """For sessions that only run jobs, and so need no key."""
    return with_options(agent, model=_NoModel())


class _NoModel:
    name = ""

    async def reply(self, request: Request, publish: Publish) -> Reply:
        raise ModelError("This session has no model.")

    async def close(self) -> None:
        pass
