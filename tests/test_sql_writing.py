import json

import pytest
from support.databases import leaks, sql
from support.server import use

from treadle import Agent
from treadle.core.effects import UseDatabase
from treadle.frontends.terminal.drawing.requests import request_rows
from treadle.testing import ScriptedModel

TOTALS = "select total from orders order by id"
UNCHANGED = [(10,), (20,), (30,)]


def test_the_user_sees_the_statement_the_count_and_a_masked_sample_before_anything_happens(shop):
    def approve(request):
        assert shop.rows("select name from users where id = 1") == [("ann",)]
        return True

    statement = "update users set name = upper(name), phone = null where phone like '138%'"
    told = shop.told(statement, writable=True, answer=approve)
    [request] = shop.asked
    assert (request.effects, request.risk, request.rules) == ((UseDatabase("shop", "write"),), "high", ())
    assert request.preview.heading == ("id", "name", "password_hash", "phone", "new name", "new phone")
    assert request.preview.rows[0] == ("1", "ann", "[masked]", "[masked]", "ANN", "NULL")
    screen = "\n".join(row.plain for row in request_rows(request, 120))
    assert all(
        text in screen for text in (statement, "would update 2 rows in users", "BOB", "orders", "`treadle undo`")
    )
    assert "Committed: 2 rows changed" in told
    assert shop.rows("select name from users where id = 1") == [("ANN",)]


WRITES = [
    ("", "delete from orders where user_id = 1", "delete 2 rows"),
    ("", "delete from orders", "delete 3 rows"),
    ("", "insert into orders (id, note) values (7, 'a, (b'), (8, lower('X'))", "insert 2 rows"),
    ("", "insert into orders select id + 10, id, 0, name from users", "insert 3 rows"),
    ("postgres mysql", "insert into orders (id) (select 9)", "insert 1 row"),
    ("", "update orders set total = 1 where exists (select 1 from users where id = 9)", "update 0 rows"),
    (
        "sqlite postgres",
        "with big as (select id from orders where total > 15) delete from orders where id in (select id from big)",
        "delete 2 rows",
    ),
    (
        "sqlite postgres",
        "update orders as o set (total, note) = (0, u.name) from users u where u.id = o.user_id and u.id = 2",
        "update 1 row",
    ),
    (
        "sqlite postgres",
        "insert into orders (id) values (1) on conflict (id) do update set total = excluded.total",
        "insert 1 row",
    ),
    ("postgres", "delete from orders using users u where u.id = user_id and name = 'ann'", "delete 2 rows"),
    ("postgres", "update orders set total = default, note = (1 is distinct from 2)::text", "update 3 rows"),
    ("mysql", "update orders o join users u on u.id = o.user_id set o.total = 0 where u.name = 'ann'", "update 2 rows"),
    ("mysql", "delete o from orders o join users u using (id) where u.id > 1", "delete 2 rows"),
    ("mysql", "delete from orders order by id limit 1", "delete 1 row"),
    ("mysql", "insert into orders set id = 1, total = 5 on duplicate key update total = values(total)", "insert 1 row"),
]


def test_each_form_of_write_is_counted_and_can_be_tried(shop):
    writes = [(text, count) for dialects, text, count in WRITES if shop.dialect in dialects or not dialects]
    results = shop.play(*([text] for text, _ in writes), writable=True)
    for (_, count), request, told in zip(writes, shop.asked, results, strict=True):
        assert f"It would {count} in orders" in request.preview.remark
        assert bool(request.preview.rows) == ("0 rows" not in count)
        assert "Nothing was kept" in told.text
    assert shop.rows(TOTALS) == UNCHANGED


@pytest.mark.parametrize("shop", ["mysql"], indirect=True)
def test_mysql_counts_each_row_once(shop):
    writes = {
        "update users u join orders o on o.user_id = u.id set u.name = 'x'": "2 rows in users.",
        "delete orders from users left join orders on user_id = users.id": "3 rows in orders.",
        "delete from u using users as u join orders o on o.user_id = u.id where total < 25": "1 row in users.",
        "replace into orders (id) values (1)": "1 row in orders.",
        "insert into orders (id) select id from users on duplicate key update total = 7": "3 rows in orders.",
    }
    results = shop.play(*([text] for text in writes), writable=True)
    for expected, request, told in zip(writes.values(), shop.asked, results, strict=True):
        assert expected in request.preview.remark
        assert f"Dry run: {expected.partition(' in ')[0]} would" in told.text


def test_only_a_write_that_can_cascade_is_said_to(shop):
    shop.play("insert into users (id, name) values (9, 'x')", "delete from users", writable=True, answer=False)
    assert ["more rows: orders" in request.preview.remark for request in shop.asked] == [False, True]


def test_a_refused_write_leaves_no_trace(shop):
    key = {"sqlite": "integer primary key autoincrement", "postgres": "serial", "mysql": "serial"}[shop.dialect]
    shop.script(f"create table logins (id {key}, token text)")
    statement = "insert into logins (token) values ('SECRET')"
    assert "refused" in shop.told(statement, writable=True, answer=False)
    assert shop.asked[0].preview.rows == (("[masked]",),)
    shop.script(statement)
    assert shop.rows("select id from logins") == [(1,)]


