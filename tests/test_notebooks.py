"""Notebooks, held against nbformat: what Jupyter would write after the same change is what Treadle must write."""

import base64
import copy
import json

import nbformat
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nbformat import v4
from support.media import picture
from support.processes import treadle
from support.server import use

from treadle import Agent, Extension
from treadle.events import ToolFinished
from treadle.features.files.notebooks.cells import Notebook
from treadle.features.files.notebooks.rewriting import Rewriter
from treadle.testing import ScriptedModel, call

READ = call("Read", file_path="a.ipynb")


def cell_edit(cell_id="", new_source=None, **more):
    return call("NotebookEdit", notebook_path="a.ipynb", cell_id=cell_id, new_source=new_source, **more)


def edit(old, new, **more):
    return call("Edit", file_path="a.ipynb", old_string=old, new_string=new, **more)


def saved(cells, minor=5):
    """As Jupyter saves it."""
    notebook = v4.new_notebook(cells=copy.deepcopy(cells), metadata={"title": "销售分析"})
    notebook.nbformat_minor = minor
    for cell in notebook.cells if minor < 5 else ():
        del cell["id"]
    return nbformat.writes(notebook) + "\n"


def plot():
    return v4.new_output("display_data", {"image/png": base64.b64encode(picture((40, 30))).decode(), "text/plain": "F"})


@pytest.fixture
def cells():
    printed = v4.new_output("stream", text="合计：3\n")
    return [
        v4.new_markdown_cell("# 标题\n说明", id="intro"),
        v4.new_code_cell(
            "价格 = 1\n数量 = 2\nprint('合计：', 价格 + 数量)", id="sum", execution_count=7, outputs=[printed]
        ),
        v4.new_code_cell("print('完')", id="end", metadata={"tags": ["末尾"]}),
    ]


@pytest.fixture
def path(write, cells):
    return write("a.ipynb", saved(cells))


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\n"), ("gbk", "\n")]
)
def test_one_line_changes_and_a_cell_goes_in_after_it(play, write, cells, encoding, newline):
    path = write("a.ipynb", saved(cells).replace("\n", newline).encode(encoding))
    cells[1].source = cells[1].source.replace("2", "20")
    _, replaced, inserted = play(
        READ,
        cell_edit("sum", cells[1].source),
        cell_edit("sum", "## 结论\n好", edit_mode="insert", cell_type="markdown"),
    )
    new_id = json.loads(path.read_bytes().decode(encoding))["cells"][2]["id"]
    cells.insert(2, v4.new_markdown_cell("## 结论\n好", id=new_id))
    assert path.read_bytes() == saved(cells).replace("\n", newline).encode(encoding)
    assert "outputs are kept" in replaced.text
    assert f"{new_id} in a.ipynb, after sum" in inserted.text


def test_cells_without_ids_go_by_position(play, write, cells):
    path = write("a.ipynb", saved(cells, minor=2))
    read, deleted, *_ = play(
        READ,
        cell_edit("cell-0", edit_mode="delete"),
        cell_edit("cell-1", "x"),
        cell_edit("", "top", edit_mode="insert"),
    )
    assert '<cell id="cell-2" type="code">' in read.text
    assert "gone down by one" in deleted.text
    cells[2].source = "x"
    assert path.read_text() == saved([v4.new_code_cell("top"), *cells[1:]], minor=2)


def test_a_deleted_id_that_looks_like_a_position_names_no_other_cell(play, write):
    write("a.ipynb", saved([v4.new_code_cell(str(n), id=f"cell-{n}") for n in range(3)]))
    *_, again = play(READ, cell_edit("cell-1", edit_mode="delete"), cell_edit("cell-1", "x"))
    assert "no cell 'cell-1'. Its cells: cell-0, cell-2." in again.text


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (cell_edit("nope", "x", edit_mode="insert"), "no cell 'nope'. Its cells: intro, sum, end."),
        (cell_edit("cell-3", "x"), "no cell 'cell-3'"),
        (cell_edit("", "x"), "Give the cell_id"),
        (cell_edit("sum"), "as new_source"),
        (cell_edit("sum", "x", edit_mode="append"), '"replace"'),
        (edit("print(", "show("), "is in the cells sum, end"),
        (edit("价格", "x"), "In the cell sum: old_string matches 2 places"),
        (edit("absent", "x"), "No cell holds old_string"),
        (edit('"nbformat": 4,', '"nbformat": 4'), "that would damage it"),
    ],
)
def test_a_wrong_call_changes_nothing(play, path, step, words):
    before = path.read_bytes()
    _, result = play(READ, step)
    assert result.is_error
    assert words in result.text
    assert path.read_bytes() == before


