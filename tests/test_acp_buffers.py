import asyncio
import codecs
import random
import re
import threading
from contextlib import suppress

import pytest
from acp import RequestError
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support.acp_client import FILES, editor_with, until

from treadle.core.buffers import is_misread, plain, saved_like
from treadle.core.diffs import diff_of
from treadle.features.files.changes import Change
from treadle.frontends.acp import diffs, markdown
from treadle.frontends.acp.messages import place_of
from treadle.testing import ScriptedModel, call

pytestmark = pytest.mark.anyio

SAVED = "# 这是一个简单的测试文件，用来检查编码\na = 1\nb = 2\n"
TYPED = SAVED + "c = '未保存'\n"
EDITED = TYPED.replace("a = 1", "a = 10")
READ = call("Read", file_path="a.py")
EDIT = call("Edit", file_path="a.py", old_string="a = 1\n", new_string="a = 10\n")
OTHER_EDIT = call("Edit", file_path="a.py", old_string="b = 2", new_string="b = 20")
PATCH = call("apply_patch", input="*** Begin Patch\n*** Update File: a.py\n@@\n-a = 1\n+a = 10\n*** End Patch")
FORMS = {
    "plain": str.encode,
    "gbk and crlf": lambda text: text.replace("\n", "\r\n").encode("gbk"),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "utf-16": lambda text: text.encode("utf-16"),
}


def working(steps, can=FILES, **options):
    return editor_with([*steps, "Done."], can=can, **{"permission_mode": "acceptEdits"} | options)


@pytest.fixture
def path(write):
    return write("a.py", SAVED)


@pytest.mark.parametrize(("form", "change"), [*((form, EDIT) for form in FORMS), ("gbk and crlf", PATCH)])
async def test_an_edit_keeps_the_typing_and_the_encoding_and_can_be_undone(write, form, change):
    path = write("a.py", FORMS[form](SAVED))
    async with working([READ, change], builtin_tools=["Read", change.name]) as editor:
        editor.buffers[str(path)] = TYPED.removesuffix("\n")  # as Neovim has it
        await editor.send("Go")
        assert re.search("(?s)未保存.*unsaved changes", editor.model.results[0].text)
        assert (path.read_bytes(), editor.written) == (FORMS[form](EDITED), [EDITED])
        assert editor.cards[1]["content"][0]["oldText"] == TYPED
        await editor.send("/undo")
    assert path.read_bytes() == FORMS[form](TYPED)


@pytest.mark.parametrize("form", FORMS)
async def test_a_saved_file_is_only_written_on_the_disk_however_the_editor_reads_it(write, form):
    path = write("a.py", FORMS[form](SAVED))
    async with working([READ, EDIT]) as editor:
        await editor.send("Go")
    assert "测试文件" in editor.model.results[0].text
    assert "unsaved" not in editor.model.results[0].text
    assert (path.read_bytes(), editor.written) == (FORMS[form](SAVED.replace("a = 1", "a = 10")), [])


@pytest.mark.parametrize(
    ("text", "true", "taken"),
    [(SAVED, "gbk", "latin-1"), (SAVED, "gbk", "cp1251"), ("# 测试\na = 1\n", "utf-8", "gbk")],
)
async def test_a_file_that_the_editor_takes_for_another_encoding_is_not_unsaved(write, text, true, taken):
    path = write("a.py", text.encode(true))
    async with working([EDIT]) as editor:
        editor.buffers[str(path)] = path.read_text(taken)
        await editor.send("Go")
    assert path.read_text(true) == text.replace("a = 1", "a = 10")


def test_typing_that_only_looks_garbled_is_typing():
    assert not is_misread("a·b 路径", "a·b".encode())  # in GBK, the dot's bytes are 路


@pytest.mark.parametrize("text", [SAVED, TYPED])
async def test_a_blank_last_line_is_kept(write, text):
    path = write("a.py", SAVED + "\n")
    async with working([EDIT]) as editor:
        editor.buffers[str(path)] = text  # Neovim leaves out the last line break
        await editor.send("Go")
    assert (path.read_text(), bool(editor.written)) == (text.replace("a = 1", "a = 10") + "\n", text == TYPED)


