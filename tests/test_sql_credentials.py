import json
import socket
from pathlib import Path

import pytest
from support.databases import leaks, sql

from treadle import Agent
from treadle.core.errors import TreadleError
from treadle.host.databases.addresses import parse_address, password_in
from treadle.testing import ScriptedModel, call

PASSWORD = "open-sesame"
SERVERS = pytest.mark.parametrize("shop", ["postgres", "mysql"], indirect=True)


def everything(home, *steps, **options):
    """The results, and all that reached the model or the log."""
    model = ScriptedModel([*steps, "done"])
    Agent(model, trust=True, approve=lambda _: True, **options).run_sync("Go.")
    return [one.text for one in model.results], repr(model.requests) + next(home.rglob("*.jsonl")).read_text()


@pytest.mark.parametrize("shop", ["postgres"], indirect=True)
@pytest.mark.parametrize("mode", ["auto", "bypassPermissions"])
@pytest.mark.parametrize("place", ["url", "variable", "env setting"])
def test_a_password_reaches_neither_the_model_nor_its_commands(shop, write, home, monkeypatch, place, mode):
    settings = {"databases": {"shop": {"url": shop.url if place == "url" else shop.url.replace(PASSWORD, "${WORD}")}}}
    monkeypatch.setenv("DATABASE_URL", shop.url)
    if place == "variable":
        monkeypatch.setenv("WORD", PASSWORD)
    elif place == "env setting":
        settings["env"] = {"WORD": PASSWORD}
    path = write(".treadle/settings.json", json.dumps(settings))
    steps = [call("Read", file_path=str(path)), call("Grep", pattern="ses.me", path=".treadle", output_mode="content")]
    steps += [call("Bash", command="env | rev"), call("Bash", command=f"cat {path}")]
    if mode == "auto":  # where the sandbox stops what no rule can see
        steps.append(call("Bash", command="printf 'rev .treadle/set*' > a.sh; sh a.sh"))
    results, seen = everything(home, sql("select name from users"), *steps, permission_mode=mode)
    assert "ann" in results[0]
    assert "=HTAP" in results[3]
    assert PASSWORD not in seen
    assert PASSWORD[::-1] not in seen


@SERVERS
def test_a_failure_to_connect_names_its_cause_and_no_credential(shop, home):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        urls = {
            "wrong": shop.url.replace(PASSWORD, "wr@ng/sesame"),
            "closed": shop.url.replace(str(shop.server.port), str(closed.getsockname()[1])),
            "option": f"{shop.url}?nonsense=1",
            "garbled": shop.url.replace("://", ":"),
        }
        calls = [call("Sql", database=name, query="select 1") for name in urls]
        results, seen = everything(
            home, calls, settings={"databases": {name: {"url": url} for name, url in urls.items()}}
        )
    causes = ("password", "refused", "nonsense", "Write it like")
    assert [text for text, cause in zip(results, causes, strict=True) if cause not in text] == []
    assert "sesame" not in seen
    assert "tester" not in seen


@pytest.mark.parametrize("shop", ["sqlite"], indirect=True)
@pytest.mark.parametrize("is_shared", [False, True])
def test_a_sqlite_file_is_only_for_the_tool_unless_it_is_shared(shop, home, is_shared):
    steps = [call("Bash", command="echo 'grep -ao SECRET-. *.db' > a.sh; sh a.sh"), call("Read", file_path="shop.db")]
    settings = {"databases": {"shop": {"url": "sqlite:///shop.db", "shareFile": is_shared}}}
    results, _ = everything(home, *steps, sql("select name from users"), settings=settings, permission_mode="auto")
    assert (leaks(results[0]), "shareFile" in results[1], "ann" in results[2]) == (is_shared, not is_shared, True)


def test_an_untrusted_project_names_no_database(write):
    write(".treadle/settings.json", json.dumps({"databases": {"shop": {"url": "sqlite:///shop.db"}}}))
    model = ScriptedModel([sql("select 1"), "done"])
    Agent(model).run_sync("Go.")
    assert "no tool named Sql" in model.results[0].text


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("postgres://ann:p%40ss@db:6432/shop?sslmode=require", ("ann", "p@ss", "db", 6432, "shop")),
        ("mysql+pymysql://ann:p@s:s/w?#@[::1]/商店", ("ann", "p@s:s/w?#", "::1", 0, "商店")),
        ("postgresql://db/shop?user=ann@corp&password=x", ("ann@corp", "x", "db", 0, "shop")),
        ("postgresql:///shop", ("", "", "", 0, "shop")),
    ],
)
def test_urls_as_people_write_them(url, expected):
    address = parse_address(url, Path())
    assert (address.user, address.password, address.host, address.port, address.database) == expected
    assert bool(password_in(url)) == bool(address.password)


def test_sqlite_paths(project, write):
    path = write("数据 库.db", "")
    for url in ("sqlite:///数据 库.db", f"sqlite:///{path}", f"sqlite://{path}", "sqlite:///./数据%20库.db?mode=ro"):
        assert parse_address(url, project).database == str(path)
    with pytest.raises(TreadleError, match="Write it like"):
        parse_address("oracle://ann:secret@db/x", project)