def test_a_cell_is_replaced_only_as_it_was_read_but_its_outputs_may_change(play, path):
    results = play(
        cell_edit("end", "unread"),
        READ,
        call("Bash", command="sed -i.old 's/合计：3/合计：4/' a.ipynb"),
        cell_edit("end", "first"),
        cell_edit("end", "second"),
        call("Bash", command="sed -i.old 's/second/theirs/' a.ipynb"),
        edit("说明", "注释"),
        cell_edit("end", "stale"),
    )
    assert [one.is_error for one in results] == [True, False, False, False, False, False, False, True]
    assert "合计：4" in path.read_text()
    assert nbformat.read(path, 4).cells[2].source == "theirs"


def test_edit_works_in_cells_and_on_the_json_around_them(play, path, cells):
    results = play(
        edit("= 1\n数量", '= "1"\n数量'), edit("print(", "show(", replace_all=True), edit("销售分析", "报告")
    )
    assert not any(one.is_error for one in results)
    for cell in cells:
        cell.source = cell.source.replace("= 1", '= "1"').replace("print(", "show(")
    assert path.read_text() == saved(cells).replace("销售分析", "报告")


def test_the_user_approves_a_diff_of_cells_and_can_undo_it(write, cells):
    before = json.dumps(json.loads(saved(cells)))
    path, asked = write("a.ipynb", before), []
    model = ScriptedModel([READ, cell_edit("end", "print('终')"), "done"])
    Agent(model, approve=lambda request: asked.append(request.preview) or True).run_sync("Go.")
    assert asked[0].patch.endswith(" # %% [code] end\n-print('完')\n+print('终')")
    assert path.read_text() == before.replace("\\u5b8c", "\\u7ec8")
    treadle("undo")
    assert path.read_text() == before


@pytest.mark.parametrize(
    ("rules", "mode", "is_allowed"),
    [
        ({"allow": ["Edit"]}, "default", True),
        ({"allow": ["Edit(*.ipynb)"]}, "default", True),
        ({"allow": ["NotebookEdit"]}, "default", True),
        ({}, "default", False),
        ({}, "acceptEdits", True),
        ({}, "plan", False),
        ({"deny": ["Edit"]}, "acceptEdits", False),
        ({"deny": ["Edit(a.ipynb)"]}, "acceptEdits", False),
        ({"deny": ["NotebookEdit(a.ipynb)"]}, "acceptEdits", False),
    ],
)
def test_rules_for_edit_bind_it(play, path, rules, mode, is_allowed):
    play(READ, cell_edit("end", "changed"), permission_mode=mode, settings={"permissions": rules})
    assert ("changed" in path.read_text()) == is_allowed


@pytest.fixture
def look(server):
    """The results of these calls of Read, for a model that takes pictures."""

    def look(*windows):
        server.play(*(use("Read", file_path="a.ipynb", **window) for window in windows), "Done.")
        events, watcher = [], Extension()
        watcher.on_event = events.append
        Agent("claude-sonnet-5-6", extensions=[watcher]).run_sync("Look.")
        return [event for event in events if isinstance(event, ToolFinished)]

    return look


def test_read_shows_each_kind_of_output(look, play, write):
    outputs = [
        v4.new_output("stream", text=" 10%\r 50%\r100%\n"),
        v4.new_output("execute_result", {"text/plain": "   a\n0  1", "text/html": "<table/>"}),
        v4.new_output("display_data", {"text/plain": "<IPython.core.display.HTML object>", "text/html": "<b>粗</b>"}),
        v4.new_output("display_data", {"image/svg+xml": "<svg/>"}),
        v4.new_output("display_data", {"image/png": "not base64!"}),
        plot(),
        v4.new_output("error", ename="E", evalue="v", traceback=["\x1b[0;31mKeyError\x1b[0m: '列'"]),
    ]
    write("a.ipynb", saved([v4.new_code_cell("run()", id="c", execution_count=2, outputs=outputs)]))
    [result] = look({})
    assert result.text.split("\n")[:-1] == [
        *('<cell id="c" type="code" execution_count="2">', "run()", "</cell>", "<output>"),
        *("100%", "   a", "0  1", "<b>粗</b>", "[Not shown: image/svg+xml.]", "[A damaged picture.]"),
        *("[Attached: a.ipynb, cell c, picture 1.]", "KeyError: '列'", "</output>"),
    ]
    assert [one.media_type for one in result.attachments] == ["image/png"]
    blind, alone = play(READ, call("Read", file_path="a.ipynb", limit=1))
    assert "[A picture. To see it, Read with offset=1, limit=1.]" in blind.text
    assert "[Attached: a.ipynb, cell c, picture 1.]" in alone.text


