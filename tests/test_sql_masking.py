import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.databases import Shop, leaks

from treadle.core.errors import ToolError
from treadle.features.sql.catalog import Catalog
from treadle.features.sql.contents import masked_in_json
from treadle.features.sql.reading import query
from treadle.features.sql.sensitivity import Sensitivity, sounds_sensitive
from treadle.features.sql.statements import statements_in
from treadle.host.databases import connection_to
from treadle.host.databases.addresses import parse_address


def lines_of(text, dialect):
    """A line that starts with the names of dialects is only for those."""
    marked = (re.fullmatch(r"(?:([a-z ]+): )?(.*)", line.strip()) for line in text.strip().split("\n"))
    return [found[2] for found in marked if not found[1] or dialect in found[1]]


MASKED = """
select * from users
select u.*, o.total from users u join orders o on o.user_id = u.id
select name, PASSWORD_HASH as name from users
select name, upper(substr(password_hash, 1, 8)) from users
select name, case when id > 0 then phone end from users
select name, (select max(phone) from users) from users
select name, (select u.phone) from users u
select x, y from (select name x, password_hash y from users) t
select name from (select phone as name from users) t
select * from (select * from (select name, phone from users) a) b
with t(a, b) as (select name, phone from users) select b, a from t
with users as (select who, word as id from people) select * from users
with recursive t(n, a, b, c) as (select 1, password_hash, name, name from users union all select n + 1, c, a, b from t where n < 4) select c from t
select name from users union select password_hash from users
select id, name from users union all select id, phone from users
select * from people
select remark from folk
select * from users join orders using (id)
select * from orders natural join users
select * from (orders o join users u on u.id = o.user_id)
select min(phone), count(*) from users
select lag(phone) over (order by id) from users
select name, /* phone as */ password_hash -- , name\\n from users
sqlite mysql: select hex(password_hash), group_concat(phone) from users group by id
sqlite mysql: select `phone`, json_object('a', password_hash) from users
sqlite: select [phone], "password_hash", users.'phone', 'users'.'phone' from 'users'
sqlite: select "name:1" from (select name, phone as name from users)
sqlite: with users as (select *, * from main.users) select "phone:1" from users
sqlite: select "+phone" from (select +phone from users)
sqlite: select column1 from (select phone as true from users)
sqlite: select *, 1 from (users a join users b using (id))
sqlite: select "upper(phone)" from (select upper(phone) from users)
sqlite: select id from (select (password_hash) collate nocase as 'id' from users)
sqlite: with c as (select password_hash x) select (select x from c) from users
sqlite: with a as (select * from b), b as (select phone x from users) select * from a
sqlite: select (values (phone)) from users
postgres: select u from users u
postgres: select to_jsonb(users), row_to_json(users.*), users::text from users
postgres: select u.to_json from users u
postgres: select (u).phone, (u).* from users u
postgres: select json_agg(t) from (select name, phone as p from users) t
postgres: select upper from (select upper(password_hash) from users) t
postgres: select c from users as u (a, b, c)
postgres: select x from users, lateral (select phone) l (x)
postgres: select array(select phone from users), string_agg(password_hash, ',' order by id) from users
postgres: table users
postgres: select * from (table users) t
postgres: select j.phone from (orders join users using (id)) j
postgres: select $a$'$a$, phone, E'\\'' from users
postgres: select 1 /* /* */ ' */, phone from users
postgres: with "USERS" as (select 1) select * from users
postgres: select xmlelement(name a, xmlattributes(phone)), xmlforest(phone) from users
postgres: select rolpassword from pg_authid
postgres: select most_common_vals, histogram_bounds from pg_stats where tablename = 'users'
mysql: select 1--phone from users
mysql: select '\\'', phone, "\\"" from users # '
mysql: select password_hash as p, (select p) from users
mysql: select `a'b` from (select phone as 'a\\'b' from users) t
mysql: select authentication_string from mysql.user
mysql: select info from information_schema.processlist
"""

