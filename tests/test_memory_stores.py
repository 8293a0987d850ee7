"""One contract for both stores, and then what is particular to each."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.embedding import Thesaurus
from support.postgres import PASSWORD
from support.processes import eventually, treadle

from treadle import Agent, TreadleError, open_memory
from treadle.app.memory.shared import shared_name
from treadle.core.memory import Memory
from treadle.store.memory.checking import checked
from treadle.store.memory.files import FileMemory
from treadle.store.memory.markdown import as_markdown, read_memory
from treadle.store.memory.postgres import PostgresMemory
from treadle.testing import ScriptedModel, call

SAMPLE = Path(__file__).parent / "data/memory-v1/redis-first.md"


@pytest.fixture(params=["files", "postgres"])
async def open_store(request, tmp_path):
    """Each project's stores share one user."""
    shared = []

    def open_store(project="project", embedder=None):
        if request.param == "files":
            return FileMemory(tmp_path / project, embedder=embedder)
        url = request.getfixturevalue("postgres").url
        shared.append(PostgresMemory(url, project=str(tmp_path / project), user=str(tmp_path), embedder=embedder))
        return shared[-1]

    yield open_store
    for store in shared:
        await store.close()


def keys(memories):
    return [memory.key for memory in memories]


async def test_what_is_saved_can_be_replaced_forgotten_and_recovered(open_store):
    store = open_store()
    assert [await store.get("port"), await store.latest(5), await store.search("port")] == [None, [], []]
    await store.save(first := Memory("The port is 80.", "port", kind="lesson", source="PR #12", date="2026-01-02"))
    assert await open_store().get("port") == first
    for _ in range(2):
        await store.save(Memory("The port is 443.", "port"))
    [found] = await store.search("port")
    assert (found.text, found.date[:2], await store.search("80")) == ("The port is 443.", "20", [])
    for _ in range(2):
        await store.forget("port")
    assert [await store.get("port"), await store.latest(5), await store.search("port")] == [None, [], []]
    assert await store.former("port") == [found, first]
    assert (await store.purge(), await store.former()) == (2, [])


async def test_the_latest_come_first_and_only_the_users_reach_another_project(open_store):
    store = open_store("项目甲")
    await store.save(Memory("Likes brevity.", "a", "user", "preference"))
    await store.save(Memory("Brevity is not wanted in docs.", "a"))
    await store.save(Memory("Third.", "c"))
    assert keys(await store.latest(2)) == ["c", "a"]
    other = open_store("项目乙")
    for found in (await store.latest(9, "preference"), await other.latest(9), await other.search("brevity")):
        assert [one.text for one in found] == ["Likes brevity."]


async def test_search_by_words(open_store):
    store = open_store()
    await store.save(Memory("Deployments go through the BLUE-PIPELINE.", "release"))
    await store.save(Memory("差旅报销需要在三十天内提交。", "travel"))
    await store.save(Memory("Call parseInvoice before the tests.", "billing"))
    for number in range(6):
        await store.save(Memory(f"Tests of module m{number} need a fixture, a clock and a queue.", f"t{number}"))
    asked = {"how do we deploy?": "release", "怎么报销": "travel", "parse_invoice tests": "billing", "travel": "travel"}
    assert {query: (await store.search(query))[0].key for query in asked} == asked
    assert keys(await store.related("报销的流程是什么", 5, by_meaning=False)) == ["travel"]
    assert await store.related("Write a test for the sorting function", 5, by_meaning=False) == []


async def test_search_by_meaning_embeds_each_text_once(open_store):
    await open_store().save(Memory("Deploys go through the blue pipeline.", "release"))
    await open_store().save(Memory("Tabs, not spaces.", "style"))
    assert await open_store().search("shipping") == []
    store = open_store(embedder=(embedder := Thesaurus()))
    assert (
        keys(await store.search("shipping")) == keys(await store.related("怎么上线", 5, by_meaning=True)) == ["release"]
    )
    assert await store.related("the weather", 5, by_meaning=True) == []
    await store.save(Memory("Indent with four spaces.", "release"))
    assert await store.search("shipping") == []
    assert embedder.embedded.count("Tabs, not spaces.") == 1


