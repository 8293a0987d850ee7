"""A patch changes only its own lines, in all of its files or none, and passes the gate as an edit does."""

import codecs
import errno
import io
import os
import random
import subprocess
import sys
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.processes import treadle

from treadle import Agent, ToolError
from treadle.core.diffs import changed_blocks
from treadle.features.files.patches.parsing import parse
from treadle.features.files.patches.splicing import patched
from treadle.frontends.headless.progress import Reporter
from treadle.frontends.terminal.drawing.requests import request_rows
from treadle.testing import ScriptedModel, call

X_TO_Y = "*** Update File: f.txt\n@@\n-x\n+y"
TWINS = "def a():\n    return 1\n\ndef b():\n    return 1\n"
TOOLS = {"builtin_tools": ["Read", "Bash", "apply_patch"]}


@pytest.fixture
def play(play):
    return partial(play, **TOOLS)


def envelope(*parts):
    return "\n".join(["*** Begin Patch", *parts, "*** End Patch"])


def patch(*parts):
    return call("apply_patch", input=envelope(*parts))


def read(name="f.txt"):
    return call("Read", file_path=name)


def after(before, hunks):
    return patched(before, parse(envelope("*** Update File: f", hunks)).sections[0].hunks).text


def tree(folder):
    return {
        str(path.relative_to(folder)): (path.is_file() and path.read_bytes(), path.lstat().st_mode)
        for path in folder.rglob("*")
    }


@pytest.mark.parametrize(
    ("before", "hunks", "expected"),
    [
        ("a\r\nb\r\nc\r\n", " a\n-b\n+X\n+Y", "a\r\nX\r\nY\r\nc\r\n"),
        ("a\r\nb\nc\r\nd\n", " a\n-b\n-c\n+B\n+C\n d", "a\r\nB\nC\r\nd\n"),
        ("a\r\nb", " b\n+c", "a\r\nb\r\nc"),
        ("a\nb", "-a\n+A\n b", "A\nb"),
        ("a\nb", " a\n-b", "a\n"),
        ("a\nb", "-b\n\\ No newline at end of file\n+b", "a\nb\n"),
        ("a\nb\n", "-b\n+c\n\\ No newline at end of file", "a\nc"),
        ("", "+a", "a\n"),
        ("a\rb\r", "-a\rb\n+a\rB", "a\rB\r"),
        ("a\nb\r", " a\n-b", "a\n"),
        ("a\n\r", "-a\n+A", "A\n\r"),
        ("f {\n\tx()\n}\n", " f {\n-    x()\n+    if z:\n+        y()\n }", "f {\n\tif z:\n\t\ty()\n}\n"),
        ('s = "说“好”"\n', ' s = "说"好""\n+t = "x"', 's = "说“好”"\nt = "x"\n'),
        ('f("说“好”", 1)\n', '-f("说"好"", 1)\n+f("说"好"", "x")', 'f("说“好”", "x")\n'),
        ("it's\n", "-it's\n+it’s", "it’s\n"),
        ("甲，乙  \nold  \nend \n", " 甲,乙\n-old\n+new\n end", "甲，乙  \nnew\nend \n"),
        ("a\x0cb\u2028c\nd\n", " a\x0cb\u2028c\n-d", "a\x0cb\u2028c\n"),
        ("*** End Patch\nx\n", " *** End Patch\n-x\n+*** Add File: y", "*** End Patch\n*** Add File: y\n"),
        # Which place is meant.
        (TWINS, "@@ def b():\n-    return 1\n+    return 2", TWINS[:-2] + "2\n"),
        (TWINS, "@@ def a\n-    return 1\n+    return 2", TWINS.replace("1", "2", 1)),
        (TWINS, "@@ def b():\n def b():\n+    pass", TWINS.replace("b():", "b():\n    pass")),
        (TWINS, "@@ def a():\n+    pass", TWINS.replace("a():", "a():\n    pass")),
        (TWINS, "@@ -5 +5 @@ def a():\n-    return 1\n+    return 2", TWINS[:-2] + "2\n"),
        ("A\n f\n  x\nB\n f\n  x\n", "@@ B\n@@ f\n-  x\n+  y", "A\n f\n  x\nB\n f\n  y\n"),
        ("f\n a\n b\ng\n b\n", "@@ f\n- a\n+ A\n@@ f\n- b\n+ B", "f\n A\n B\ng\n b\n"),
        ("x\nm\nx\n", "-x\n+1\n@@\n-x\n+2", "1\nm\n2\n"),
        ("x\nm\nx\n", "-x\n+1\n@@\n-m\n+M", "1\nM\nx\n"),
        ("x\nm\nx\n", " m\n@@\n-x\n+2", "x\nm\n2\n"),
        ("x\nm\nx\n", "-x\n+2\n*** End of File", "x\nm\n2\n"),
        (" x\nx\n", "-x\n+y", " x\ny\n"),
        # Slips.
        ("a\n\nb\nc\n", "@@\n a\n\n-b\n+B\n\n@@\n-c\n+C\n", "a\n\nB\nC\n"),
        ("a\nb\n", "--- a/f\n+++ b/f\n@@ -70,2 +70,2 @@\n a\n-b\n+B", "a\nB\n"),
        ("a\nb\nc\n", "-a\n+A\n b\n@@\n b\n-c\n+C", "A\nb\nC\n"),
        ("a\nb\n", " a\n-b\n+B\n ", "a\nB\n"),
        ("if a:\n    b\n", "if a:\n    b\n+    c", "if a:\n    b\n    c\n"),
        ("a\nb\n", "@@ no such line\n-b\n+B", "a\nB\n"),
    ],
)
def test_only_the_lines_that_are_meant_change(before, hunks, expected):
    assert after(before, hunks) == expected


