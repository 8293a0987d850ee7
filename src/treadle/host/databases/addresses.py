"""A database's URL, taken apart. No error quotes it."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

from msgspec import Struct, field

from treadle.core.databases import Dialect
from treadle.core.errors import TreadleError
from treadle.host.folders import link_along

VARIABLE = re.compile(r"\$\{(\w+)\}")

_DIALECTS: dict[str, Dialect] = {
    **dict.fromkeys(("sqlite", "sqlite3"), "sqlite"),
    **dict.fromkeys(("postgresql", "postgres"), "postgres"),
    **dict.fromkeys(("mysql", "mariadb"), "mysql"),
}
_SERVER = re.compile(
    r"(?P<host>\[[\w:.%]+\]|[^:/?@\s]*)(:(?P<port>\d{1,5}))?(/(?P<database>[^?@]*))?(\?(?P<options>.*))?", re.DOTALL
)
_FORMS = "Write it like sqlite:///shop.db, postgresql://USER:PASSWORD@HOST/NAME or mysql://USER:PASSWORD@HOST/NAME."


class Address(Struct, frozen=True):
    dialect: Dialect
    database: str  # for SQLite, the real path of the file
    host: str = ""
    port: int = 0
    user: str = ""
    password: str = ""
    options: Mapping[str, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<a {self.dialect} address>"


def expanded(url: str, env: Mapping[str, str]) -> str:
    if missing := [name for name in VARIABLE.findall(url) if not env.get(name)]:
        raise TreadleError(f"It names the variable {missing[0]}, which is not set.")
    return VARIABLE.sub(lambda found: env[found[1]], url).strip()


def password_in(url: str) -> str:
    """Still percent-encoded. This works even on a URL that `parse_address` refuses."""
    found = re.search(r"[?&](?:password|passwd|pwd)=([^&]+)", url) or re.search(r"(?s)://[^:/]*:(.+)@", url)
    return found[1] if found else ""


def parse_address(url: str, root: Path, users_folders: Sequence[str] = ()) -> Address:
    """No link is followed in `users_folders`, where it could lead to any database on the machine."""
    scheme, _, rest = url.partition("://")
    if not rest or not (dialect := _DIALECTS.get(scheme.lower().partition("+")[0])):  # as in mysql+pymysql
        raise TreadleError(_FORMS)
    if dialect == "sqlite":
        return Address(dialect, _file(rest, root, users_folders))
    # People paste passwords as they are, so all up to the last @ is the login, unless that is in an option.
    has_login = not re.match(r"[^:@/]*(:\d+)?/[^@]*\?", rest)
    login, _, place = rest.rpartition("@") if has_login else ("", "", rest)
    if not (found := _SERVER.fullmatch(place)) or int(found["port"] or 0) > 65535:
        raise TreadleError(_FORMS)
    pairs = (pair.partition("=") for pair in (found["options"] or "").split("&") if pair)
    options = {name: unquote(value) for name, _, value in pairs}
    user, _, password = map(unquote, login.partition(":"))
    user, password = options.pop("user", user), options.pop("password", password)
    host, database = unquote(found["host"].strip("[]")), unquote(found["database"] or "")
    return Address(dialect, database, host, int(found["port"] or 0), user, password, options)


def _file(rest: str, root: Path, users_folders: Sequence[str]) -> str:
    """Three slashes start in the project, and four at the root. Some tools mean the root by three."""
    name = os.fsdecode(unquote(rest.partition("?")[0]).encode(errors="surrogateescape"))  # in any locale
    if not name.strip("/") or "\0" in name:
        raise TreadleError(_FORMS)
    path = root / os.path.expanduser(name.removeprefix("/"))
    is_from_the_root = not os.path.exists(path) and name.startswith("/") and os.path.isfile(name)
    if link := link_along(path, users_folders):
        raise TreadleError(f"{link} is a link, which a user may have made. Give the file's real path.")
    return os.path.realpath(name if is_from_the_root else path)