async def test_a_search_says_when_it_has_not_embedded_everything(open_store, monkeypatch, caplog):
    caplog.set_level("INFO", "treadle")
    store = open_store(embedder=Thesaurus())
    await store.save(Memory("Deploy at noon."))
    with monkeypatch.context() as patch:
        patch.setattr("treadle.store.memory.ranking.PATIENCE", -1)
        assert not await store.search("ship")
    assert await store.search("ship")
    assert ["words alone" in message for message in caplog.messages] == [True]


async def test_words_still_work_when_the_embedder_fails(open_store):
    class Broken(Thesaurus):
        async def embed(self, texts, *, are_queries=False):
            raise TreadleError("The service is down.")

    await (store := open_store(embedder=Broken())).save(Memory("Tabs, not spaces.", "style"))
    assert keys(await store.search("tabs")) == ["style"]


async def test_text_stays_text(open_store):
    store, text = open_store(), '---\nkind: lesson\n---\n\'); drop table x; -- %s \\ "NEAR" a:* & !b ' + "é" * 3000
    await store.save(Memory(f"{text}\0", "it's 100% odd"))
    assert (await store.get("it's 100% odd")).text == text
    assert len(await store.search(text)) == 1
    assert [await store.search(query) for query in ("", '"', "*", "\0", "\ud800")] == [[]] * 5
    assert await store.get("../x\0") is None
    for bad in (Memory(" "), Memory("x", "../x"), Memory("x", "k" * 300), Memory("x" * 10_001), Memory("x", scope="?")):
        with pytest.raises(TreadleError):
            await store.save(bad)


async def test_writers_at_once_lose_no_version(open_store):
    async def write(number):
        await (store := open_store()).save(Memory(f"Version {number}", "shared"))
        await store.save(Memory(f"Own {number}"))
        await store.search("version")

    await asyncio.gather(*map(write, range(6)))
    assert len({one.text for one in [*await open_store().latest(99), *await open_store().former()]}) == 12


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
async def test_the_first_format_opens_however_it_was_saved(write, encoding, line_end):
    store = FileMemory()
    write(store.folders["project"] / SAMPLE.name, SAMPLE.read_text().replace("\n", line_end).encode(encoding))
    text, date = "The tests hang unless Redis runs.\n先启动缓存服务，再运行测试。", "2026-03-01T09:30:00+00:00"
    assert await store.search("缓存") == [Memory(text, "redis-first", "project", "lesson", "session 1a2b3c4d", date)]


@settings(max_examples=60)
@given(st.text(min_size=1).map("x{}".format), st.text())
def test_a_file_gives_back_what_was_saved(tmp_path, text, source):
    memory = checked(Memory(text, source=source))
    (path := tmp_path / "one.md").write_bytes(as_markdown(memory))
    assert read_memory(path, memory.key, "project") == memory


async def test_the_files_are_the_truth(write):
    store = FileMemory()
    path = write(store.folders["user"] / "My notes.md", "I like cats.")
    newer = write(path.with_name("newer.md"), "---\nformat: 2\n---\ncats")
    write(path.with_name("picture.md"), b"\0\1\2\3" * 9)
    assert keys(await store.search("cats")) == ["My notes"]
    assert [fault.rpartition(".md ")[2][:11] for fault in await store.faults()] == ["is in forma", "Cannot read"]
    with pytest.raises(TreadleError, match="newer Treadle"):
        await store.save(Memory("dogs", newer.stem, "user"))
    path.write_text("I like dogs.")
    assert (await store.search("cats"), keys(await store.search("dogs"))) == ([], ["My notes"])
    (store.folders["project"].parent / "memory-v1.db").write_bytes(b"damaged" * 999)
    assert keys(await store.search("dogs")) == ["My notes"]
    path.unlink()
    assert await store.latest(5) == []


async def test_among_many_files_changes_are_still_seen(write):
    store = FileMemory()
    paths = [write(store.folders["project"] / f"{number}.md", f"Filler {number}.") for number in range(510)]
    assert not await store.search("otters")
    await FileMemory().save(Memory("Otters swim.", key="otters"))
    assert keys(await store.search("otters")) == ["otters"]
    await store.forget("otters")
    assert not await store.search("otters")
    paths[7].write_text("Otters dive.")
    await asyncio.sleep(1)
    assert keys(await store.search("otters")) == ["7"]


async def test_processes_at_once_lose_nothing(home):
    code = "import sys; from treadle.cli.memory import main; main(['add', '--key', 'k', sys.argv[1]])"
    writers = [await asyncio.create_subprocess_exec(sys.executable, "-c", code, f"text {n}") for n in range(3)]
    assert [await writer.wait() for writer in writers] == [0] * 3
    assert len({one.text for one in [*await FileMemory().latest(9), *await FileMemory().former()]}) == 3
    assert not [path for path in home.rglob("*") if path.stat().st_mode & 0o077]