@pytest.mark.parametrize(
    ("before", "hunks", "says"),
    [
        (TWINS, "-    return 1\n+    return 2", "both line 2 and line 5"),
        (TWINS, "@@ def c():\n-    return 1\n+    return 2", "both line 2 and line 5"),
        (TWINS, "@@ -9 +9 @@\n-    return 1\n+    return 2", "both line 2 and line 5"),
        ("f\n x\nf\n x\n", "@@ f\n- x", "both line 2 and line 4"),
        ("f\n x\n y\n x\n", "@@ f\n- x", "both line 2 and line 4"),
        ("f\nf\n", "@@ f\n+x", "both line 2 and line 3"),
        ("f\n\tx\ng\n    x\n", "@@ f\n-    x", "both line 2 and line 4"),
        ("f\n x\ng\n y\nh\n x\n", "@@ g\n- y\n@@ f\n- x", "Hunk 2 fits at line 2, .* order of the file"),
        ("a\nb\n", "-a\n*** End of File", "not at the end"),
        ("a\nb\n", "+first\n@@\n-b", "nothing to place it by"),
        ("def f():\n\treturn total  \n", "-    return totals", "2\t→return total··"),
        ("if a:\n    b\nc\n", " if a:\n     b\n-    c", "not found"),
        ("the new line\n", "-the old line\n+the new line", "may be done"),
        ("a\n", " a", "no - or \\+ line"),
    ],
)
def test_a_doubtful_hunk_is_refused(before, hunks, says):
    with pytest.raises(ToolError, match=says):
        after(before, hunks)


@pytest.mark.parametrize(
    "form",
    [
        "\n{}\n\n",
        "```diff\n{}\n```",
        "apply_patch <<'EOF'\n{}\nEOF\n",
        "```bash\napply_patch <<end\n{}\nend\n```",
        "<<PATCH\n{}\nPATCH",
        "{}\n*** End Patch",
    ],
)
def test_wrapping_is_taken_off(form):
    text = envelope(X_TO_Y)
    indented = "\n".join(f"  {line}" for line in text.split("\n"))
    assert parse(form.format(text)) == parse(text) == parse(text.replace("\n", "\r\n")) == parse(indented)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("--- a/f\n+++ b/f\n@@ -1 +1 @@\n-x\n+y", "not a patch"),
        (envelope(), "empty"),
        (envelope("-x"), "before any"),
        (envelope("*** Add File: "), "names no file"),
        (envelope("*** Add File: f", "+a", "b"), "`b` lacks the \\+"),
        (envelope("*** Delete File: f", "*** Move to: g"), "must follow"),
        (envelope("*** Delete File: f", "+x"), "cannot follow"),
        (envelope(X_TO_Y, "*** Create File: g", "+x"), "is none of"),
        (envelope(X_TO_Y) + "\nrm f.txt", "after the last"),
    ],
)
def test_a_malformed_patch_names_its_fault(text, says):
    with pytest.raises(ToolError, match=says):
        parse(text)


