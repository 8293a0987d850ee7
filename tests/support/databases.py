"""The same small shop in each kind of database, and an agent that uses it."""

import os
import sqlite3
from contextlib import closing

from treadle import Agent
from treadle.testing import ScriptedModel, call

SECRETS = ("SECRET", "13800")
SHOP = """
create table users (
    id integer primary key, name varchar(50) not null, password_hash varchar(50), phone varchar(20) unique);
create table orders (
    id integer primary key, user_id integer, total integer default 0, note text,
    foreign key (user_id) references users (id) on delete cascade);
insert into users values
    (1, 'ann', 'SECRET-a', '13800000001'), (2, 'bob', 'SECRET-b', '13800000002'), (3, '张三', 'SECRET-c', null);
insert into orders values (1, 1, 10, 'first'), (2, 1, 20, null), (3, 2, 30, 'third');
create view people as select id, name as who, password_hash as word, substr(phone, 1, 7) as area from users;
create view folk as select who, word as remark from people;
"""


class Shop:
    def __init__(self, dialect, server, folder):
        self.dialect, self.server, self.name = dialect, server, f"test_{os.urandom(4).hex()}"
        self.asked = []
        if dialect == "sqlite":
            self.path = folder / "shop.db"
            self.url = f"sqlite:///{self.path}"
        elif dialect == "postgres":
            self.url = server.new_database()
        else:
            server.sql(f"create database {self.name}")
            self.url = server.url(self.name)
        self.script(SHOP)

    def script(self, text):
        if self.dialect != "sqlite":
            self.rows(text)
            return
        with closing(sqlite3.connect(self.path)) as db:
            db.executescript(f"pragma synchronous = off; {text}")

    def rows(self, query):
        if self.dialect != "sqlite":
            return self.server.sql(query, self.url if self.dialect == "postgres" else self.name)
        with closing(sqlite3.connect(self.path)) as db:
            return db.execute(query).fetchall()

    def agent(self, model, answer=True, **settings):
        def approve(request):
            self.asked.append(request)
            return answer(request) if callable(answer) else answer

        return Agent(model, settings={"databases": {"shop": {"url": self.url} | settings}}, approve=approve)

    def play(self, *queries, **settings):
        """What the model is told about each. A query in a list is a dry run."""
        model = ScriptedModel([[sql(query) for query in queries], "done"])
        result = self.agent(model, **settings).run_sync("Go.")
        assert result.status == "done", result.reason
        return model.results

    def told(self, query, **settings):
        return self.play(query, **settings)[0].text


def sql(query):
    is_dry = isinstance(query, list)
    return call("Sql", database="shop", query=query[0] if is_dry else query, dry_run=is_dry)


def leaks(text):
    return any(form in text.upper() for secret in SECRETS for form in (secret, secret.encode().hex().upper()))