async def test_nothing_is_saved_for_a_call_that_is_refused_or_fails(path):
    missing = call("Edit", file_path="a.py", old_string="nothing like it", new_string="")
    unread = call("Write", file_path="a.py", content="new")
    async with working([EDIT], permission_mode="default") as editor:
        editor.buffers[str(path)], editor.answers = TYPED, ["reject"]
        await editor.send("Go")
    assert editor.asked[0]["content"][0] == {"type": "diff", "path": str(path), "oldText": TYPED, "newText": EDITED}
    async with working([missing, unread]) as editor:
        editor.buffers[str(path)] = TYPED
        await editor.send("Go")
    assert [result.is_error for result in editor.model.results] == [True, True]
    assert path.read_text() == SAVED


async def test_a_project_behind_a_link_keeps_the_editors_name(path, project):
    (alias := project.with_name("alias")).symlink_to(project)
    async with working([READ], opens=False) as editor:
        editor.buffers[str(alias / "a.py")] = TYPED
        await editor.new(alias)
        await editor.send("Go")
    assert "未保存" in editor.model.results[0].text


async def test_the_editor_is_not_asked_for_a_banned_file(path):
    async with working([READ, EDIT], disallowed_tools=["Read(a.py)"]) as editor:
        await editor.send("Go")
    assert editor.read_paths == []


async def test_typing_makes_a_read_stale(path):
    def type_on(request):
        editor.buffers[str(path)] += "d = 4\n"
        return replace

    replace = call("Write", file_path="a.py", content="new\n")
    async with working([READ, type_on, READ, replace]) as editor:
        editor.buffers[str(path)] = TYPED
        await editor.send("Go")
    assert re.search(r"(?s)changed after you read it.*\+d = 4", editor.model.results[1].text)
    assert path.read_text() == "new\n"


async def test_typing_during_an_approval_is_kept(path):
    def type_on():
        editor.buffers[str(path)] = TYPED
        return "allow"

    async with working([EDIT], permission_mode="default") as editor:
        editor.answers = [type_on]
        await editor.send("Go")
    assert path.read_text() == EDITED


async def test_typing_during_the_edit_is_not_overwritten(path):
    async def type_on():
        editor.buffers[str(path)] += "more\n" * ("a = 10" in path.read_text())

    async with working([EDIT]) as editor:
        editor.buffers[str(path)], editor.on_read = TYPED, type_on
        await editor.send("Go")
    assert (path.read_text(), editor.written) == (EDITED, [])
    assert "only on the disk" in editor.text()


async def test_an_editor_that_lags_does_not_take_a_change_back(path):
    def type_on(request):
        editor.buffers[str(path)] = TYPED
        return call("Edit", file_path="a.py", old_string="c =", new_string="d =")

    async with working([EDIT, OTHER_EDIT, READ, type_on]) as editor:
        editor.buffers[str(path)] = SAVED
        await editor.send("Go")
    assert "b = 20" in editor.model.results[2].text
    assert "lack the latest change on the disk" in editor.model.results[3].text
    assert path.read_text() == SAVED.replace("1", "10").replace("2", "20")


async def test_typing_in_a_buffer_that_is_two_changes_behind_takes_neither_back(path):
    again = call("Edit", file_path="a.py", old_string="a = 10", new_string="a = 100")
    async with working([EDIT, again, "Twice.", OTHER_EDIT]) as editor:
        await editor.send("Go")
        editor.buffers[str(path)] = TYPED
        await editor.send("Go on")
    assert path.read_text() == SAVED.replace("1", "100")


@pytest.mark.parametrize(("buffer", "b"), [(SAVED, "b = 20"), (TYPED, "b = 2")], ids=["lags", "typed"])
async def test_another_sessions_change_is_not_taken_back(path, buffer, b):
    async with working([EDIT, "Mine.", OTHER_EDIT]) as editor:
        await editor.send("Go")
        editor.buffers[str(path)] = buffer
        await editor.send("Go", to=await editor.new())
    assert path.read_text().splitlines()[1:] == ["a = 10", b]


async def test_a_buffer_from_before_the_file_was_made_does_not_replace_it(project):
    async with working([call("Write", file_path="a.py", content=SAVED), EDIT]) as editor:
        editor.buffers[str(project / "a.py")] = "a = 1\nmine\n"
        await editor.send("Go")
    assert (project / "a.py").read_text() == SAVED