def test_padded_markers_do_not_shift_the_other_lines():
    text = envelope("*** Add File: a\n+a", "*** Update File: f\n     kept\n-x")
    assert parse(f" {text} ") == parse(text.replace("*** Add", "  *** Add").replace("*** Up", " *** Up")) == parse(text)


def test_a_patch_that_is_cut_off_anywhere_is_refused():
    text = envelope("*** Add File: a", "+*** End Patch", X_TO_Y, " *** End Patch", "*** Delete File: abc")
    for length in range(len(text)):
        with pytest.raises(ToolError):
            parse(text[:length])


ROWS = st.lists(st.tuples(st.sampled_from("  -+"), st.sampled_from(["a", "b", " a", "", "c"])), min_size=1, max_size=14)


@given(ROWS, st.integers(0, 13), st.integers(1, 6))
def test_among_repeated_lines_a_hunk_lands_in_its_own_place_or_nowhere(rows, start, size):
    part = rows[start : start + size]
    before = "".join(f"{text}\n" for sign, text in rows if sign != "+")
    head, tail = ([text for sign, text in others if sign != "+"] for others in (rows[:start], rows[start + size :]))
    old = [text for sign, text in part if sign != "+"]
    if old and any(sign != " " for sign, _ in part):
        lines, hunk = [*head, *old, *tail], "\n".join(sign + text for sign, text in part)
        if sum(lines[n : n + len(old)] == old for n in range(len(lines))) > 1:
            with pytest.raises(ToolError, match="both line"):
                after(before, hunk)
        else:
            new = [*head, *(text for sign, text in part if sign != "-"), *tail]
            assert after(before, hunk) == "".join(f"{text}\n" for text in new)


def random_edit(chance, words, endings):
    """A text, hunks for it, and what they should make of it. A new line ends as the one it replaces or follows."""
    before, target, rows = [], [], []
    for number in range(chance.randint(1, 40)):
        text = chance.choice(["", "\t", "    "]) + f"{words} {number}" + chance.choice(["", "  "])
        ending, fate = chance.choice(endings), chance.choice(["kept"] * 8 + ["replaced", "followed", "removed"])
        before.append(text + ending)
        rows.append((" " if fate in ("kept", "followed") else "-") + text)
        target += [text + ending] * (fate in ("kept", "followed"))
        if fate in ("replaced", "followed"):
            new = chance.choice(["", f"\tnew {words}", "@@ -", "*** End Patch"])
            rows.append(f"+{new}")
            target.append(new + ending)
        if fate != "kept":
            rows.append(f" {number}.")
            before.append(f"{number}.{chance.choice(endings)}")
            target.append(before[-1])
    rows += ["-last", "+new last"]
    last = chance.choice(["", *endings])
    near = [any(row[0] != " " for row in rows[max(n - 2, 0) : n + 3]) for n in range(len(rows))]
    hunks = "\n".join(row if is_near else "@@" for row, is_near in zip(rows, near, strict=True))
    return "".join([*before, "last", last]), hunks, "".join([*target, "new last", last])


@pytest.mark.parametrize(
    ("bom", "encoding", "words"),
    [
        (b"", "utf-8", "说“好” 😀"),
        (codecs.BOM_UTF8, "utf-8", "中文"),
        (codecs.BOM_UTF16_LE, "utf-16-le", "中文 😀"),
        (codecs.BOM_UTF16_BE, "utf-16-be", "中文"),
        (b"", "gbk", "这是中文的注释"),
        (b"", "latin-1", "café crème"),
    ],
)
def test_random_edits_give_the_target_bytes(play, write, bom, encoding, words):
    chance, sections, targets = random.Random(encoding + words), [], {}
    for number, endings in enumerate([["\n"], ["\r\n"], ["\n", "\r\n"]] * 8):
        before, hunks, target = random_edit(chance, words, endings)
        targets[write(f"{number}.txt", bom + before.encode(encoding))] = bom + target.encode(encoding)
        sections += [f"*** Update File: {number}.txt", hunks]
    (result,) = play(patch(*sections))
    assert not result.is_error, result.text
    assert {path: path.read_bytes() for path in targets} == targets


