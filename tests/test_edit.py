"""An edit changes only its span, whatever the file looks like."""

import codecs
import os
import subprocess

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from treadle import ToolError
from treadle.core.diffs import unified
from treadle.features.files.replacing import replace_text, with_endings_of
from treadle.host.writing import replace_file
from treadle.testing import call


def edit(old, new, name="f.txt", **more):
    return call("Edit", file_path=name, old_string=old, new_string=new, **more)


def read(name="f.txt"):
    return call("Read", file_path=name)


def overwrite(content, name="f.txt"):
    return call("Write", file_path=name, content=content)


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        ("a\r\nb\r\nc\r\n", "a\nb", "a\nX\nY", "a\r\nX\r\nY\r\nc\r\n"),
        ("a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "a\nb\nX\nd", "a\r\nb\nX\r\nd\n"),
        ("a\r\nb\r\n", "\nb", "\nc", "a\r\nc\r\n"),
        ("a\r\nb\r\nc\r\n", "b\n", "", "a\r\nc\r\n"),
        ("f {\n\tx()\n\ty()\n}\n", "    x()\n    y()", "    if z:\n        y()", "f {\n\tif z:\n\t\ty()\n}\n"),
        ("if a:\n    b\n    c\n", "b\nc\n", "b\nif d:\n    c\n", "if a:\n    b\n    if d:\n        c\n"),
        ('s = "说“好”"\n', 's = "说"好""', 's = "说"好""\nt = "x"', 's = "说“好”"\nt = "x"\n'),
        ('s = f("说“好”", 1)\n', 'f("说"好"", 1)', 'f("说"好"", "x")', 's = f("说“好”", "x")\n'),
        ('s = "说“好”"\nx=1\n', 's = "说"好""\nx=1', 'if a:\n  s = "说"好""\n  x=1', 'if a:\n  s = "说“好”"\n  x=1\n'),
        ('msg = "你好，世界！"\n', 'msg = "你好,世界!"', 'text = _("你好,世界!")', 'text = _("你好，世界！")\n'),
        ('s = "说“好”"\n', 's = "说"好""', 's = "x"', 's = "x"\n'),
        ("it's\n", "it's", "it’s", "it’s\n"),
        ("甲，乙  \nold  \nend  \n", "old\nend", "new\nend", "甲，乙  \nnew\nend  \n"),
        ("a\x0cb\u2028c\n", "c", "d", "a\x0cb\u2028d\n"),
    ],
)
def test_only_the_span_changes(before, old, new, after):
    assert replace_text(before, old, new).text == after


@pytest.mark.parametrize(
    ("before", "old", "says"),
    [
        ("x = 1\ny\nx = 1\n", "x = 1", "lines 1, 3"),
        ("x = 1\ny\nx = 1\n", "x = 1", r'For line 3, old_string can be "y\\nx = 1"'),
        ("aaa", "aa", "2 places"),
        ("\ta\n\tb\nc\n\t\ta\n\t\tb\n", "  a\n  b", "2 places"),
        ("def f():\n\treturn total  \n", "    return totals", "2\t→return total··"),
        ("if a:\n    b\nc\n", "if a:\n    b\n    c", "not found"),
        ("one\ntwo\n", "1\tone\n2\ttwo", "line numbers"),
        ("one\n", "", "empty"),
        ("new\n", "new", "the same"),
    ],
)
def test_a_refusal_says_what_to_do(before, old, says):
    with pytest.raises(ToolError, match=says):
        replace_text(before, old, "new")


def test_replace_all():
    assert replace_text("a\r\nb a\n", "a", "x\ny", everywhere=True)[:2] == ("x\r\ny\r\nb x\ny\n", 2)


LINES = st.lists(st.tuples(st.text("ab 甲\t“'", max_size=5), st.sampled_from(["\n", "\r\n"])), max_size=6)
TEXT = LINES.map(lambda lines: "".join(map("".join, lines)))


def plain(text):
    return text.replace("\r\n", "\n")


@given(TEXT, TEXT, TEXT, TEXT)
def test_what_is_outside_the_span_is_untouched(head, middle, tail, new):
    old = f"<{middle}>"
    edited = replace_text(head + old + tail, plain(old), plain(new)).text
    assert edited.startswith(head)
    assert edited.endswith(tail)
    assert plain(edited) == plain(head + new + tail)


@given(TEXT, TEXT)
def test_an_overwrite_differs_from_its_content_only_in_line_ends(before, content):
    assert plain(with_endings_of(before, plain(content))) == plain(content)
    assert with_endings_of(before, plain(before)) == before


@given(*[st.lists(st.sampled_from("abcdefgh"), max_size=25).map(lambda lines: "".join(f"{c}\n" for c in lines))] * 2)
def test_git_can_apply_our_diffs(project, before, after):
    assume(before != after)
    (project / "f").write_text(before)
    subprocess.run(["git", "apply"], input=f"--- a/f\n+++ b/f\n{unified(before, after)}\n".encode(), check=True)
    assert (project / "f").read_text() == after


