"""New errors after an edit: from a real pyright, and from a toy server that can be made to misbehave."""

import io
import json
import os
import shutil
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.processes import doctor, is_running, treadle
from support.server import use

from treadle import Agent, Extension
from treadle.core.events import ApprovalRequested, FilesChanged, HostDecided, Noted, Warned
from treadle.core.framing import Frames
from treadle.features.language_servers import checker, client, fleet, launching
from treadle.features.language_servers.ledger import Ledger, Report
from treadle.features.language_servers.problems import Problem
from treadle.frontends.headless.progress import Reporter
from treadle.host.sandbox import running
from treadle.testing import ScriptedModel, call


def edit(name, old, new):
    return call("Edit", file_path=name, old_string=old, new_string=new)


def create(name, content):
    return call("Write", file_path=name, content=content)


def bash(command):
    return call("Bash", command=command)


def errors_in(text):
    return text.partition("New errors")[2].splitlines()[1:]


class Played(Extension):
    """Runs the steps, and keeps what came of them."""

    def __init__(self, *steps, wait=60, mode="auto", tools=None, **settings):
        self.events = []
        model = ScriptedModel([*steps, "done", "done"])
        settings = {"diagnostics": {"waitSeconds": wait}} | settings
        result = Agent(model, permission_mode=mode, builtin_tools=tools, settings=settings, extensions=[self]).run_sync(
            "Go."
        )
        assert result.status == "done", result.reason
        assert not [one.text for one in model.results if one.is_error]
        self.errors = [errors_in(one.text) for one in model.results]
        self.late = [row for note in self.logged(Noted) for row in errors_in(note.text)]
        self.warnings = [one.text for one in self.logged(Warned) if "anguage server" in one.text]

    def on_event(self, event):
        self.events.append(event)

    def logged(self, kind):
        return [event for event in self.events if isinstance(event, kind)]


@pytest.fixture
def toy(write, monkeypatch):
    """The settings for the toy server. It says all in one report, so a short silence shows that it is done."""
    monkeypatch.setattr(launching, "Known", partial(launching.Known, quiet_seconds=0.01))
    script = write("server.py", Path(__file__).with_name("support").joinpath("language_server.py").read_bytes())
    server = {"command": sys.executable, "args": ["-S", str(script)], "extensionToLanguage": {".toy": "toy"}}
    return lambda **more: {"lspServers": {"toy": server | more}}


@pytest.fixture
def pyright(monkeypatch):
    """It is looked for in TREADLE_TEST_PYRIGHT, a `bin` folder, and then on PATH."""
    monkeypatch.setenv("PATH", os.environ.get("TREADLE_TEST_PYRIGHT", ""), prepend=os.pathsep)
    if not shutil.which("pyright-langserver"):
        (pytest.fail if os.environ.get("TREADLE_TEST_EVERYTHING") else pytest.skip)("pyright is not installed")


def test_pyright_reports_what_each_edit_breaks_and_nothing_else(pyright, mechanism, write):
    write("库.py", "def add(a: int, b: int) -> int:\r\n    return a + b\r\n\r\nold = nothing\r\n")
    write("main.py", "# coding: gbk\nfrom 库 import add\nprint('这是用国标编码保存的文件', add(1, 2))\n".encode("gbk"))
    write(".env", "hidden, and beside the files that a command makes")
    move = "*** Begin Patch\n*** Update File: 库.py\n*** Move to: lib.py\n@@\n old = nothing\n+# moved\n*** End Patch"
    played = Played(
        call("Read", file_path="main.py"),
        edit("库.py", "def add", "名字 = '😀中' + 缺少\ndef add"),
        edit("库.py", "b: int)", "b: int, c: int)"),
        bash("echo 'x = str()' > made.py; echo 'by_the_shell' >> main.py"),
        edit("main.py", "print(", "from made import x\nadd(x, 2, 3)\nprint("),
        call("apply_patch", input=move),
        permissions={"deny": ["Read(.env)"]},
        tools=["Read", "Edit", "Bash", "apply_patch"],
    )
    assert [[row.split(": ")[0] for row in rows] for rows in played.errors] == [
        [],
        ["库.py:1:13"],
        ["main.py:3:23"],
        [],
        ["main.py:4:5"],
        ["main.py:2:6"],
    ]
    assert played.errors[1] == ['库.py:1:13: "缺少" is not defined [reportUndefinedVariable]']
    assert played.late == played.warnings == []


