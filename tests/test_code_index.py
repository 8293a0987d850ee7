"""The index on its own: what it finds, and how it follows the files."""

import asyncio
import json
import os
import shutil
import sqlite3
import struct
import time
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.media import pdf
from support.processes import git, start_treadle, treadle

from treadle import CodeIndex, TreadleError
from treadle.core.window import tokens_in
from treadle.retrieval import database_file, knowledge_file, listing
from treadle.retrieval.chunks import LONGEST, code_chunks, document_chunks, plain_chunks
from treadle.retrieval.index import ProjectIndex
from treadle.retrieval.outline import outline_of
from treadle.retrieval.updating import Project


@pytest.fixture
async def index(project):
    async with CodeIndex(project) as index:
        yield index


def places(hits):
    return [f"{hit.path}:{hit.line}" for hit in hits]


async def paths(index, query):
    return [hit.path for hit in await index.search(query)]


# In each, line 3 of the first file defines `total`, and the second imports that file and uses the name on line 4.
LANGUAGES = {
    "python": (
        ("shop/cart.py", "# total\nclass Cart:\n    def total(self): ...\n"),
        ("shop/pay.py", "from .cart import Cart\n# total\ntext = 'total'\nCart().total()\n"),
    ),
    "javascript": (
        ("src/cart.js", "// total\n\nexport const total = () => 1\n"),
        ("src/pay.js", "const cart = require('./cart')\n// total\nlet text = 'total'\ncart.total()\n"),
    ),
    "typescript": (
        ("src/cart/index.ts", "// total\nexport class Cart<T> {\n  total(): number { return 1 }\n}\n"),
        ("src/pay.tsx", "import { Cart } from '@/cart'\n// total\nlet a = <b>total</b>\nnew Cart().total()\n"),
    ),
    "go": (
        ("cart/cart.go", "package cart\n// total\nfunc (c *Cart) total() int { return 1 }\n"),
        ("main.go", 'package main; import "example.test/shop/cart"\n// total\nvar t = "total"\nvar n = c.total()\n'),
    ),
    "rust": (
        ("src/cart.rs", "// total\nimpl Cart {\n    pub fn total(&self) -> u8 { 1 }\n}\n"),
        ("src/main.rs", 'use crate::{cart::Cart};\n// total\nconst T: &str = "total";\nfn main() { c.total(); }\n'),
    ),
    "java": (
        ("src/shop/Cart.java", "package shop; // total\nclass Cart {\n  int total() { return 1; }\n}\n"),
        ("src/pay/Pay.java", 'import shop.Cart;\n// total\nclass Pay { String t = "total";\nint n = c.total(); }\n'),
    ),
    "c": (
        ("lib/cart.h", "/* total */\n\nstatic inline char *total(void) { return 0; }\n"),
        ("main.c", '#include "lib/cart.h"\n// total\nchar *t = "total";\nint main(void) { total(); }\n'),
    ),
    "cpp": (
        (
            "include/cart.hpp",
            "// total\nnamespace shop {\ntemplate <class T> T Cart<T>::total() const { return 1; }\n}\n",
        ),
        ("main.cpp", '#include <cart.hpp>\n// total\nauto t = "total";\nint main() { c.total(); }\n'),
    ),
}


@pytest.mark.parametrize(("defining", "using"), LANGUAGES.values(), ids=LANGUAGES)
async def test_definitions_references_importers_and_the_map(index, write, defining, using):
    write("go.mod", "module example.test/shop\n")
    write(*defining)
    write(*using)
    assert places(await index.definitions("total")) == [f"{defining[0]}:3"]
    assert places(await index.references("total")) == [f"{using[0]}:4"]
    assert places(await index.importers(defining[0])) == [f"{using[0]}:1"]
    assert places(await index.search("total"))[0] == f"{defining[0]}:3"
    assert (await index.map()).startswith(f"{defining[0]}\n")