async def test_a_save_that_overtakes_the_editors_answer_stands(path):
    async def save():
        path.write_text(TYPED + "later\n")
        editor.on_read = None

    async with working([EDIT]) as editor:
        editor.buffers[str(path)], editor.on_read = TYPED, save
        await editor.send("Go")
    assert path.read_text() == EDITED + "later\n"


def two_agents(first, second, is_seconds_turn, **options):
    def is_second(request):
        return "second" in request.messages[0].said[0]

    class Model(ScriptedModel):
        async def reply(self, request, publish):
            await until(lambda: not is_second(request) or is_seconds_turn())
            return await super().reply(request, publish)

    def step(request):
        return "Done." if request.messages[1:] else second if is_second(request) else first

    agents = [call("Agent", description=name, prompt=name) for name in ("first", "second")]
    return working([], model=Model([agents, *[step] * 5]), **options)


async def test_an_agent_does_not_save_typing_over_anothers_edit(path):
    async with two_agents(EDIT, OTHER_EDIT, lambda: "a = 10" in path.read_text()) as editor:
        editor.buffers[str(path)], editor.on_write = TYPED, lambda: asyncio.sleep(0.1)
        await editor.send("Go")
    assert path.read_text() == EDITED.replace("b = 2", "b = 20")


async def test_typing_is_not_put_down_to_another_agents_command(path, project):
    wait = call("Bash", command="touch begun; until grep -q 'a = 10' a.py; do sleep 0.02; done")
    async with two_agents(wait, EDIT, (project / "begun").exists, permission_mode="bypassPermissions") as editor:
        editor.buffers[str(path)] = TYPED
        await editor.send("Go")
        await editor.send("/undo")
    assert (path.read_text(), editor.asked) == (TYPED, [])


async def test_no_copy_is_made_of_a_file_that_needs_leave_to_read(path):
    async with working([EDIT], settings={"permissions": {"ask": ["Read(a.py)"]}}) as editor:
        editor.buffers[str(path)], editor.answers = TYPED, ["allow"]
        await editor.send("Go")
    assert (path.read_text(), "unsaved changes" in editor.model.results[0].text) == (SAVED, True)


async def test_an_edit_that_is_cancelled_as_it_is_written_reaches_the_editor(path, monkeypatch):
    apply, begun, cancelled = Change.apply, threading.Event(), threading.Event()

    def apply_late(*arguments):
        begun.set()
        cancelled.wait(30)
        return apply(*arguments)

    monkeypatch.setattr(Change, "apply", apply_late)
    async with working([EDIT]) as editor:
        editor.buffers[str(path)] = TYPED
        sending = asyncio.create_task(editor.send("Go"))
        await until(begun.is_set)
        await editor.agent.cancel(editor.id)
        await editor.agent.list_sessions()
        cancelled.set()
        assert await sending == "cancelled"
    assert (path.read_text(), editor.written) == (EDITED, [EDITED])


async def test_what_a_save_replaces_is_kept(path):
    async with working([EDIT], can=FILES | {"session": {"notices": {}}}) as editor:
        editor.buffers[str(path)] = TYPED
        await editor.send("Go")
    assert (path.parent / editor.of("notice")[0]["title"].split()[-1]).read_text() == SAVED


@pytest.mark.parametrize(
    ("can", "typed", "cause"),
    [({"fs": {"readTextFile": True}}, TYPED, "cannot be given a change"), (FILES, TYPED + "😀\n", "encoding")],
)
async def test_typing_that_cannot_be_saved_stops_an_edit(write, can, typed, cause):
    path = write("a.py", SAVED.encode("gbk"))
    async with working([READ, EDIT], can) as editor:
        editor.buffers[str(path)] = typed
        await editor.send("Go")
    assert typed.splitlines()[-1] in editor.model.results[0].text
    assert cause in editor.model.results[1].text
    assert path.read_text("gbk") == SAVED


async def test_a_cancel_waits_for_the_editor_to_save(write):
    async def cancel():
        await editor.agent.cancel(editor.id)
        await editor.agent.list_sessions()

    path = write("a.py", FORMS["gbk and crlf"](SAVED))
    async with working([EDIT]) as editor:
        editor.buffers[str(path)], editor.on_write = TYPED, cancel
        assert await editor.send("Go") == "cancelled"
    assert (path.read_bytes(), editor.buffers) == (FORMS["gbk and crlf"](EDITED), {})


