import re
from contextlib import closing
from pathlib import Path

import pytest
from support.databases import leaks, sql

from treadle.host.databases import connection_to
from treadle.host.databases.addresses import parse_address
from treadle.testing import ScriptedModel

MIGRATION = """
-- 标签
create table tags (id integer primary key, order_id integer, label varchar(20) default ';', foreign key (order_id) references orders (id));
create index tags_label on tags (label);
alter table orders add column paid integer default 0;
alter table orders rename column note to remark;
alter table orders drop column total;
insert into tags (id, order_id) values (1, 1);
"""
RESTORED = [
    ("", "drop table orders"),
    ("", "alter table orders rename to archive; create table orders (id integer primary key, x text)"),
    ("", "alter table orders rename column note to old_note; alter table orders add note integer"),
    (
        "",
        "alter table orders rename column note to n; alter table orders add note text; alter table orders drop column n",
    ),
    ("", "drop view folk; drop view people; create view folk as select 1 as one"),
    (
        "",
        "alter table orders rename to sales; alter table sales rename column id to number; alter table sales add x text",
    ),
    ("", "create table a (x integer); alter table a rename to b; create unique index u on users (name)"),
    (
        "sqlite",
        "create trigger t after insert on users begin delete from orders; select case when 1 then 2 end; end; create table z (a)",
    ),
    (
        "sqlite",
        "pragma foreign_keys = off; begin; create table n (a); drop table orders; pragma foreign_key_check; commit; PRAGMA foreign_keys=ON",
    ),
    ("sqlite", "create virtual table f using fts5(body)"),
    (
        "postgres",
        "alter table orders alter total type numeric(9, 2), alter total drop default, alter total set not null",
    ),
    (
        "postgres",
        "create schema s; create type s.mood as enum ('a'); create table s.t (id serial primary key, m s.mood)",
    ),
    (
        "postgres",
        "comment on column users.name is '姓名'; alter table users drop constraint users_phone_key, add check (id > 0)",
    ),
    (
        "postgres",
        "create function f() returns trigger language plpgsql as $$ begin return new; end $$; create trigger t before insert on users for each row execute function f()",
    ),
    ("postgres", "drop table orders, users cascade"),
    ("mysql", "alter table orders modify total bigint not null, change note body text comment '备注', comment 'sales'"),
    ("mysql", "rename table orders to sales; alter table users drop index phone, add email text after phone"),
    (
        "mysql",
        "create trigger t before insert on orders for each row begin if new.id < 0 then set new.total = 0; end if; end; truncate orders",
    ),
]


def schema_of(shop):
    with closing(connection_to(parse_address(shop.url, Path()), 30)) as connection:
        connection.begin("read")
        return {one.name: sorted(column.name for column in one.columns) for one in connection.relations()}


def one_by_one(shop, *queries, **settings):
    model = ScriptedModel([*map(sql, queries), "done"])
    shop.agent(model, writable=True, **settings).run_sync("Go.")
    return [result.text for result in model.results]


def test_a_migration_gets_a_dry_run_and_a_rollback_script_that_works(shop):
    before, seen = schema_of(shop), []
    hasty, dry, real, again = one_by_one(
        shop, MIGRATION, [MIGRATION], MIGRATION, MIGRATION, answer=lambda _: seen.append(schema_of(shop)) or True
    )
    assert all("dry_run first" in text for text in (hasty, again))
    assert seen == [before, before]
    assert "tried, and restores the schema" in dry
    asked = shop.asked[1].preview
    for text in (dry, asked.remark, real):
        assert all(
            part in text
            for part in ("not restore the values of orders.total", "INSERT", "RENAME COLUMN remark TO note")
        )
    assert "orders holds 3 rows" in asked.remark
    assert ("commits each change" in asked.remark) == (shop.dialect == "mysql")
    assert (schema_of(shop)["orders"], shop.rows("select label from tags")) == (
        ["id", "paid", "remark", "user_id"],
        [(";",)],
    )
    shop.script(Path(re.search(r"saved in (.*)\.\n", real)[1]).read_text())
    assert schema_of(shop) == before
    assert shop.rows("select note from orders where id = 1") == [("first",)]


def test_the_rollback_script_restores_each_kind_of_change(shop):
    before = schema_of(shop)
    migrations = [text for dialect, text in RESTORED if dialect in ("", shop.dialect)]
    told = zip(migrations, one_by_one(shop, *([text] for text in migrations)), strict=True)
    assert {
        text: result for text, result in told if not re.search("restores the schema|needs no rollback", result)
    } == {}
    assert schema_of(shop) == before
    if shop.dialect == "mysql":
        assert shop.rows("show databases like 'treadle%'") == []


def test_dropping_a_table_shows_what_would_be_lost(shop):
    shop.script("drop view folk; drop view people; drop table orders")
    [told] = one_by_one(shop, ["drop table users"])
    assert "would not restore the rows of users" in told
    assert shop.asked[0].preview.rows[0] == ("1", "ann", "[masked]", "[masked]")


def test_a_dry_run_that_fails_changes_nothing_and_opens_nothing(shop):
    before, migration = schema_of(shop), "create table a (x integer); alter table orders add note text"
    dry, real = one_by_one(shop, [migration], migration)
    assert re.search(r"Statement 2 failed: .*note.* Nothing was changed", dry)
    assert "dry_run first" in real
    assert schema_of(shop) == before


@pytest.mark.parametrize("shop", ["sqlite"], indirect=True)
def test_a_rebuilt_table_keeps_its_children_and_is_never_dropped_by_the_script(shop):
    shop.script("drop view folk; drop view people")
    rebuild = """create table new (id integer primary key, name text, password_hash varchar(50), phone varchar(20) unique);
        insert into new select * from users; drop table users; alter table new rename to users"""
    dry, _, orphans = one_by_one(shop, [rebuild], rebuild, ["drop table users"])
    assert "does not restore: users.name" in dry
    assert "DROP" not in dry
    assert shop.rows("select count(*) from orders") == [(3,)]
    assert "foreign keys lead nowhere: 3" in orphans


@pytest.mark.parametrize("shop", ["mysql"], indirect=True)
def test_mysql_says_what_stays_when_the_real_data_makes_it_fail(shop):
    shop.script("update users set password_hash = 'SECRET'")
    migration = "create table a (x int); create unique index u on users (password_hash)"
    dry, real, outside = one_by_one(shop, [migration], migration, [f"drop table {shop.name}.orders"])
    assert "empty copies" in dry
    assert all(text in real for text in ("Statement 2 failed", "those before it stay", "DROP TABLE IF EXISTS `a`"))
    assert not leaks(real)
    assert "write names without" in outside
    assert {"a", "orders"} <= schema_of(shop).keys()


@pytest.mark.parametrize("shop", ["mysql"], indirect=True)
def test_mysql_says_so_when_the_account_allows_no_dry_run(shop):
    shop.script(f"create user {shop.name} identified by 'open-sesame'; grant all on {shop.name}.* to {shop.name}")
    migration = "alter table orders add x int"
    dry, real = one_by_one(shop, [migration], migration, url=shop.server.url(shop.name, user=shop.name))
    assert all("There was no dry run" in text for text in (dry, shop.asked[1].preview.remark))
    assert "DROP COLUMN `x`" in real


@pytest.mark.parametrize("shop", ["postgres"], indirect=True)
def test_a_rollback_leaves_a_namesake_in_another_schema_alone(shop):
    shop.script("create schema old; create table old.sales (a int)")
    told = shop.told(["alter table orders rename to sales; create table old.other (a int)"], writable=True)
    assert "restores the schema" in told
    assert "old.sales" not in told