REFUSED = """
select name from users where phone like '138%'
select name from users where substr(password_hash, 1, 1) = 'S'
select name from users where phone > '138'
select name from users order by substr(phone, 1, 1) = '1'
select id, substr(phone, 1, 1) from users order by 2
select count(*) from users group by substr(phone, 1, 3)
select max(id) from users having max(phone) > '1'
select o.id from orders o join users u on u.phone = o.note
select name from (select name, phone as note from users) u join orders using (note)
select who from people where area = '1380000'
select id from orders where exists (select 1 from users where phone like '1%')
select id, substr(phone, 1, 1) from users intersect select id, '1' from users
select count(*) from (select substr(phone, 1, 1) from users union select '1') t
explain select name from users where phone like '138%'
select name from users order by coalesce(phone, '1385')
select name from users where nullif(phone, name) is null
select name from users where length(replace(phone, '1', '')) = 9
select name from users where cast(phone as char(3)) = '138'
select name from users where trim(phone) > '138'
sqlite postgres: select name from users where ltrim(phone, '138') = phone
postgres: select name from users where phone::varchar(3) = '138'
postgres: select name from users where phone::"char" = '1'
postgres: select name from users where phone = any(array[name])
postgres mysql: select name from users where trim(leading '1' from phone) = phone
sqlite: select value from users, json_each(json_array(phone))
sqlite: select name, substr(phone, 1, 1) as p from users where p = '1'
sqlite: select 1 where (1, 'ann', 'x', 'y') in users
postgres: select x from users, unnest(array[phone]) x
postgres: select id, regexp_matches(phone, '^1') from users
postgres: select name from users u where u::text like '%138%'
postgres: select distinct on (left(phone, 3)) name from users
postgres: select query_to_xml('select phone from users', true, true, '')
postgres: select U&"\\0070hone" from users
mysql: select 1 /*!, phone */ from users
mysql: select @a := phone, @a from users
mysql: select 1e0from users
mysql: explain format=json select 1 from users a, users b where a.id = 1 and a.phone = b.password_hash
mysql: show tables where (select phone from users limit 1) like '1%'
postgres: show primary_conninfo
mysql: show create user tester
"""

CLEAR = """
select name from users where phone = '13800000001'
select name from users where phone is not null and password_hash in ('a', 'SECRET-a') order by phone
select a.name from users a join users b on a.phone = b.phone
select name from users where phone in (select phone from users)
select min(name), count(phone), count(distinct phone) from users group by phone having count(*) = 1
select name, row_number() over (partition by phone order by id) from users
select name, phone is null from users
select name from users where coalesce(phone, '') <> '' and trim(phone) <> '' and length(phone) = 11
select min(name), count(nullif(phone, '')) from users
select name, sum(id) over (partition by phone order by id rows 1 preceding) from users
postgres: select name, count(u.*) from users u where phone::text = any(array['13800000001']) group by 1
postgres: select json_build_object('n', name, 'kind', 'phone') from users where not '{}'::jsonb ? 'phone'
sqlite mysql: select json_object('n', name, 'kind', 'phone') from users
select who from folk
select name from (select * from users) t where exists (select * from users)
select name, (select sum(total) from orders where user_id = users.id) from users
select name, o.* from users join orders o on o.user_id = users.id
select name, total from users join orders using (id)
select name as phone from users
with recursive t(n) as (select 1 union all select n + 1 from t where n < 3) select name from users, t where id = n
select name, rank() over w from users window w as (order by id) limit 2 offset 0
sqlite: select users.rowid, name, value from users, json_each('[1]') where name = "ann"
postgres: select name, g, now() - interval '1 day', extract(year from now()), u.ctid from users u, generate_series(1, 2) g
postgres: select distinct on (id) name, count(*) filter (where id > 0) over () from users order by id
mysql: select name, timestampdiff(day, now(), now() + interval 1 day), date_format(now(), '%Y'), @@version from users
mysql: select 'ann' from dual
"""