def test_read_cuts_long_outputs_and_pages_by_the_cell(look, write):
    long = v4.new_output("stream", text="".join(f"row {n}\n" for n in range(100_000)))
    plots = [v4.new_code_cell(f"plot({n})", outputs=[plot()]) for n in range(10)]
    wordy = [v4.new_markdown_cell("words " * 5_000) for _ in range(2)]
    write("a.ipynb", saved([v4.new_code_cell("count()", outputs=[long]), *plots, *wordy]))
    windows = [{}, {"offset": 10}, {"limit": 1}, {"offset": -1}, {"offset": 14}]
    first, second, alone, last, beyond = look(*windows)
    assert "For more, Read with offset=1, limit=1." in first.text
    assert "row 99999" in first.text
    assert "row 1000\n" not in first.text
    assert "row 1000\n" in alone.text
    assert "[Cells 1-9 of 13. For more, Read with offset=10." in first.text
    assert len(first.attachments) == 8
    assert "[Cells 10-12 of 13." in second.text
    assert "[Cells 13-13 of 13." in last.text
    assert "There is no cell 14" in beyond.text


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ('{"cells": [\n<<<<<<< HEAD\n]}', "not valid JSON"),
        ('{"nbformat": 3, "worksheets": []}', "not a notebook in format 4"),
        ('{"cells": [{"cell_type": "code", "source": [1]}]}', "cell-0 lacks"),
        pytest.param("{" + '"deep":[' + "[" * 100_000, "not valid JSON", id="deep"),
    ],
)
def test_a_damaged_notebook_is_shown_and_edited_as_text(play, write, text, why):
    path = write("a.ipynb", text)
    read, refused, _ = play(READ, cell_edit("cell-0", "x"), edit(text[:8], " " + text[:8]))
    assert why in read.text
    assert f"1\t{text[:4]}" in read.text
    assert why in refused.text
    assert path.read_text() == " " + text


def test_odd_spellings_in_a_cells_other_lines_stay():
    for source in ('["a\\/b\\u0041\\n" ,  "two\\n" ,  "\\u4E2D"]', '"a\\/b\\u0041\\ntwo\\n\\u4E2D"'):
        text = ' {"x":1.50,"cells" : [ {"source":' + source + ', "cell_type":"raw"} ] }'
        after = Rewriter(Notebook(text, "a")).with_sources({0: "a/bA\n2\n中"})
        assert after == text.replace("two", "2")


TEXTS = st.lists(
    st.sampled_from(["a", "b\n", "\n", "中", "😀", '"', "\\", "\\n", "\\u4e2d", "\r\n", "\u2028", "]"])
).map("".join)
TYPES = st.sampled_from(["code", "markdown", "raw"])
LAYOUTS = st.sampled_from(
    [{"indent": 1}, {"indent": 2}, {"indent": "\t"}, {"indent": 0}, {}, {"separators": (",", ":")}]
)


@given(st.lists(st.tuples(TYPES, TEXTS), max_size=3), st.integers(0, 5), LAYOUTS, st.data())
def test_any_change_gives_the_bytes_that_the_files_own_writer_would(kinds, minor, layout, data):
    as_lists, escapes, is_crlf = (data.draw(st.booleans()) for _ in range(3))
    as_lists |= not kinds

    def cell(kind, source, cell_id):
        made = {"cell_type": kind, "metadata": {}, "source": source.splitlines(True) if as_lists else source}
        made |= {"execution_count": None, "outputs": []} if kind == "code" else {}
        return made | ({"id": cell_id} if minor == 5 else {})

    def written(cells):
        content = {"cells": cells, "metadata": {"题": 1.5}, "nbformat": 4, "nbformat_minor": minor}
        text = json.dumps(content, sort_keys=True, ensure_ascii=escapes, **layout) + "\n"
        return text.replace("\n", "\r\n") if is_crlf else text

    cells = [cell(kind, source, f"id{n}") for n, (kind, source) in enumerate(kinds)]
    rewriter = Rewriter(Notebook(written(cells), "a"))
    action = data.draw(st.sampled_from(["insert", "source", "type", "delete"] if cells else ["insert"]))
    at, kind, source = data.draw(st.integers(0, len(cells) - (action != "insert"))), data.draw(TYPES), data.draw(TEXTS)
    if action == "insert":
        after = rewriter.with_new_cell(at, kind, source)
        cells.insert(at, cell(kind, source, json.loads(after)["cells"][at].get("id")))
    elif action == "source":
        after, cells[at] = rewriter.with_sources({at: source}), cell(kinds[at][0], source, f"id{at}")
    elif action == "type":
        after, cells[at] = rewriter.with_type(at, kind), cell(kind, kinds[at][1], f"id{at}")
    else:
        after = rewriter.without_cell(at)
        del cells[at]
    assert after == written(cells)
    assert not list(nbformat.validator.iter_validate(json.loads(after)))