async def test_a_name_can_be_narrowed_by_its_owner_or_a_folder(index, write):
    write("a/one.py", "class Cart:\n    def save(self): ...\nclass User:\n    def save(self): ...\n")
    write("ab/two.py", "def save(): ...\n")
    assert places(await index.definitions("User.save")) == ["a/one.py:4"]
    assert places(await index.definitions("save", under="a")) == ["a/one.py:2", "a/one.py:4"]
    assert places(await index.search("save", under="ab")) == ["ab/two.py:1"]


async def test_an_import_of_the_standard_library_is_not_taken_for_a_file_of_that_name(index, write):
    write("pkg/__init__.py", "")
    write("pkg/json.py", "x = 1\n")
    write("pkg/a.py", "import json\n")
    write("pkg/b.py", "from pkg import json\n")
    assert places(await index.importers("pkg/json.py")) == ["pkg/b.py:1"]


@pytest.mark.parametrize("tokens", [50, 200, 1000])
async def test_the_map_keeps_to_its_budget_and_leads_with_what_is_most_used(index, write, tokens):
    write("z_core.py", "def rarely(): ...\ndef shared_helper(): ...\n")
    for n in range(200):
        write(f"m{n}.py", f"from z_core import shared_helper\ndef job_{n}(): shared_helper()\n")
    drawn = await index.map(tokens)
    assert drawn.startswith("z_core.py\n")
    assert "shared_helper" in drawn
    assert tokens / 2 < tokens_in(drawn) <= tokens
    assert "m137.py" in await index.map(200, about="job_137")


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("where are expired sessions purged", "auth.ts"),
        ("time zone", "clock.py"),
        ("报销的期限是什么", "制度.md"),
        ("税", "tax.go"),
        ('"; DROP TABLE files; -- NEAR(timezone*', "clock.py"),
    ],
)
async def test_search_by_words(index, write, query, expected):
    write("auth.ts", "function purgeExpiredSession() {}\n")
    write("tests/auth.test.ts", "function purgeExpiredSession() {}\n")
    write("clock.py", "timezone = 'UTC'\n")
    write("制度.md", "# 差旅\n\n员工的报销需要在三十天内提交。\n")
    write("tax.go", "package tax // 计算税率\n")
    assert (await paths(index, query))[0] == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gb18030"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
async def test_however_a_file_was_saved_its_hits_are_the_same(index, write, encoding, ending):
    write("a.py", "\n\n# 计算订单的总价和运费\ndef total():\n    return 1\n".replace("\n", ending).encode(encoding))
    assert places(await index.search("订单总价")) == ["a.py:3"]
    assert [(hit.line, hit.text) for hit in await index.definitions("total")] == [(4, "def total():\n    return 1")]


async def test_odd_files_do_no_harm(index, write, project, home):
    write("binary.py", bytes(range(256)) * 9 + b" needle ")
    write("deep.js", "[" * 20_000)
    write("wide.js", "var haystack=1;" * 300_000)
    write("line\nbreak.txt", "needle")
    (home / "outside.txt").write_text("needle")
    (project / "link.txt").symlink_to(home / "outside.txt")
    (project / "loop").symlink_to(project)
    os.mkfifo(project / "pipe.py")
    assert await paths(index, "needle") == ["line\nbreak.txt"]


@pytest.mark.parametrize("watched", [False, True])
async def test_it_follows_the_files(index, write, project, monkeypatch, watched):
    if watched:
        monkeypatch.setattr(listing, "MOST_UNWATCHED", 0)

    async def settled():
        await asyncio.sleep(0.05)  # until then, every file counts as changed
        await index.update()

    path = write("src/a.py", "def alpha(): ...\n")
    (project / "empty").mkdir()
    await settled()
    before = path.stat()
    path.write_text("def gamma(): ...\n")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (await paths(index, "alpha"), await paths(index, "gamma")) == ([], ["src/a.py"])
    await settled()
    write("empty/new/b.py", "def beta(): ...\n")
    assert await paths(index, "beta") == ["empty/new/b.py"]
    await settled()
    (project / "src").rename(project / "lib")
    assert await paths(index, "gamma") == ["lib/a.py"]
    await settled()
    write(".gitignore", "lib/\n")
    assert await paths(index, "gamma") == []
    await settled()
    write(".gitignore", "emp*\n")
    assert (await paths(index, "gamma"), await paths(index, "beta")) == (["lib/a.py"], [])
    shutil.rmtree(project / "lib")
    assert await paths(index, "gamma") == []


