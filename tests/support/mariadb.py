"""A real MariaDB server, on a loopback port of its own. TREADLE_TEST_MYSQLD names MySQL's server to use instead."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

PASSWORD = "open-sesame"


class Mariadb:
    def __init__(self, folder):
        self.folder = folder
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def url(self, database, user="tester"):
        return f"mysql://{user}:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def sql(self, script, database=None):
        import pymysql

        options = {"autocommit": True, "client_flag": pymysql.constants.CLIENT.MULTI_STATEMENTS, "ssl_disabled": True}
        link = pymysql.connect(unix_socket=str(self.folder / "socket"), user="root", database=database, **options)
        with closing(link), link.cursor() as cursor:
            cursor.execute(script)
            return list(cursor.fetchall())

    def wait_for(self, process):
        import pymysql

        while process.poll() is None:
            with suppress(pymysql.OperationalError):
                return self.sql("select 1")
            time.sleep(0.05)
        pytest.fail((self.folder / "log").read_text())


@contextmanager
def running_mariadb():
    mysqld = os.environ.get("TREADLE_TEST_MYSQLD")
    if not (program := mysqld or shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin")):
        (pytest.fail if os.environ.get("TREADLE_TEST_EVERYTHING") else pytest.skip)("MariaDB is not installed")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:  # a socket's path must be short
        server = Mariadb(Path(name))
        options = ["--no-defaults", f"--datadir={name}/data", f"--log-error={name}/log", "--skip-log-bin"]
        options += ["--user=root"] * (os.geteuid() == 0)
        options.append("--innodb-flush-log-at-trx-commit=0")
        if mysqld:
            options.append("--mysqlx=0")
            subprocess.run([program, *options, "--initialize-insecure"], check=True)
        else:
            options += ["--debug-no-sync", "--innodb-log-file-size=8M", "--innodb-file-per-table=0"]
            _install(program, options, server.folder)
        options += [f"--socket={name}/socket", f"--port={server.port}", "--bind-address=127.0.0.1"]
        options += ["--character-set-server=utf8mb4", "--max-allowed-packet=256M", f"--secure-file-priv={name}"]
        with subprocess.Popen([program, *options], stderr=subprocess.DEVNULL) as process:
            try:
                server.wait_for(process)
                server.sql(f"create user tester identified by '{PASSWORD}'; grant all on *.* to tester")
                yield server
            finally:
                process.kill()


def _install(program, options, folder):
    """As mariadb-install-db does, which needs programs from the client's packages."""
    (folder / "data").mkdir()
    share = Path(program).resolve().parents[1] / "share"
    names = ("system_tables", "performance_tables", "system_tables_data")
    scripts = (next(share.glob(f"m*/m*_{name}.sql")).read_text() for name in names)
    script = "create database mysql;\nuse mysql;\nset @auth_root_socket = null;\n" + "".join(scripts)
    subprocess.run([program, *options, "--bootstrap"], input=script, text=True, check=True, stderr=subprocess.DEVNULL)
