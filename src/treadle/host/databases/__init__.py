"""Connections to the user's databases. A driver is imported when it is first used."""

from typing import TYPE_CHECKING

from treadle.core.extras import require_extra
from treadle.host.databases.addresses import Address

if TYPE_CHECKING:
    from treadle.core.databases import Connection


def connection_to(address: Address, seconds: float) -> "Connection":
    """Nothing is contacted yet. The server ends a statement soon after `seconds`, even if Treadle is gone."""
    if address.dialect == "postgres":
        require_extra("postgres", "A PostgreSQL database", "psycopg")
        from treadle.host.databases.postgres import Postgres

        return Postgres(address, seconds)
    if address.dialect == "mysql":
        require_extra("mysql", "A MySQL database", "pymysql")
        from treadle.host.databases.mysql import Mysql

        return Mysql(address, seconds)
    from treadle.host.databases.sqlite import Sqlite

    return Sqlite(address, seconds)