FAILING = """
sqlite: select json_extract('{}', password_hash) from users
postgres: select password_hash::int from users
postgres: select password_hash::regclass from users
postgres: select (phone || ' x')::regtype from users
postgres: select date_trunc(password_hash, now()) from users
postgres: select u::text::int from users u
postgres: select area::uuid from people
mysql: select exp(phone), extractvalue(1, concat('~', (select max(phone) from users))) from users
"""


def failures(shop, text, is_right):
    queries = [query.replace("\\n", "\n") for query in lines_of(text, shop.dialect)]
    results = zip(queries, shop.play(*queries), strict=True)
    return {query: result.text for query, result in results if not is_right(result)}


def test_a_secret_is_masked_wherever_it_goes(shop):
    shop.script("analyze table users" if shop.dialect == "mysql" else "analyze")
    assert failures(shop, MASKED, lambda told: "[masked]" in told.text and not leaks(told.text)) == {}


def test_a_filter_that_would_reveal_one_is_refused(shop):
    reasons = "bit by bit|not run|cannot be checked|can quote|may not hold|does not run"
    assert failures(shop, REFUSED, lambda told: told.is_error and re.search(f"(?i){reasons}", told.text)) == {}


def test_other_queries_show_everything(shop):
    assert failures(shop, CLEAR, lambda told: "ann" in told.text and "[masked]" not in told.text) == {}


def test_an_error_quotes_no_secret_and_is_otherwise_whole(shop):
    assert failures(shop, FAILING, lambda told: "withheld" in told.text and not leaks(told.text)) == {}
    assert "nmae" in shop.told("select nmae, phone from users")
    assert "usres" in shop.told("select * from usres")


def test_a_merged_star_still_shows_the_other_columns(shop):
    assert "1 | ann | [masked] | [masked] | 1 | 10 | first" in shop.told("select * from users join orders using (id)")
    if shop.dialect == "sqlite":  # the others store a view with its columns spelt out
        shop.script(
            "create view a as select * from orders join users using (id); create view b (x, name) as select name, phone from users"
        )
        assert "first | ann | [masked] | [masked] | ann | [masked]" in shop.told("select * from a, b")
    assert "3 | 张三 | [masked] | NULL" in shop.told("select * from users")


def test_the_user_adds_to_the_list_and_takes_from_it(shop):
    told = shop.play(
        "select * from folk",
        "select * from orders",
        "select area from people",
        mask=["users.na*", "TOTAL"],
        unmask=["phone"],
    )
    assert ("ann" in told[0].text, "1 | 1 | [masked] | first" in told[1].text, "1380000" in told[2].text) == (
        False,
        True,
        True,
    )


def test_columns_that_hold_secrets_under_other_names(shop):
    shop.script("""
        create table 客户 (姓名 text, 手机号 text, sfzh varchar(30), tail varchar(30) generated always as (substr(sfzh, 1, 9)) stored, extra text);
        insert into 客户 (姓名, 手机号, sfzh, extra) values ('李四', '13800', 'SECRET', '{"a": {"api_key": "SECRET"}, "city": "Xian"}');
        create table tokens (id integer, value text); insert into tokens values (7, 'SECRET')""")
    pick = "extra::json -> 'a' ->> 'api_key'" if shop.dialect == "postgres" else "json_extract(extra, '$.a.api_key')"
    told = "".join(
        one.text for one in shop.play("select * from 客户", f"select {pick} from 客户", "select * from tokens")
    )
    assert not leaks(told)
    assert all(word in told for word in ("李四", "Xian", "7 | [masked]"))