def test_statements_stand_or_fall_together(shop):
    told = shop.told("begin; update orders set total = 0; update users set name = null; commit;", writable=True)
    assert all(text in told for text in ("Statement 2 failed", "Nothing was changed"))
    assert not leaks(told)
    assert shop.rows(TOTALS) == UNCHANGED


def test_a_broken_constraint_quotes_no_secret(shop):
    told = shop.told("update users set phone = (select p from (select min(phone) p from users) t)", writable=True)
    assert "phone" in told
    assert "Nothing was changed" in told
    assert not leaks(told)


@pytest.mark.parametrize("shop", ["postgres"], indirect=True)
def test_a_commit_that_is_cut_off_is_not_called_a_rollback(shop):
    shop.script("""
        create function quit() returns trigger language plpgsql as $$ begin perform pg_terminate_backend(pg_backend_pid()); return null; end $$;
        create constraint trigger at_commit after delete on orders initially deferred for each row execute function quit()""")
    assert "during the commit. Check whether" in shop.told("delete from orders", writable=True)


def test_a_write_is_taken_back_if_it_touches_more_than_was_approved(shop):
    def approve(request):
        shop.script("insert into orders (id, user_id) values (4, 1)")
        return True

    assert "touched 3 rows, but the user had approved 2" in shop.told(
        "delete from orders where user_id = 1", writable=True, answer=approve
    )
    assert shop.rows("select count(*) from orders") == [(4,)]


@pytest.mark.parametrize("shop", ["sqlite", "postgres"], indirect=True)
def test_what_a_write_returns_is_masked(shop):
    told = shop.told("update users set name = 'x' returning *, phone as p", writable=True, maxRows=2)
    assert all(
        text in told for text in ("Committed: 3 rows", "1 | x | [masked] | [masked] | [masked]", "there are more")
    )


@pytest.mark.parametrize("shop", ["postgres"], indirect=True)
def test_the_old_row_is_masked_too(shop):
    assert not leaks(shop.told("update users set name = 'x' returning old, old.to_json, new.phone", writable=True))


def test_a_secret_is_not_copied_to_where_it_would_show(shop):
    copies = [
        "update users set name = phone",
        "update orders set note = (select upper(word) from people where id = 1)",
        "insert into orders (id, note) select id + 10, password_hash from users",
        "insert into orders select id + 10, id, 0, remark from folk, users",
        "insert into orders values (9, 1, 0, (select max(phone) from users))",
        ["create table copy as select phone as p from users"],
        ["alter table users rename column password_hash to p"],
    ]
    copies += {
        "sqlite": ["insert into users (id, name) values (1, '') on conflict do update set name = phone"],
        "postgres": [
            ["alter table users alter name type text using phone"],
            ["create table c (a, b, c) as table users"],
        ],
        "mysql": [
            "insert into orders (id) select id from users on duplicate key update note = phone",
            ["alter table users change phone p text"],
            ["create table c select phone p from users"],
        ],
    }[shop.dialect]
    assert [told.text for told in shop.play(*copies, writable=True) if "which is not masked" not in told.text] == []
    kept = (
        "update users set phone = trim(phone), password_hash = phone",
        ["create table backup as select * from users"],
    )
    assert [told.text for told in shop.play(*kept, writable=True) if told.is_error] == []


@pytest.mark.parametrize("shop", ["sqlite"], indirect=True)
def test_only_a_rule_that_names_the_write_lets_it_run_unattended(shop):
    def is_denied(rule, mode="auto"):
        model = ScriptedModel([sql("update orders set total = total + 1"), "done"])
        settings = {"databases": {"shop": {"url": shop.url, "writable": True}}}
        Agent(model, settings=settings, allowed_tools=[rule], permission_mode=mode).run_sync("Go.")
        return model.results[0].is_error

    assert [is_denied("Sql"), is_denied("Sql(shop:write)", "plan"), is_denied("Sql(shop:write)")] == [True, True, False]
    assert shop.rows(TOTALS)[0] == (11,)


@pytest.mark.parametrize("shop", ["mysql"], indirect=True)
def test_a_table_that_cannot_roll_back_is_named(shop):
    shop.script("create table log (id int primary key) engine = MyISAM")
    dry, real = shop.play(["insert into log values (1)"], "insert into log values (2), (2)", writable=True)
    assert "no dry run, as log cannot roll back" in dry.text
    assert "log cannot roll back" in shop.asked[1].preview.remark
    assert "keep their changes" in real.text
    assert shop.rows("select id from log") == [(2,)]


@pytest.mark.parametrize("shop", ["sqlite"], indirect=True)
def test_the_terminal_shows_rows_and_asks_about_a_write(shop, terminal, server):
    queries = ("select a.name from users a, users b, users c, users d", "delete from users where id = 1")
    server.play(*(use("Sql", database="shop", query=query) for query in queries), "ok")
    app = terminal("--settings", json.dumps({"databases": {"shop": {"url": shop.url, "writable": True}}}))
    app.idle().enter("go").asks("Allow it?").sees("81 rows.", "more lines", "would delete 1 row in users", "│ [masked]")
    app.press("1").sees("Committed: 1 row")
    assert shop.rows("select count(*) from orders") == [(1,)]