def test_changes_far_apart_in_a_long_file_are_shown_apart():
    chance, old = random.Random(1), [f"{n}\n" if n % 3 else "\n" for n in range(9_000)]
    new = [*old[:5], "first\n", *old[5:8_990], *old[8_992:]]
    assert changed_blocks(old, new) == [(5, 5, 5, 6), (8_990, 8_992, 8_991, 8_991)]
    for _ in range(30):
        new.insert(chance.randrange(len(new)), new.pop(chance.randrange(len(new))))
    rebuilt = list(old)
    for block in reversed(blocks := changed_blocks(old, new)):
        rebuilt[block.old_start : block.old_end] = new[block.new_start : block.new_end]
    assert rebuilt == new
    assert sum(block.new_end - block.new_start for block in blocks) < 60


EVERYTHING = (
    "*** Add File: new/deep/a.txt\n+a\n\n+b",
    X_TO_Y,
    "*** Update File: run.sh\n*** Move to: bin/run\n-old\n+new",
    "*** Delete File: gone.bin",
)


@pytest.fixture
def files(write, project):
    write("f.txt", "x\n")
    write("run.sh", "old\r\n").chmod(0o750)
    write("gone.bin", b"\0\1\2").chmod(0o600)
    return tree(project)


def test_a_patch_adds_changes_moves_and_deletes_and_undo_takes_it_back(play, project, files):
    (result,) = play(patch(*EVERYTHING), permission_mode="acceptEdits")
    assert result.text.split("\n") == [
        "Created new/deep/a.txt.",
        "Edited f.txt.",
        "Moved run.sh to bin/run, and edited it.",
        "Deleted gone.bin.",
    ]
    contents = {name: content for name, (content, _) in tree(project).items() if content}
    assert contents == {"new/deep/a.txt": b"a\n\nb\n", "f.txt": b"y\n", "bin/run": b"new\r\n"}
    assert (project / "bin/run").stat().st_mode & 0o777 == 0o750
    assert treadle("undo").returncode == 0
    assert tree(project) == files


@pytest.mark.parametrize(
    ("last", "says"),
    [
        ("*** Update File: other.txt\n-absent", "not found"),
        ("*** Update File: other.txt\n-café\n+😀", "cannot hold"),
        ("*** Update File: gone.bin\n-x", "earlier in the patch"),
        ("*** Update File: other.txt\n*** Move to: f.txt", "f.txt exists"),
        ("*** Delete File: absent.txt", "does not exist"),
        ("*** Delete File: link", "is a link"),
        ("*** Update File: link\n*** Move to: moved", "is a link"),
        ("*** Add File: other.txt\n+x", "have not read it"),
        ("*** Delete File: other.txt\n*** Add File: other.txt\n+x", "have not read it"),
        # These fail only once the others have been written.
        ("*** Update File: locked.txt\n-x", "read-only"),
        ("*** Delete File: locked.txt", "read-only"),
        ("*** Add File: other.txt/inside\n+x", "Not a directory"),
    ],
)
def test_one_failure_leaves_every_file_as_it_was(play, write, project, files, last, says):
    (project / "link").symlink_to(write("other.txt", b"caf\xe9\n"))
    write("locked.txt", "x\n").chmod(0o444)
    before = tree(project)
    (result,) = play(patch(*EVERYTHING, last))
    assert result.text.startswith("No file was changed.")
    assert says in result.text
    assert tree(project) == before


def test_a_move_to_another_disk_keeps_the_mode(play, project, files, monkeypatch):
    def rename(source, target, real=os.rename, **folders):
        if target == "run":
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        real(source, target, **folders)

    monkeypatch.setattr(os, "rename", rename)
    play(patch("*** Update File: run.sh\n*** Move to: run"))
    files["run"] = files.pop("run.sh")
    assert tree(project) == files


def test_each_section_sees_what_those_before_it_did(play, write, project):
    write("f.txt", "x\n"), write("g.txt", "g\n"), write("h.txt", codecs.BOM_UTF8 + b"h\r\n")
    again = ("*** Update File: ./f.txt\n-y\n+z", "*** Delete File: h.txt\n*** Add File: h.txt\n+H")
    swap = ("*** Delete File: g.txt\n*** Update File: f.txt\n*** Move to: g.txt", "*** Add File: f.txt\n+f")
    play(read("h.txt"), call("apply_patch", patch=envelope(X_TO_Y, *again, *swap)))
    contents = {name: content for name, (content, _) in tree(project).items()}
    assert contents == {"f.txt": b"f\n", "g.txt": b"z\n", "h.txt": codecs.BOM_UTF8 + b"H\r\n"}