@pytest.mark.parametrize("shop", ["postgres", "mysql"], indirect=True)
def test_a_function_is_masked_if_its_source_leads_to_a_secret(shop):
    form = {"postgres": "language sql as $$ select {} $$", "mysql": "reads sql data return (select {})"}[shop.dialect]
    bodies = {"peek": "max(word) from people", "onward": "peek()", "latest": "max(note) from orders"}
    for name, body in bodies.items():
        shop.script(f"create function {name}() returns text {form.format(body)}")
    assert "[masked] | [masked] | third" in shop.told("select peek(), onward(), latest()")
    assert "SECRET-c" in shop.told("select peek()", unmask=["peek()"])


def test_a_comment_marks_a_column(shop):
    comments = {
        "a": "手机号（必填）",
        "b": "用户 身份证号",
        "c": "Mobile number",
        "d": "登录方式 1手机 2微信",
        "e": "Number of tokens",
    }
    forms = {"sqlite": "{} text, -- {}\n", "mysql": "{} text comment '{}',", "postgres": "{} text,"}
    columns = "".join(forms[shop.dialect].format(*pair) for pair in comments.items())
    shop.script(f"create table t ({columns} f text); insert into t values ('1', '2', '3', '4', '5', '6')")
    if shop.dialect == "postgres":
        shop.script(";".join(f"comment on column t.{name} is '{text}'" for name, text in comments.items()))
    assert "[masked] | [masked] | [masked] | 4 | 5 | 6" in shop.told("select * from t")


@pytest.mark.parametrize("shop", ["sqlite"], indirect=True)
def test_a_columns_type_and_table_count(shop):
    shop.script("""create table cards (number text, require_password boolean, tokens integer, token integer);
        insert into cards values ('SECRET', 1, 2, 13800)""")
    assert "[masked] | 1 | 2 | [masked]" in shop.told("select * from cards")


def test_secrets_in_json_and_in_pairs_of_key_and_value(shop):
    profile = json.dumps({"city": "Xian", "phone": "13800", "手机": "13800", "tokens": [["x"], {"a": "SECRET"}]})
    profile = profile.replace("\\", "\\\\") if shop.dialect == "mysql" else profile
    shop.script(f"""
        create table p (doc {"jsonb" if shop.dialect == "postgres" else "text"}); insert into p values ('{profile}');
        create table config (name text, value text); insert into config values ('smtp_password', 'SECRET'), ('phone', 'Xian')""")
    queries = """
        select * from p
        select * from config
        sqlite: select key, value from p, json_each(doc)
        postgres: select key, value from p, jsonb_each_text(doc)
        postgres: select p::text, array[doc], array[p], to_json(doc::text) from p
        postgres: select doc::text::int from p
        sqlite postgres: select doc ->> 'city', doc ->> 'phone' from p where doc ->> 'phone' is not null
        mysql: select json_value(doc, '$.city') , json_value(doc, '$.phone') from p where json_value(doc, '$.phone') <> ''
        sqlite mysql: select json_set(doc, '$.phone', 'SECRET') as changed from p"""
    assert failures(shop, queries, lambda told: "Xian" in told.text and not leaks(told.text)) == {}


TEXTS = st.text('a"\\[]{}:, 张', max_size=4)
VALUES = st.recursive(
    TEXTS | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=5
)


@given(VALUES, st.sampled_from(["token", "card number", "身份证"]), st.integers(0, 2))
def test_all_under_a_sensitive_key_is_masked_and_nothing_else(value, key, levels):
    def written(secret):
        text = json.dumps({"before": 1, key: secret, "after": ["x"]})
        for _ in range(levels):
            text = json.dumps(text)
        return text

    assert masked_in_json(written(value), Sensitivity()) == written("[masked]")