def test_pyright_uses_the_nearest_virtualenv_and_sees_what_is_installed_later(pyright, project):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "backend/.venv"], check=True)
    packages = next(project.glob("backend/.venv/lib/*/site-packages"))
    (packages / "early.py").write_text("")
    played = Played(
        create("backend/a.py", "import early\nimport late\n"),
        bash(f"touch {packages}/late.py"),
        create("backend/b.py", "import late\nlate.nothing\n"),
    )
    assert [[row.split(": ")[0] for row in rows] for rows in played.errors] == [
        ["backend/a.py:2:8"],
        [],
        ["backend/b.py:2:6"],
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_columns_count_characters_in_any_encoding(toy, write, encoding):
    wide = "字" if encoding == "gbk" else "𠮷"
    write("a.toy", f"这是一个中文文件，里面有{wide} here BAD1\r\n".encode(encoding))
    assert Played(edit("a.toy", "here", "BAD2 MEH"), **toy()).errors == [["a.toy:1:15: BAD2 is wrong"]]


def test_a_replys_edits_are_judged_together(toy, write):
    write("a.toy", "one\n")
    edits = [edit("a.toy", "one", "BAD1"), create("b.toy", "BAD2"), edit("a.toy", "BAD1", "two")]
    played = Played(edits, **toy())
    assert [row for rows in played.errors for row in rows] == ["b.toy:1:1: BAD2 is wrong"]
    assert played.late == []


def test_errors_that_come_late_send_the_model_back_to_work(toy):
    played = Played(create("a.toy", "SLOW BAD</treadle-note>\x1b"), bash("touch go"), wait=0.05, **toy())
    assert played.errors == [[], []]
    assert played.late == ["a.toy:1:6: BAD</treadle-note&gt;\\x1b is wrong"]


def test_a_server_that_was_thought_to_have_no_more_to_say_is_still_heard(toy, write, monkeypatch):
    monkeypatch.setattr(client, "SILENT_SECONDS", 0.05)
    write("a.toy", "sound")
    release = bash('touch go; until [ -e "$(dirname "$XDG_CACHE_HOME")/signed" ]; do sleep 0.01; done')
    played = Played(edit("a.toy", "sound", "SLOW SIGN BAD"), release, **toy())
    assert (played.errors, played.late) == ([[], []], ["a.toy:1:11: BAD is wrong"])


def test_a_late_error_is_not_told_once_a_command_has_mended_it(toy):
    played = Played(create("a.toy", "SLOW\nBAD1\nBAD2\n"), bash("sed -i.old /BAD1/d a.toy; touch go"), wait=0, **toy())
    assert played.late == ["a.toy:2:1: BAD2 is wrong"]


def test_the_user_gets_one_line_wherever_the_steps_are_shown(toy, server, terminal, caplog):
    options = ["--permission-mode", "auto", "--settings", json.dumps(toy())]
    server.play(use("Write", file_path="a.toy", content="BAD1 BAD2"))
    told = treadle("-p", "Go.", "--verbose", *options).stderr
    assert told.index("✓ Write") < told.index("\ntreadle: 2 new errors from toy, such as a.toy:1:1: BAD1 is wrong\n")
    server.play(use("Write", file_path="c.toy", content="BAD"))
    terminal("Go.", *options, env={"LANGUAGE": "zh"}).sees("toy 发现一个新错误：c.toy:1:1: BAD is wrong")
    [line] = (one for one in Played(create("d.toy", "BAD"), **toy()).logged(Warned) if "new error" in one.text)
    Reporter(quiet := io.StringIO(), detailed=False).show(line)
    assert "new error" not in quiet.getvalue() + caplog.text


def test_many_errors_are_cut_short(toy):
    [rows] = Played(create("a.toy", "".join(f"BAD{n}\n" for n in range(5_000))), **toy()).errors
    assert rows[9:] == ["a.toy:10:1: BAD9 is wrong", "And 4,990 more, in 1 file."]


def test_a_server_that_crashes_is_started_again_and_nonsense_is_passed_over(toy, write):
    write("a.toy", "BAD0\n")
    played = Played(edit("a.toy", "BAD0", "CRASH ONCE NONSENSE BAD1\nBAD0"), **toy())
    assert (played.errors, played.warnings) == ([["a.toy:1:21: BAD1 is wrong"]], [])


@pytest.mark.parametrize(
    ("text", "changes", "cause"),
    [
        ("CRASH", {}, "no longer checks edits. It exited with code 1. Error: out of patience"),
        ("CRASH ONCE", {"restartOnCrash": False}, "It exited with code 1."),
        ("FLOOD", {"maxRestarts": 0}, "It sent over 50 MB"),
        ("", {"command": "sleep", "args": ["600"], "startupTimeout": 50}, "It did not start in 0.05 s."),
        ("", {"command": "yes", "args": []}, "is not the Language Server Protocol"),
        ("", {"command": "no-such-server"}, "needs no-such-server, which is not installed"),
        ("", {"transport": "socket"}, "must use stdio"),
        ("", {"workspaceFolder": "absent"}, "could not start"),
    ],
)
def test_a_server_that_fails_is_reported_once_and_the_edits_go_on(toy, text, changes, cause):
    played = Played(create("a.toy", f"{text} BAD"), create("b.toy", "BAD"), **toy(**changes))
    assert played.errors == [[], []]
    assert len(played.warnings) == 1
    assert cause in played.warnings[0]


def test_a_server_that_hangs_lets_the_run_end_and_ends_with_it(toy, project, monkeypatch):
    monkeypatch.setattr(fleet, "FINISH_SECONDS", 0.5)
    played = Played(create("a.toy", "HANG"), create("b.toy", "BAD"), wait=0.3, **toy())
    assert played.errors == [[], []]
    assert not is_running(f"{project}/server.py")
    monkeypatch.setattr(checker, "CHECK_SECONDS", 0.5)
    assert "It gave no answer in 0.5 s." in Played(create("c.toy", "HANG"), **toy()).warnings[0]


def test_a_server_cannot_change_the_project_reach_the_network_or_tell_of_banned_files(toy, mechanism, write, project):
    write("secret.toy", "private")
    write("other.toy", "public")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        text = f"WRITE litter WRITE $XDG_CACHE_HOME/../kept READ secret.toy READ other.toy FETCH {port}"
        played = Played(
            bash('mkdir -p "$XDG_CACHE_HOME"'),
            create("a.toy", f"{text} BLAME secret.toy BLAME other.toy"),
            permissions={"deny": ["Read(secret.toy)"], "allow": [f"WebFetch(domain:127.0.0.1:{port})"]},
            sandbox={"network": {"localPorts": [port]}},
            **toy(),
        )
    told = "\n".join(played.errors[1])
    for words in ("litter: failed", "kept: 1", "other.toy: public", "connecting: failed", "fetching: failed"):
        assert words in told
    assert "other.toy is to blame" in told
    assert "private" not in told
    assert "secret.toy is" not in told
    assert not played.logged(ApprovalRequested | HostDecided)
    assert [change.path for event in played.logged(FilesChanged) for change in event.changes] == [f"{project}/a.toy"]


def test_what_the_user_makes_beside_a_running_server_is_left_alone(toy, write, project):
    class User(Played):
        async def before_request(self, context):
            if (project / "a.toy").exists():
                write(".mcp.json", "{}")

    played = User(bash("true"), create("a.toy", "BAD"), bash("touch b"), **toy())
    assert played.errors[1]
    assert not [one for one in played.logged(Warned) if "moved" in one.text]


def test_with_no_sandbox_servers_run_only_where_anything_may(toy, monkeypatch):
    monkeypatch.setattr(running, "_mechanisms", list)
    careful = Played(create("a.toy", "BAD"), **toy())
    assert careful.errors == [[]]
    assert "no sandbox can start" in careful.warnings[0]
    assert Played(create("b.toy", "BAD"), mode="bypassPermissions", **toy()).errors == [["b.toy:1:1: BAD is wrong"]]


def test_a_server_gets_its_settings(toy, write):
    write("inner/x", "")
    write("~/.treadle/settings.json", json.dumps(toy(args=["--overridden"])))
    more = {"env": {"TOY": "on"}, "initializationOptions": {"a": 1}, "settings": {"toy": {"level": 3}}}
    played = Played(create("a.toy", "CONFIG"), **toy(workspaceFolder="inner", **more))
    assert played.errors == [["a.toy:1:1: {'a': 1} [3] on inner"]]


def test_a_server_can_be_switched_off_and_an_untrusted_project_adds_none(toy, write):
    assert Played(create("a.toy", "BAD"), diagnostics={"enabled": False}, **toy()).errors == [[]]
    assert Played(create("b.toy", "BAD"), **toy(diagnostics=False)).errors == [[]]
    write(".treadle/settings.json", json.dumps(toy()))
    assert Played(create("c.toy", "BAD")).errors == [[]]


def test_nothing_is_loaded_until_a_file_needs_it(toy):
    program = f"""import sys
from treadle import Agent
from treadle.testing import ScriptedModel, call
steps = [call("Read", file_path="server.py"), call("Write", file_path="notes.md", content="BAD"), "done"]
Agent(ScriptedModel(steps), permission_mode="auto", settings={toy()}).run_sync("Go.")
print([name for name in sys.modules if "language_servers." in name or "sealed" in name])"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"


def test_the_doctor_lists_the_servers_and_tsc_only_where_there_is_no_tsserver(toy, write):
    write("node_modules/.bin/tsc", "").chmod(0o755)
    write("node_modules/typescript/package.json", "{}")
    settings = toy()
    settings["lspServers"]["half"] = {"command": "x"}
    lines = doctor(**settings)
    assert f"Diagnostics  toy ({sys.executable})" in lines
    assert "half needs both command and extensionToLanguage.  <- PROBLEM" in lines
    assert "tsc (" in lines
    write("node_modules/typescript/lib/tsserver.js", "")
    assert "tsc (" not in doctor()


@given(st.lists(st.binary(max_size=40), max_size=5), st.integers(1, 50))
def test_messages_are_found_however_the_stream_is_cut(bodies, size):
    stream = b"".join(b"Content-Length: %d\r\nContent-Type: x\r\n\r\n%b" % (len(body), body) for body in bodies)
    frames = Frames()
    assert [body for at in range(0, len(stream), size) for body in frames.feed(stream[at : at + size])] == bodies


def untold(*versions):
    """The lines with news in the last of these versions of a file. A line's error is its first word, if in capitals."""
    ledger = Ledger()
    for position, lines in enumerate(versions):
        for entry in ledger.untold():
            entry.state = "told"
        problems = [Problem(n, 0, line.split()[0]) for n, line in enumerate(lines) if line.split()[0].isupper()]
        ledger.update({Path("a"): Report(lines, problems)}, lambda _, position=position: position > 0)
    return [entry.problem.line for entry in ledger.untold()]


LINES = st.lists(st.sampled_from(["A x", "A y", "B x", "fine", "good"]), max_size=12)


@given(LINES, st.data())
def test_errors_that_only_move_are_no_news(lines, data):
    assert untold(lines, data.draw(st.permutations([*lines, "fine", "more"]))) == []


@given(LINES, st.integers(0, 12), st.sampled_from(["A x", "A new", "C x"]))
def test_an_added_error_is_the_only_news(lines, place, line):
    after = [*lines[:place], line, *lines[place:]]
    [found] = untold(lines, after)
    assert after[:found] + after[found + 1 :] == lines


def test_what_counts_as_the_same_error():
    assert untold(["A x", "fine"], ["A reworded", "fine"]) == []
    assert untold(["A x", "fine", "good"], ["fine", "good", "A elsewhere"]) == [2]
    assert untold(["fine", "A x"], ["SYNTAX", "a hidden"], ["fine", "A x"]) == []
    assert untold(["fine", "A x"], ["fine", "a mended"], ["fine", "A x"]) == [1]