NAMES = st.sampled_from(["a.py", "b.py", "d/a.py", "d/e/c.md"])
WORDS = ["apple", "berry", "cherry"]


@settings(max_examples=25)
@given(st.lists(st.dictionaries(NAMES, st.none() | st.sampled_from(WORDS), max_size=3), max_size=5))
def test_after_any_changes_it_agrees_with_the_disk(tmp_path_factory, rounds):
    async def check(root):
        held = {}
        async with CodeIndex(root) as index:
            for changes in rounds:
                held |= changes
                for name, word in changes.items():
                    (root / name).parent.mkdir(parents=True, exist_ok=True)
                    (root / name).write_text(f"{word} = 1\n") if word else (root / name).unlink(missing_ok=True)
                for word in WORDS:
                    assert set(await paths(index, word)) == {name for name in held if held[name] == word}

    asyncio.run(check(tmp_path_factory.mktemp("changing")))


async def test_bans_hold_even_for_what_was_indexed_before_them(index, write, project):
    write("lib.py", "def shared(): ...\n")
    write("private/plan.py", "from lib import shared\ndef secret_plan(): shared()\n")
    write(".env", "secret_plan=1\n")
    assert await paths(index, "secret_plan") == ["private/plan.py"]
    async with CodeIndex(project, settings={"permissions": {"deny": ["Read(private/**)"]}}) as banned:
        assert not await banned.search("secret_plan")
        assert not await banned.references("shared")
        assert not await banned.importers("lib.py")
        assert "plan" not in await banned.map()


async def test_the_map_shows_a_method_under_its_class(index, write):
    write("cart.py", "class Cart:\n" + "".join(f"    def add_item_{n}(self): ...\n" for n in range(20)))
    write("pay.py", "import cart\n" + "".join(f"basket.add_item_{n}()\n" for n in range(20)))
    assert (await index.map()).startswith("cart.py\n 1 class Cart\n 2   def add_item_0(self)")


async def test_an_update_removes_all_that_a_new_ban_covers(index, write, project):
    for n in range(700):
        write(f"private/{n}.txt", "the plan\n")
    await index.update()
    async with CodeIndex(project, settings={"permissions": {"deny": ["Read(private/**)"]}}) as banned:
        assert not await banned.search("plan")
        await banned.update()
    with closing(sqlite3.connect(database_file(project))) as db:
        assert db.execute("SELECT count(*) FROM texts").fetchone() == (0,)


async def test_a_key_in_a_file_is_not_stored_and_shifts_no_line(write, project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "a-made-up-key-0123")
    block = (
        "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\nBKcwggSjAgEAAoIBAQC7\n-----END PRIVATE KEY-----"
    )
    write("config.py", f'token = "a-made-up-key-0123"\npem = """{block}"""\ndef after(): ...\n')
    async with CodeIndex(project) as index:
        assert "made-up" not in (await index.search("token"))[0].text
        assert places(await index.definitions("after")) == ["config.py:6"]


@pytest.mark.parametrize("harm", ["garbage", "newer", "deleted"])
async def test_an_index_that_cannot_be_used_is_built_again(index, write, project, harm):
    write("a.py", "def alpha(): ...\n")
    await index.update()
    path = database_file(project)
    if harm == "deleted":
        assert treadle("index", "clear").returncode == 0
    else:
        await index.close()
        if harm == "garbage":
            path.write_bytes(b"not a database" * 999)
        else:
            sqlite3.connect(path).execute("PRAGMA user_version = 99").connection.close()
    assert await paths(index, "alpha") == ["a.py"]
    assert path.stat().st_mode & 0o077 == 0