def test_links_stay_and_a_name_with_invented_spaces_finds_its_file(play, write, project):
    real = write("接口v2说明.md", "a\n")
    (project / "f.txt").symlink_to(target := write("target", "x\n"))
    (project / "twin").hardlink_to(target)
    (result,) = play(patch(X_TO_Y, "*** Update File: 接口 v2 说明.md\n-a\n+b"))
    assert "Used 接口v2说明.md" in result.text
    assert (real.read_text(), (project / "twin").read_text()) == ("b\n", "y\n")
    assert (project / "f.txt").is_symlink()
    assert len(tree(project)) == 4


@pytest.mark.parametrize("loss", ["*** Add File: f.txt\n+mine", "*** Delete File: f.txt"])
def test_what_the_user_has_just_saved_is_safe(play, write, loss):
    path = write("f.txt", "x\n")

    def after_a_save(request):
        path.write_text("x\nsaved\n")
        return patch(X_TO_Y)

    _, edit, refusal = play(read(), after_a_save, patch(loss))
    assert not edit.is_error
    assert "changed after you read it" in refusal.text
    assert path.read_text() == "y\nsaved\n"
    assert not play(read(), patch("*** Update File: f.txt\n-y"), patch(loss))[-1].is_error


def test_a_loose_match_and_broken_syntax_are_reported(play, write):
    write("a.py", "def f():\n\treturn 1\n"), write("b.py", "x = 1\n")
    loose, broken = "*** Update File: a.py\n-    return 1\n+    return 2", "*** Update File: b.py\n-x = 1\n+x = (1"
    (result,) = play(patch(loose, broken))
    assert "except for whitespace" in result.text
    assert "+\treturn 2" in result.text
    assert "b.py:1:" in result.text


ADD, DELETE, MOVE = "*** Add File: n.txt\n+n", "*** Delete File: f.txt", "*** Update File: f.txt\n*** Move to: "
EDITS = {"permission_mode": "acceptEdits"}


@pytest.mark.parametrize(
    ("section", "options", "runs"),
    [
        (X_TO_Y, {}, False),
        (X_TO_Y, {"permission_mode": "plan", "allowed_tools": ["Edit"]}, False),
        (f"{ADD}\n{MOVE}g.txt", {"allowed_tools": ["Edit"]}, True),
        (X_TO_Y, {"allowed_tools": ["Edit(f.txt)"]}, True),
        (f"{MOVE}g.txt", {"allowed_tools": ["Edit(f.txt)"]}, False),
        (ADD, {"allowed_tools": ["Write"]}, True),
        (X_TO_Y, {"allowed_tools": ["Write"]}, False),
        (ADD, EDITS | {"disallowed_tools": ["Write"]}, False),
        (X_TO_Y, EDITS | {"disallowed_tools": ["Write"]}, True),
        (X_TO_Y, EDITS | {"disallowed_tools": ["Edit"]}, False),
        (f"{ADD}\n{DELETE}", EDITS | {"disallowed_tools": ["Edit(f.txt)"]}, False),
        (f"{MOVE}g.txt", EDITS | {"disallowed_tools": ["Write(g.txt)"]}, False),
        (f"{MOVE}g.txt", {"permission_mode": "bypassPermissions", "disallowed_tools": ["Read(f.txt)"]}, False),
        (f"{MOVE}.git/hooks/pre-commit", EDITS | {"allowed_tools": ["Edit"]}, False),
        (f"{MOVE}../outside.txt", EDITS, False),
        ("*** Update File: ~/private.txt\n*** Move to: g.txt", {"allowed_tools": ["Edit"]}, False),
    ],
)
def test_modes_and_the_rules_for_edits_bind_a_patch(play, write, project, section, options, runs):
    write("f.txt", "x\n"), write("~/private.txt", "p\n")
    before = tree(project)
    (result,) = play(patch(section), **{"permission_mode": "default"} | options)
    assert (not result.is_error, tree(project) != before) == (runs, runs)
    assert runs or result.text.startswith(("Permission denied", "There is no tool named apply_patch"))


