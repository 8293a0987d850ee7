"""Gives the Sql tool its connections, and keeps what they need from the model and its commands."""

import re
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from msgspec import Struct
from msgspec.structs import replace

from treadle.app.settings import Loaded
from treadle.app.settings.credentials import given_variables
from treadle.app.setup import Setup
from treadle.core.databases import TITLES, Connection
from treadle.core.errors import TreadleError
from treadle.core.extension import Extension
from treadle.core.secrets import Redactor
from treadle.core.text import count
from treadle.features.sql.databases import Database
from treadle.features.sql.tool import Databases
from treadle.host.databases import connection_to
from treadle.host.databases.addresses import VARIABLE, Address, expanded, parse_address, password_in
from treadle.policy.rules import Anchors, Rule, escaped
from treadle.store.jsonfile import read_object

_BESIDE_SQLITE = ("", "-wal", "-shm", "-journal")


class Secrecy(Struct, frozen=True):
    rules: list[Rule]  # that deny the files which hold a password, or are the database
    variables: set[str]  # that commands do not get


def database_features(setup: Setup) -> list[Extension]:
    users_folders = (str(setup.project), *setup.plan.folders) if setup.authority else ()
    names = setup.loaded.settings.databases
    return [Databases([_database(name, setup.project, setup.loaded, users_folders) for name in names])]


def secrecy(root: Path, loaded: Loaded, redactor: Redactor) -> Secrecy:
    env = given_variables(loaded)
    rules: list[Rule] = []
    variables: set[str] = set()
    for settings in loaded.settings.databases.values():
        url = VARIABLE.sub(lambda found: env.get(found[1], ""), settings.url)
        if url.startswith("postgres"):
            variables.add("PGPASSWORD")
        if password := password_in(url):
            redactor.learn([password, unquote(password)])
            redactor.insist(_in_context(password, url))
            variables |= _holders(password, url, settings.url, env)
    for path in loaded.files:
        if _holds_a_password(path, variables):
            rules.append(_ban(path, "the setting databases, which has a password there"))
    for name, settings in loaded.settings.databases.items():
        address = _address(name, root, loaded)
        if isinstance(address, Address) and address.dialect == "sqlite" and not settings.share_file:
            source = f"the setting databases.{name}, which leaves the file to Sql unless shareFile is set,"
            rules += (_ban(address.database + ending, source) for ending in _BESIDE_SQLITE)
    return Secrecy(rules, variables)


async def checks(root: Path, loaded: Loaded) -> AsyncIterator[tuple[str, bool]]:
    """For each database a line, and whether it is about a fault."""
    for name in loaded.settings.databases:
        database = _database(name, root, loaded)
        try:
            tables, risks = await database.perform("read", lambda one: (len(one.relations()), one.risks()))
        except TreadleError as error:
            yield f"{name}: {error}", True
            continue
        access = "writable" if database.settings.writable else "read-only"
        advice = f"; the account has more rights than it needs ({', '.join(risks)})" if risks else ""
        yield f"{name}: {TITLES[database.dialect]}, {access}, {count(tables, 'table')}{advice}", False


def _database(name: str, root: Path, loaded: Loaded, users_folders: Sequence[str] = ()) -> Database:
    """A database that is set up wrongly must not stop a session that never uses it."""
    settings, address = replace(loaded.settings.databases[name], url=""), _address(name, root, loaded, users_folders)
    if isinstance(address, str):
        return Database(name, "sqlite", settings, partial(_refuse, address), fault=address)
    return Database(name, address.dialect, settings, partial(connection_to, address, settings.timeout_seconds))


def _address(name: str, root: Path, loaded: Loaded, users_folders: Sequence[str] = ()) -> Address | str:
    """The database's address, or what is wrong with it."""
    try:
        url = expanded(loaded.settings.databases[name].url, given_variables(loaded))
        return parse_address(url, root, users_folders)
    except TreadleError as error:
        return f"The setting databases.{name}.url cannot be used. {error}"


def _refuse(fault: str) -> Connection:
    raise TreadleError(fault)


def _in_context(password: str, url: str) -> list[str]:
    """A short password may be a common word, so it is known only with what stands around it."""
    return re.findall(rf"//[^:/]*:{re.escape(password)}@|password={re.escape(password)}", url)


def _holders(password: str, url: str, template: str, env: Mapping[str, str]) -> set[str]:
    named = {name for name in VARIABLE.findall(template) if password in env.get(name, "")}
    copies = {name for name, value in env.items() if any(text in value for text in _in_context(password, url))}
    return named | copies


def _holds_a_password(path: str, variables: set[str]) -> bool:
    values = read_object(Path(path))
    passwords: Iterator[str] = (password_in(one.get("url", "")) for one in values.get("databases", {}).values())
    return any(VARIABLE.sub("", one) for one in passwords) or not variables.isdisjoint(values.get("env", ()))


def _ban(path: str, source: str) -> Rule:
    return Rule("deny", "Read", f"/{escaped(path)}", source, Anchors())