def test_several_processes_can_build_it_at_once(write):
    for n in range(300):
        write(f"m{n}.py", f"def job_{n}(): ...\n")
    runs = [start_treadle("index", "definition", "job_7") for _ in range(3)]
    assert {run.communicate()[0] for run in runs} == {"m7.py:1 (job_7)\n  def job_7(): ...\n"}
    assert "300 files, 300 passages, 300 symbols" in treadle("index", "status").stdout


async def test_a_question_does_not_wait_for_a_long_build(write, project):
    for n in range(8):
        write(f"m{n}.py", f"def job_{n}(): ...\n")
    index = ProjectIndex(Project(project, lambda path: not time.sleep(0.1), str), patience=0)
    await index.search("job")
    assert "not read yet" in index.shortfall
    await index.update()
    assert (len(await index.search("job")), index.shortfall) == (8, "")
    await index.close()


class Topics:
    """An embedder that knows two topics, in two languages."""

    name = "topics"

    def __init__(self):
        self.texts, self.failure = [], None

    async def embed(self, texts, *, are_queries=False):
        if self.failure:
            raise self.failure
        self.texts += [] if are_queries else texts
        axes = (0 if "car" in text or "汽车" in text else 1 if "apple" in text else 2 for text in texts)
        return [struct.pack("<3f", *(axis == n for n in range(3))) for axis in axes]

    async def close(self):
        pass


@pytest.fixture
async def by_meaning(project, write):
    write("garage.py", "def wash(car): ...\n")
    for n in range(9):
        write(f"m{n}.py", f"def job_{n}(): ...\n")
    embedder = Topics()
    index = ProjectIndex(Project(project, lambda path: True, str), embedder)
    yield index, embedder
    await index.close()


async def test_meaning_finds_what_shares_no_word_and_a_branch_is_embedded_once(by_meaning, write):
    index, embedder = by_meaning
    for command in ("init -b main", "add .", "commit -m one", "switch -c fruit"):
        git(*command.split())
    assert (await paths(index, "汽车"))[0] == "garage.py"
    write("garage.py", "def wash(apple): ...\n")
    write("m3.py", "def drive(car): ...\n")
    git("commit", "-am", "two")
    assert (await paths(index, "汽车"))[0] == "m3.py"
    embedder.texts.clear()
    git("switch", "main")
    assert (await paths(index, "汽车"))[0] == "garage.py"
    assert not embedder.texts


async def test_words_do_when_embedding_fails(by_meaning):
    index, embedder = by_meaning
    embedder.failure = TreadleError("The service is down.")
    assert await paths(index, "wash") == ["garage.py"]
    assert index.shortfall == "Found by words alone. The service is down."


def test_a_knowledge_base(write, project, home):
    write("~/shelf/leave.md", "# 假期\n\n## 年假\n\n每年十五天。\n".encode("gbk"))
    write("~/shelf/page.html", "<script>noise()</script>\n<body>\n<h1>Parking</h1>\n<p>Permits are blue.")
    write("~/shelf/book.pdf", pdf("Preface", "Invoices are due monthly"))
    write("~/shelf/broken.pdf", "%PDF-1.4")
    added = treadle("index", "add", "~/shelf")
    assert "3 files" in added.stdout
    assert "broken.pdf: The PDF is damaged" in added.stdout
    assert json.loads(knowledge_file(project).read_text()) == {"version": 1, "folders": [f"{home}/shelf"]}
    assert treadle("index", "search", "invoice").stdout.startswith(f"{home}/shelf/book.pdf page 2\n")
    assert treadle("index", "search", "permits").stdout.startswith(f"{home}/shelf/page.html:3 (Parking)\n")
    assert json.loads(treadle("index", "search", "年假", "--json").stdout)["title"] == "假期 > 年假"
    assert treadle("index", "search", "noise").returncode == 1
    treadle("index", "remove", "~/shelf")
    assert treadle("index", "search", "invoice").returncode == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [("add nowhere", "not a folder"), ("remove .", "was not added"), ("search x --limit 0", "not a number")],
)
def test_the_command_names_a_mistake(arguments, cause):
    done = treadle("index", *arguments.split())
    assert done.returncode
    assert cause in done.stderr