async def test_every_diff_is_shown_for_approval_and_afterwards(files):
    long = "*** Add File: long.txt\n" + "\n".join(f"+line {n}" for n in range(60))
    requests, progress = [], io.StringIO()
    model = ScriptedModel([patch(*EVERYTHING, long), "done"])
    agent = Agent(model, approve=lambda one: not requests.append(one), **TOOLS)
    reporter = Reporter(progress, detailed=True)
    async for event in agent.stream("Go."):
        reporter.show(event)
    (request,) = requests
    assert request.rules == ("Edit(./**)",)
    screen = "\n".join(row.plain for row in request_rows(request, 80))
    for text in ("new/deep/a.txt new +3", "run.sh → bin/run +1 -1", "gone.bin deleted", "1 - x", "+ line 59"):
        assert text in screen
    assert "  run.sh → bin/run\n    -old\n    +new\n  gone.bin (deleted)\n" in progress.getvalue()


def test_patching_back_and_forth_counts_as_stuck(write):
    write("f.txt", "x\n")
    turns = (patch(f"*** Update File: f.txt\n-{'xy'[n % 2]}\n+{'yx'[n % 2]}", f"*** Add File: {n}") for n in range(30))
    assert "f.txt was edited back and forth" in Agent(ScriptedModel(turns), **EDITS, **TOOLS).run_sync("Go.").reason


def test_a_patch_brings_the_instructions_of_its_folders(write):
    write("api/AGENTS.md", "RULE-OF-API")
    model = ScriptedModel([patch(ADD, "*** Add File: api/a.txt\n+a"), "done"])
    Agent(model, **EDITS, **TOOLS).run_sync("Go.")
    assert ["RULE-OF-API" in str(request.messages) for request in model.requests] == [False, True]


def test_undo_brings_back_an_ignored_file_that_a_patch_deleted(play, write):
    write(".gitignore", "build/\n")
    path = write("build/notes.txt", "mine\n")
    play(patch("*** Delete File: build/notes.txt"), **EDITS)
    assert not path.exists()
    assert treadle("undo").returncode == 0
    assert path.read_text() == "mine\n"


@pytest.mark.parametrize("arguments", [{}, {"input": 1}, {"diff": "x"}, {"patch": ["x"]}])
def test_wrong_arguments_are_answered_with_the_right_one(play, arguments):
    (result,) = play(call("apply_patch", **arguments))
    assert result.is_error
    assert "input" in result.text.partition("Call apply_patch again")[2]


REFUSED = "Nothing was run: apply_patch is a tool, not a program"


def heredoc(start="", end=""):
    return call("Bash", command=f"{start}apply_patch <<'EOF'\n{envelope(X_TO_Y)}\nEOF\n{end}")


def test_a_command_that_is_only_a_patch_becomes_the_tool(play, write):
    top, inner = write("f.txt", "x\n"), write("a b/f.txt", "x\n")
    results = play(heredoc(end="touch more"), heredoc("cd 'a b' && "), heredoc(), **EDITS)
    assert [result.text.partition(".")[0] for result in results] == [REFUSED, "Edited a b/f", "Edited f"]
    assert top.read_text() == inner.read_text() == "y\n"
    assert not top.with_name("more").exists()


def test_a_patch_in_a_command_meets_the_rules_for_edits(play, write):
    path = write("f.txt", "x\n")
    assert play(heredoc(), disallowed_tools=["Edit(f.txt)"])[0].text.startswith("Permission denied")
    assert "not found" in play(heredoc(), builtin_tools=["Bash"])[0].text
    assert path.read_text() == "x\n"


def test_a_command_that_only_holds_a_patch_is_left_to_the_shell(play, project):
    play(call("Bash", command=f"cat >saved <<'EOF'\n{envelope(X_TO_Y)}\nEOF"))
    assert (project / "saved").read_text() == envelope(X_TO_Y) + "\n"


def test_such_a_command_is_refused_once_the_shell_has_moved(play, write):
    top, inner = write("f.txt", "x\n"), write("a/f.txt", "x\n")
    assert REFUSED in play(call("Bash", command="cd a"), heredoc())[-1].text
    assert top.read_text() == inner.read_text() == "x\n"


def test_nothing_is_loaded_until_a_patch_comes():
    code = """import sys, treadle, treadle.testing
treadle.Agent(treadle.testing.ScriptedModel(["hi"])).run_sync("Go.")
print([name for name in sys.modules if ".patches." in name or name.endswith("batches")])"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