def test_the_folders_and_worktrees_of_a_repository_are_one_project(project, tmp_path, home, write):
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@b.c"]
    for command in ("init -q", "commit -q --allow-empty -m x", "worktree add -q ../tree"):
        subprocess.run([*git, *command.split()], check=True)
    write("../impostor/.git", (tmp_path / "tree/.git").read_text())
    write("vendor/lib/.git/HEAD", "")
    write("~/.git/HEAD", "")
    folders = ("src/deep", "../tree", "../impostor", "vendor/lib")
    assert [FileMemory(folder).folders == FileMemory().folders for folder in folders] == [True, True, False, False]
    assert FileMemory(home / "a").folders != FileMemory(home / "b").folders


@pytest.mark.parametrize(
    "url",
    ["git@example.com:Team/app.git", "https://me:token@example.com/team/app/", "ssh://git@example.com:22/team/app"],
)
def test_clones_have_one_name(project, write, url):
    assert project.name in shared_name(project)
    write(".git/config", f'[remote "fork"]\n\turl = x:y\n[remote "origin"]\n\turl = {url}\n')
    assert shared_name(project) == "example.com/team/app"


def test_teammates_share_the_projects_memories_and_not_their_own(postgres, write, home):
    def run(user, *steps):
        folder = write(f"{user}/.git/config", '[remote "origin"]\nurl = git@example.com:team/app').parents[1]
        model = ScriptedModel([*steps, "ok"])
        Agent(model, cwd=folder, settings={"memory": {"url": postgres.url, "user": user}}).run_sync("Go.")
        return repr(model.requests)

    run(
        "ann",
        call("Memory", action="save", text="Ship on Friday."),
        call("Memory", action="save", text="Be terse.", scope="user"),
    )
    seen = run("bob")
    assert ["Ship on Friday" in seen, "Be terse" in seen, "Be terse" in run("ann")] == [True, False, True]
    assert not list(home.rglob("*.md"))


async def test_a_lost_connection_comes_back_and_a_newer_format_is_refused(postgres):
    store = PostgresMemory(url := postgres.new_database(), project="p")
    await store.save(Memory("Kept.", "k"))
    postgres.sql("select pg_terminate_backend(pid, 5000) from pg_stat_activity where application_name = 'treadle'")
    assert keys(await store.latest(5)) == ["k"]
    await store.close()
    postgres.sql("update treadle_memory_format set version = 2", url)
    with pytest.raises(TreadleError, match="format 2"):
        await store.latest(5)


@pytest.mark.parametrize("password", ["wrong-secret", "my@secret", "secret/x", "%zzsecret", "my secret"])
async def test_no_error_shows_the_password(postgres, password):
    with pytest.raises(TreadleError, match="memory database") as raised:
        await PostgresMemory(postgres.url.replace(PASSWORD, password), project="p").latest(1)
    assert "secret" not in str(raised.value)


def test_the_password_stays_from_the_model_the_log_and_commands(postgres, write, home, play):
    write("~/.treadle/settings.json", setting := f'{{"memory": {{"url": "{postgres.url}x"}}}}')
    saved, printed = play(call("Memory", action="save", text="x"), call("Bash", command="env"))
    assert "does not exist" in saved.text
    [log] = home.rglob("*.jsonl")
    assert "Memories could not be recalled" in log.read_text()
    assert PASSWORD not in log.read_text() + printed.text
    with pytest.raises(TreadleError, match="holds a password"):
        Agent(ScriptedModel([]), settings=write("in-the-project.json", setting)).run_sync("Go.")


async def test_a_program_reaches_the_shared_store_and_leaves_no_connection(postgres):
    url = postgres.new_database()
    settings = {"memory": {"url": url, "project": "app"}}
    async with open_memory(settings=settings) as store:
        await store.save(Memory("Ship on Friday."))
    connections = f"select pid from pg_stat_activity where datname = '{url.rpartition('/')[2]}'"
    assert eventually(lambda: not postgres.sql(connections))
    assert "Ship on Friday." in treadle("memory", "--settings", json.dumps(settings)).stdout
    assert "not files" in treadle("memory", "path", "--settings", json.dumps(settings)).stderr