def test_a_hit_cannot_drive_the_terminal(write):
    write("a\x1b[2J.txt", "needle \x1b]0;title\x07\n")
    assert "\x1b" not in (shown := treadle("index", "search", "needle").stdout)
    assert "needle" in shown


LINES = ["def f():", "class C:", "    def g(self):", "        pass", "@mark", "# Head", "===", "```", "", "字 " * 500]


@given(st.lists(st.sampled_from([*LINES, "x" * 1600]), max_size=25).map("\n".join))
def test_passages_hold_all_of_a_text_once_and_know_their_lines(text):
    for chunks in (code_chunks(text, outline_of("python", text).symbols), document_chunks(text), plain_chunks(text)):
        assert "".join("".join(text[one.start : one.end] for one in chunks).split()) == "".join(text.split())
        assert all(one.line == text.count("\n", 0, one.start) + 1 for one in chunks)
        assert all(0 < one.end - one.start <= LONGEST for one in chunks)


def test_code_is_cut_between_its_definitions():
    methods = (f"    # About {name}\n    @cached\n    def {name}(self):\n" + "        step()\n" * 60 for name in "ab")
    text = "class Big:\n" + "\n".join(methods)
    first, second = code_chunks(text, outline_of("python", text).symbols)
    assert (first.title, second.title) == ("Big, Big.a", "Big.b")
    assert text[second.start :].startswith("    # About b\n")


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.h", "PyAPI_FUNC(int *) total(int);\nPyAPI_FUNC(void) other(int);\n", ["total"]),
        ("a.h", "#define LIB_API extern\nLIB_API Cart * LIB_EXPORT2\ntotal(int);\n", ["total"]),
        ("a.h", "LIB_BEGIN\nclass LIB_OWNER Cart : public Base {\n public:\n  int total();\n};\n", ["Cart.total"]),
        ("a.rs", "impl Cart {\n    cfg_shop! {\n        pub fn total() {}\n    }\n}\n", ["Cart.total"]),
        ("a.rs", "bitflags! {\n    pub struct A: u8 { const B = 1; }\n}\nstruct Cart { total: u8 }\n", ["Cart.total"]),
        ("a.go", "package a\ntype Cart struct {\n\ttotal int\n}\n", ["Cart.total"]),
        ("a.ts", "interface Cart<in out T> {\n  total: T\n}\n", ["Cart.total"]),
        ("A.java", "interface Cart { int total = 1; }\n", ["Cart.total"]),
        ("a.js", "const total = require('./cart').total\n", []),
    ],
)
async def test_definitions_as_real_code_has_them(index, write, name, text, expected):
    write(name, text)
    assert [hit.title for hit in await index.definitions("total")] == expected


async def test_importers_take_a_module_or_a_package(index, write):
    write("src/shop/cart/__init__.py", "x = 1\n")
    write("src/pay.py", "import shop.cart\n")
    write("go.mod", "module example.test/m\n")
    write("net/url/a.go", "package url\n")
    write("net/url/b.go", "package url\n")
    write("main.go", 'package main\nimport "example.test/m/net/url"\n')
    assert places(await index.importers("shop.cart")) == places(await index.importers("shop/cart")) == ["src/pay.py:1"]
    assert places(await index.importers("net/url")) == ["main.go:2"]


async def test_a_java_class_is_used_in_its_package_with_no_import(index, write):
    write("src/main/java/shop/Cart.java", "class Cart { Cart next; }\n")
    write("src/main/java/shop/Pay.java", "// Cart\nclass Pay { Cart cart; }\n")
    write("src/test/java/shop/CartTest.java", "class CartTest { Cart cart; }\n")
    write("src/main/java/golf/Round.java", "class Round { Cart cart; }\n")
    expected = ["src/main/java/shop/Pay.java:2", "src/test/java/shop/CartTest.java:1"]
    assert places(await index.importers("shop/Cart.java")) == expected


def test_a_document_that_is_not_text_is_named(write):
    folder = write("~/handbook/export.md", b"# Travel\0\0\0\1").parent
    assert "export.md: It is not text" in treadle("index", "add", str(folder)).stdout
