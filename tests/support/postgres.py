"""A real PostgreSQL server with pgvector, on a loopback port of its own.

Its programs are looked for in TREADLE_TEST_POSTGRES, a `bin` folder, and then on PATH.
"""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

PASSWORD = "open-sesame"


class Postgres:
    def __init__(self, programs, folder):
        self._programs, self._folder = programs, folder
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/postgres"

    def run(self, program, *arguments):
        user = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
        command = [self._programs / program, "-D", self._folder / "data", *arguments]
        subprocess.run(command, cwd=self._folder, check=True, stdout=subprocess.DEVNULL, **user)

    def sql(self, statement, url=None):
        import psycopg

        with psycopg.connect(url or self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def new_database(self):
        self.sql(f"create database {(name := f'test_{os.urandom(4).hex()}')}")
        return self.url.removesuffix("postgres") + name


@contextmanager
def running_postgres():
    if not (initdb := shutil.which("initdb", path=os.environ.get("TREADLE_TEST_POSTGRES"))):
        (pytest.fail if os.environ.get("TREADLE_TEST_EVERYTHING") else pytest.skip)("PostgreSQL is not installed")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:  # pytest's own folders are closed to other users
        folder = Path(name)
        (folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
        server = Postgres(Path(initdb).resolve().parent, folder)
        server.run(
            "initdb", "-U", "tester", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "-N"
        )
        options = f"-p {server.port} -h 127.0.0.1 -k '' -c fsync=off"
        server.run("pg_ctl", "start", "-w", "-l", "server.log", "-o", options)
        try:
            yield server
        finally:
            server.run("pg_ctl", "stop", "-m", "immediate")