@pytest.mark.parametrize(
    ("bom", "encoding", "words"),
    [
        (codecs.BOM_UTF8, "utf-8", "中文"),
        (codecs.BOM_UTF16_LE, "utf-16-le", "中文"),
        (codecs.BOM_UTF16_BE, "utf-16-be", "中文"),
        (codecs.BOM_UTF32_LE, "utf-32-le", "中文"),
        (b"", "utf-16-le", "中文"),
        (b"", "gbk", "中文"),
        (b"", "gbk", "計算訂單的總金額"),
        (b"", "gbk", "计算订单的总金额，包含税费和运费，并且在结算时扣除优惠券"),
        (b"", "gbk", "计算订单的总金额，包含税费"),
        (b"", "big5", "無法開啟檔案"),
        (b"", "cp932", "設定ファイルを読み込む"),
        (b"", "latin-1", "configuração"),
        (b"", "gb18030", "计算订单的总金额𠀀"),
        (b"", "big5", "計算訂單的總金額，包含稅費和運費，並且在結算時扣除優惠券"),
        (b"", "cp932", "注文の合計金額を計算します。税金と送料を含みます"),
        (b"", "cp949", "주문의 총 금액을 계산합니다 세금과 배송비를 포함합니다"),
        (b"", "cp1251", "Вычисляет общую сумму заказа с налогами и доставкой"),
        (b"", "latin-1", "café"),
        (b"", "latin-1", "Größe der Bücher, cafés"),
    ],
)
def test_the_encoding_is_read_and_kept(play, write, bom, encoding, words):
    def saved(value):
        return bom + f"# {words}\r\nx={value}\r\n".encode(encoding)

    path = write("f.txt", saved(1))
    assert play(read(), edit("x=1", "x=2"))[0].text == f"1\t# {words}\n2\tx=1"
    assert path.read_bytes() == saved(2)
    play(read(), overwrite(f"# {words}\nx=3\n"))
    assert path.read_bytes() == saved(3)


@given(st.binary(max_size=40).filter(lambda data: b"\0" not in data))
def test_any_bytes_survive_an_edit_elsewhere(play, write, junk):
    path = write("f.txt", b"MARKER=1\n" + junk)
    (result,) = play(edit("MARKER=1", "MARKER=2"))
    assert path.read_bytes() == (b"MARKER=1\n" if result.is_error else b"MARKER=2\n") + junk


def test_one_damaged_byte_does_not_hide_utf8(play, write):
    path = write("f.txt", "# 计算订单的总金额，包含税费和运费\n".encode() + b"\xff\n")
    play(edit("总金额", "折扣"))
    assert path.read_bytes() == "# 计算订单的折扣，包含税费和运费\n".encode() + b"\xff\n"


def test_text_that_the_encoding_cannot_hold_is_refused(play, write):
    path = write("f.txt", b"caf\xe9\nx=1\n")
    (result,) = play(edit("1", "🙂"))
    assert "U+1F642" in result.text
    assert path.read_bytes() == b"caf\xe9\nx=1\n"


def test_an_overwrite_needs_a_read(play, write):
    path = write("f.txt", "theirs\n")
    assert "Read it first" in play(overwrite("mine\n"))[0].text
    assert path.read_text() == "theirs\n"


def saving(path, text, step):
    def save(_request):
        path.write_text(text)
        return step

    return save


def test_an_overwrite_spares_what_the_user_saved_and_shows_it(play, write):
    path = write("f.txt", "one\n")
    results = play(read(), saving(path, "one\ntheirs\n", overwrite("mine\n")), edit("one", "1"), overwrite("mine\n"))
    assert [result.is_error for result in results] == [False, True, False, True]
    assert "+theirs" in results[1].text
    assert path.read_text() == "1\ntheirs\n"


def test_a_touch_is_no_change(play, write):
    path = write("f.txt", "one\n")
    play(read(), saving(path, "one\n", overwrite("two\n")), overwrite("three\n"))
    assert path.read_text() == "three\n"


def test_a_save_during_the_approval_is_spared(play, write):
    path = write("f.txt", "one\n")

    def approve(request):
        assert request.preview.patch.endswith("-one\n+mine")
        path.write_text("theirs\n")
        return True

    results = play(read(), overwrite("mine\n"), permission_mode="default", approve=approve)
    assert "changed after you read it" in results[1].text
    assert path.read_text() == "theirs\n"


def test_a_save_at_the_last_instant_is_spared(write, project):
    path = write("f.txt", "theirs")
    with pytest.raises(ToolError, match="someone else"):
        replace_file(path, b"mine", b"what was planned on")
    assert [(p.name, p.read_text()) for p in project.iterdir()] == [("f.txt", "theirs")]


def test_links_and_modes_survive(play, write, project):
    target, shared = write("real.sh", "old\n"), write("one", "old and long\n")
    target.chmod(0o2750)
    (project / "link").symlink_to("real.sh")
    os.link(shared, project / "two")
    play(edit("old", "new", "link"), edit("old and long", "new", "one"))
    assert (project / "link").is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o7777) == ("new\n", 0o2750)
    assert (project / "two").read_text() == "new\n"


def test_a_read_only_file_is_left(play, write):
    write("f.txt", "old").chmod(0o444)
    assert "read-only" in play(edit("old", "new"))[0].text


def test_python_sees_a_quick_edit_of_the_same_size(play, write, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    write("m.py", "V = 1\n")
    show = call("Bash", command="python3 -c 'import m; print(m.V)'")
    assert play(show, edit("1", "2", "m.py"), show, edit("2", "3", "m.py"), show)[4].text == "3"


def test_spaces_invented_in_a_chinese_path(play, write, project):
    path = write("文档v1/接口v2说明.md", "old\n")
    results = play(read("文档 v1/接口 v2 说明.md"), overwrite("new\n", "文档 v1/接口 v2 说明.md"))
    assert "Used 文档v1/接口v2说明.md" in results[0].text
    assert [p for p in project.rglob("*") if p.is_file()] == [path]
    assert path.read_text() == "new\n"


def test_rules_apply_to_the_corrected_path(play, write):
    write("密钥v2.txt", "secret\n")
    assert "denied" in play(read("密钥 v2.txt"), disallowed_tools=["Read(./密钥v2.txt)"])[0].text