@pytest.mark.parametrize("shop", ["sqlite"], indirect=True)
def test_sqlites_other_ways_to_a_column(shop):
    shop.script("""
        create virtual table f using fts5(name, password); insert into f values ('ann', 'SECRET');
        create virtual table terms using fts5vocab(f, row);
        create table calls (phone integer primary key); insert into calls values (13800)""")
    queries = (
        "select * from f",
        "select * from f_content",
        "select * from terms",
        "select highlight(f, 1, '', '') from f",
    )
    for told in shop.play(*queries, "select rowid from calls", "select c.oid from calls c"):
        assert "[masked]" in told.text
        assert not leaks(told.text)
    for told in shop.play("select name from f where f match 'sec*'", "select * from f('sec*')"):
        assert "bit by bit" in told.text


def test_which_names_sound_sensitive():
    sensitive = """password PasswordHash user_pwd passwd salt api_key APIKey accessToken refresh_token client_secret phone
        phone2 mobile_no tel id_card IDNumber id_no ssn card_number cardNo cvv iban passport_no national_id db_pass pin
        session_data user_activation_key auth_code telno contact_number authorization 联系方式 验证码
        密码 登录口令 手机号 联系电话 身份证号 银行卡号 證件號 mima shoujihao lianxi_dianhua shen_fen_zheng sfzh sjhm yhkh""".split()  # noqa: SIM905
    harmless = """id name email title passenger pass_rate bypass secretary hotel telemetry microphone automobile spin
        pinned card_type token_count max_tokens input_tokens tokenizer password_changed_at phone_verified has_password
        token_name tokens_in phone_brand mobile_os 手机销量 token_id company 姓名 手机型号 密码修改时间 xingming shoujianren width_mm"""
    assert [name for name in sensitive if not sounds_sensitive(name)] == []
    assert [name for name in harmless.split() if sounds_sensitive(name)] == []


def queries(depth=2):
    """Each has the columns a and b."""
    tables = st.sampled_from(
        [
            "(select name a, phone b from users)",
            "(select word a, who b from people)",
            "(select note a, id b from orders)",
        ]
    )
    source = tables | queries(depth - 1).map("({})".format) if depth else tables
    name = st.sampled_from(["a", "b", "t.a", "T.B", "'x'"])
    forms = [
        "{0}",
        "{0}",
        "upper({0})",
        "{0} || {1}",
        "{0} > {1}",
        "coalesce({0}, {1})",
        "(select {0})",
        "nullif({0}, 'x') is null",
        "substr({0}, 8)",
    ]
    value = st.builds(str.format, st.sampled_from(forms), name, name)
    shapes = [
        "select {0} a, {1} b from {2} t",
        "select * from {2} t",
        "select distinct {0} a, {1} b from {2} t",
        "select t.* from {2} t where {0} > {1}",
        "select {0} a, {1} b from {2} t union all select * from {3}",
        "select {0} a, {1} b from {2} t except select * from {3}",
        "with t(b, a) as (select * from {2}) select {0} a, {1} b from t",
        "select (select {0} from {3} u) a, {1} b from {2} t",
        "select t.a, u.b from {2} t join {3} u on t.b = u.a",
        "select a, count({0}) b from {2} t group by {1}",
        "select a, b from {2} t order by {0} like '%a'",
    ]
    return st.builds(str.format, st.sampled_from(shapes), value, value, source, source)


def test_two_databases_that_differ_only_in_their_secrets_give_the_same_answers(project, home):
    """The secrets keep their order, which a query may see."""
    shops = [Shop("sqlite", None, folder) for folder in (project, home)]
    shops[1].script("update users set password_hash = 'first' || id, phone = 'an' || phone || 'a'")
    connections = [connection_to(parse_address(shop.url, project), 30) for shop in shops]
    for connection in connections:
        connection.begin("read")
    answered = []

    @settings(max_examples=150)
    @given(queries())
    def compare(text):
        [statement] = statements_in(f"select * from ({text})", "sqlite")
        try:
            first, second = (query(one, Catalog(one, Sensitivity()), statement, 100) for one in connections)
        except ToolError:
            return
        answered.append(text)
        assert sorted(first.rows) == sorted(second.rows)

    compare()
    assert len(answered) > 50
    for connection in connections:
        connection.close()