async def test_what_the_editor_adds_as_it_saves_stands_and_undo_asks_about_it(write):
    path = write("a.py", FORMS["gbk and crlf"](SAVED))
    async with working([EDIT]) as editor:
        editor.buffers[str(path)], editor.on_save = TYPED, lambda text: text.replace("'", '"')
        await editor.send("Go")
        assert path.read_bytes() == FORMS["gbk and crlf"](EDITED.replace("'", '"'))
        editor.answers = ["1"]
        await editor.send("/undo")
    assert "work of yours" in editor.asked[0]["title"]
    assert path.read_bytes() == FORMS["gbk and crlf"](TYPED)


@pytest.mark.parametrize("fault", ["silent", "error"])
async def test_the_disk_serves_when_the_editor_does_not(path, monkeypatch, fault):
    async def fail():
        if fault == "error":
            raise RequestError(-32002, "outside the project")
        await asyncio.Event().wait()

    if fault == "silent":
        monkeypatch.setattr("treadle.frontends.acp.editor.PATIENCE", 0.05)
    async with working([READ, EDIT]) as editor:
        editor.on_read = fail
        await editor.send("Go")
    assert "a = 10" in path.read_text()
    assert editor.text().count("slow to answer") == (fault == "silent")


@pytest.mark.parametrize("seed", range(3))
async def test_no_sequence_loses_a_line(path, seed):
    """The editor reloads only now and then, and the user never saves over a change."""

    def add_a_line(request):
        if request.messages[-1].results and not request.messages[-1].said:
            return "Done."
        return call("Edit", file_path="a.py", old_string="b = 2", new_string=f"agent {number}\nb = 2")

    def lines(text):
        return set(text.splitlines())

    rng, mine, name = random.Random(seed), set(), str(path)
    async with working([add_a_line] * 80, settings={"verify": {"enabled": False}}) as editor:
        editor.buffers[name] = loaded = SAVED
        editor.answers = ["0"] * 40  # keep my changes
        for number in range(40):
            before = path.read_text()
            match rng.choice(["type", "save", "reload", "reload", "edit", "edit", "/undo", "/redo"]):
                case "type":
                    mine.add(f"user {number}")
                    editor.buffers[name] += f"user {number}\n"
                case "save" if loaded == before:
                    path.write_text(loaded := editor.buffers[name])
                case "reload" if loaded == editor.buffers[name]:
                    editor.buffers[name] = loaded = before
                case "edit":
                    await editor.send("Go")
                    assert lines(before) <= lines(path.read_text())
                    assert editor.model.results[-1].is_error != (f"agent {number}" in lines(path.read_text()))
                case "/undo" | "/redo" as command:
                    with suppress(RequestError):  # there may be nothing to take back
                        await editor.send(command)
            if name not in editor.buffers:  # it has been given a change
                editor.buffers[name] = loaded = path.read_text()
            assert mine <= lines(editor.buffers[name]) | lines(path.read_text())


TEXTS = st.lists(st.sampled_from(["a", "中", "\n", "\r\n", "\r", "b\n", "+", "@@ -1,1 +1,1 @@\n"]), max_size=25).map(
    "".join
)


@given(TEXTS, TEXTS)
def test_saving_keeps_the_text(saved, typed):
    assert plain(saved_like(saved.encode(), typed).decode()) == plain(typed)
    assert saved_like(saved.encode(), saved.replace("\r\n", "\n").replace("\r", "\n")) == saved.encode()


@given(TEXTS, TEXTS)
def test_a_preview_gives_back_the_new_text(old, new):
    old, new = (text.replace("\r", "") + "\n" for text in (old, new))
    assert diffs.patched(old, diff_of("a", old, new)) == new


@given(st.lists(st.sampled_from([*"`\\*\n[]()<>! a", "![x](http://a/b)", "<img src=x>", "``"])).map("".join))
def test_a_remark_can_hold_no_link_or_tag(text):
    assert not re.search("<(a|img|em|strong)", MarkdownIt().render(markdown.quoted(text)))


@given(st.text())
def test_any_uri_can_be_read(uri):
    assert not any("\0" in path for path in place_of(uri).readings)
