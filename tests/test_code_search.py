"""CodeSearch and the syntax check, as the model and the user meet them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.processes import git
from support.server import use

from treadle import Agent, CodeIndex, Hit
from treadle.core.diffs import diff_of
from treadle.features.code_search.checking import text_before
from treadle.retrieval import database_file
from treadle.testing import ScriptedModel, call


def test_each_mode_cites_file_and_line(play, write):
    write("cart.py", "import os\n\n\ndef total(items):\n    return sum(items)\n")
    write("pay.py", "from cart import total\n\n\ndef charge():\n    return total([])\n")
    asked = [("sum of the items", "search"), ("total", "definition"), ("total", "references"), ("cart.py", "importers")]
    found, defined, used, importing, drawn = play(
        *(call("CodeSearch", query=query, mode=mode) for query, mode in asked), call("CodeSearch", mode="map")
    )
    assert found.text.startswith("cart.py:1 (total)\n")
    assert defined.text == "cart.py:4 (total)\n  def total(items):\n      return sum(items)"
    assert used.text == "pay.py:1: from cart import total\npay.py:5 (charge): return total([])"
    assert importing.text == "pay.py:1: from cart import total"
    assert drawn.text == "cart.py\n 4 def total(items)\npay.py\n 4 def charge()"


def test_a_miss_or_a_mistake_says_what_to_try(play, write):
    write("a.py", "x = 1\n" + "print(x)\n" * 5)
    nothing, empty, nowhere, cut = play(
        call("CodeSearch", query="zebra"),
        call("CodeSearch", query=" "),
        call("CodeSearch", query="x", path="missing"),
        call("CodeSearch", query="x", mode="references", limit=2),
    )
    assert "Grep" in nothing.text
    assert "empty" in empty.text
    assert "missing does not exist" in nowhere.text
    assert "more than 2" in cut.text


def test_a_ban_hides_a_file(play, write):
    write("private/a.py", "needle = 1\n")
    write("b.py", "needle = 2\n")
    (found,) = play(call("CodeSearch", query="needle"), settings={"permissions": {"deny": ["Read(private/**)"]}})
    assert found.text == "b.py:1 (needle)\n  needle = 2"


def test_it_is_listed_only_in_a_large_project_and_builds_nothing_unasked(write, project):
    def is_listed():
        model = ScriptedModel(["done"])
        Agent(model).run_sync("Go.")
        return "CodeSearch" in [tool.name for tool in model.requests[0].tools]

    assert not is_listed()
    for n in range(300):
        write(f"m{n}.py", "")
    git("init")
    git("add", ".")
    assert is_listed()
    assert not database_file(project).exists()


def test_a_program_can_bring_its_own_retriever(play, write, project):
    class Wiki:
        async def search(self, query, limit=8):
            return [Hit("wiki/Deploys", 7, f"All about {query}"), Hit("private/a", 1, "banned")]

    settings = {"permissions": {"deny": ["Read(private/**)"]}}
    (found,) = play(call("CodeSearch", query="deploys"), retriever=Wiki(), settings=settings)
    assert found.text == "wiki/Deploys:7\nAll about deploys"
    assert not database_file(project).exists()


def test_another_folders_index_can_be_the_retriever(play, write, home):
    write("~/library/sorting.py", "def merge_sort(): ...\n")
    (found,) = play(call("CodeSearch", query="merge_sort"), retriever=CodeIndex(home / "library"))
    assert found.text.startswith(f"{home}/library/sorting.py:1")


BREAKS = {
    "a.py": ("def f():\n    x = 1\n    return x\n", "    return", "      return", 3),
    "a.js": ("function f() {\n  return g(1)\n}\n", "g(1)", "g(1", 2),
    "a.ts": ("let a = 1\nlet b: number = 2\n", ": number", ":", 2),
    "a.go": ("package a\nfunc f() { g(1) }\n", "g(1)", "g(1,,)", 2),
    "a.rs": ("fn f() {\n    let x = 1;\n    g(x);\n}\n", "1;", "1", 2),
    "A.java": ("class A {\n  int x = 1;\n}\n", "1;", "1", 2),
    "a.c": ("int f(void) {\n  if (x) { g(); }\n}\n", "g(); }", "g();", 1),
    "a.cpp": ("int f() {\n  int x = 1;\n  return x;\n}\n", "1;", "1", 2),
}


@pytest.mark.parametrize("name", BREAKS)
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_an_edit_that_breaks_the_syntax_is_told_at_once(play, write, name, ending):
    text, old, new, line = BREAKS[name]
    write(name, text.replace("\n", ending))
    _, broken, mended = play(
        call("Read", file_path=name),
        call("Edit", file_path=name, old_string=old, new_string=new),
        call("Write", file_path=name, content=text),
    )
    assert not broken.is_error
    assert f"syntax error. It was saved all the same.\n{name}:{line}: " in broken.text
    assert "syntax" not in mended.text


def test_no_alarm_for_an_old_error_newer_syntax_a_macro_or_a_template(play, write):
    write("old.py", "x = 1\ndef f(:\n")
    results = play(
        call("Read", file_path="old.py"),
        call("Edit", file_path="old.py", old_string="x = 1", new_string="y = 2\nx = 1"),
        call("Write", file_path="new.py", content="type Pair[T] = tuple[T, T]\ndef f[T](x: T): ...\n"),
        call("Write", file_path="m.c", content="API void CALL f(int a UNUSED) {\n  EACH(x) { g(x); }\n}\n"),
        call("Write", file_path="t.py", content="{% if x %}\nimport a\n{% endif %}\n"),
    )
    assert not [result.text for result in results if result.is_error or "syntax" in result.text]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.tsx", 'let a = b && <a href="/?x=1&y=2">Terms & conditions</a>'),
        ("a.jsx", "let a = <p>Q & A</p>"),
        ("a.js", 'export * from "./a.json" with { type: "json" }'),
        ("a.ts", "interface Box<in out T, out U> {\n  (a: T): U // one\n  /** Another. */\n  <V>(a: V): U\n}"),
        ("a.ts", 'let a = await load<typeof import("./a")>(), b: import("./a").Box<C>[]'),
        ("a.ts", 'export type * from "./a"\nclass A { static accessor size = 1 }'),
        ("a.ts", "const same =\n  // of any type\n  <T>(a: T) => a"),
        ("a.go", 'package a\nvar b, c, d = new("x"), new(f(1)), new(func())'),
        ("a.rs", 'unsafe extern "C" { pub safe fn abs(n: i32) -> i32; }'),
        ("a.rs", "bitflags! {\n    pub struct A: u8 { const B = 1; }\n}"),
        ("A.java", "import module java.base;\nclass A { A(B b) { if (b instanceof B.C(var d)) {} super(); } }"),
    ],
)
def test_no_alarm_for_valid_code_that_the_grammar_lacks(play, name, text):
    valid, broken = play(*(call("Write", file_path=name, content=f"{text}\n{end}") for end in ("", ") ) {\n")))
    assert "syntax" not in valid.text
    assert "syntax" in broken.text


def test_the_check_can_be_turned_off(play):
    step = call("Write", file_path="a.py", content="def f(:\n")
    assert "syntax" not in play(step, settings={"index": {"checkSyntax": False}})[0].text


TEXTS = st.lists(st.sampled_from(["a\n", "b\n", "-\n", "@@ -1,1 +1,1 @@\n", "\n"]), max_size=20).map("".join)


@given(TEXTS, TEXTS)
def test_the_text_before_an_edit_follows_from_its_diff(before, after):
    assert text_before(diff_of("f", before, after), after) == before


def test_the_terminal_shows_who_imports_a_changed_file(terminal, server, write):
    write("pay.py", "import cart\n")
    server.play(use("Write", file_path="cart.py", content="x = 1\n"), "Done.")
    terminal("--permission-mode", "acceptEdits", "Go.").sees("imported by 1 file: pay.py")
