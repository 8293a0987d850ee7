import json
import re
import shutil
import socket
import subprocess
import tempfile

import pytest
from support.cast import Cast, delegate
from support.commands import command, output_of
from support.server import bash, use
from support.timelines import busy_session, store

from treadle import Agent, Usage
from treadle.app.tracing import copying
from treadle.core import events
from treadle.testing import ScriptedModel, call

EDITS = ("--permission-mode", "acceptEdits")


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path.resolve() / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def recorded(server, project, write):
    """At step 3, a.txt holds "two", gone.txt is there, and late.txt is not."""
    write("a.txt", "one\n")
    write("gone.txt", "here\n")
    path = str(project / "a.txt")
    server.play(
        use("Read", file_path=path),
        use("Edit", file_path=path, old_string="one", new_string="two"),
        bash("echo three > a.txt; rm gone.txt; mkdir new; echo late > new/late.txt"),
        "Done.",
    )
    return Agent("sonnet", permission_mode="bypassPermissions").run_sync("Go.").session_id


def test_a_replay_needs_no_model_and_has_no_effects(server, tmp_path, monkeypatch):
    busy_session(server)
    before = contents(tmp_path)
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setattr(subprocess, "Popen", None)
    monkeypatch.setattr(socket, "socket", None)
    done = command("replay")
    assert (done.returncode, done.stdout) == (0, "First answer.\nSecond answer.\n")
    for words in (
        "> 修复 the parser",
        "Try 1 failed",
        "Look (a1): TodoWrite",
        "✓ Write kept.txt",
        "Denied Write",
        "Step 6",
    ):
        assert words in done.stderr
    assert "\x1b" not in done.stderr
    assert contents(tmp_path) == before
    assert (command("replay", "--at", 6).stdout, output_of("replay", "latest/a1")) == (
        "First answer.\n",
        "Nothing there.\n",
    )


@pytest.mark.parametrize("output_format", ["json", "stream-json"])
def test_a_replay_prints_what_the_headless_run_did(server, output_format, monkeypatch):
    monkeypatch.setattr("treadle.frontends.headless.stdin.piped_text", lambda needed: "")
    monkeypatch.setattr("gc.freeze", lambda: None)
    server.play(use("Agent", description="Look", prompt="Look."), use("Invented"), "Seen.", '{"ok": true}')
    live = output_of(
        "-p", "Go.", "--model", "sonnet", "--json-schema", '{"type": "object"}', "--output-format", output_format
    )
    again = output_of("replay", "--output-format", output_format)
    assert '"structured_output":{"ok":true}' in again
    assert len({re.sub(r'"(uuid":"|id":"msg_)[\w-]+', "", text) for text in (live, again)}) == 1


def test_the_pace_is_kept_within_runs_only(monkeypatch):
    run, end = events.RunStarted("m", "/", "auto", ()), events.Result("done", "Hi.", "s", Usage(), 1, 0)
    store("s", [(0, run), (4, events.RequestSent("m")), (4000, end), (9000, run), (9001, end)])
    monkeypatch.setattr("time.sleep", (pauses := []).append)
    output_of("replay", "s")
    output_of("replay", "s", "--speed", 2)
    assert pauses == [2, 15, 0.5]


def test_a_fork_is_sent_the_same_and_works_on_the_files_as_they_were(server, recorded, project, home, temporary, write):
    write("mine.txt", "the user's\n")
    (project / "link").symlink_to(project / "a.txt")
    files, log = contents(project), (home / f".treadle/sessions/{recorded}.jsonl").read_bytes()
    path = str(project / "a.txt")
    server.play(
        use("Edit", file_path=path, old_string="two", new_string=f"forked {project}"),
        bash(f"cd {project} && echo more >> link"),
        "Other answer.",
    )
    done = command("replay", "--at", 3, "--model", "opus", "--permission-mode", "bypassPermissions")
    assert (done.returncode, done.stdout) == (0, "Other answer.\n")
    original, forked = server.requests[2], server.requests[4]
    assert (forked.prefix, forked.body["model"][:11]) == (original.prefix, "claude-opus")
    (copy,) = temporary.glob("treadle-fork-*/project")
    assert f"Project folder: {copy}" in server.requests[5].text
    edited = f"forked {project}\nmore\n".encode()
    assert contents(copy) == {"a.txt": edited, "link": edited, "gone.txt": b"here\n", "mine.txt": b"the user's\n"}
    assert not (copy / "new").exists()
    assert "as they are now: mine.txt." in done.stderr

    fork_id = re.search(r"--resume (\S+)", done.stderr)[1]
    assert [
        span["outcome"] for span in json.loads(output_of("trace", fork_id, "--json"))["spans"] if not span["parent"]
    ] == [
        "forked",
        "ok",
    ]
    assert json.loads(output_of("trace", fork_id, "--at", 3, "--wire")) == forked.body
    server.play(use("Write", file_path=str(project / "later.txt"), content="x"))
    Agent("opus", cwd=copy, permission_mode="acceptEdits").run_sync("More.", resume=fork_id)
    assert (copy / "later.txt").exists()
    output_of("undo", fork_id, "--to", 1, "--force")
    assert (copy / "a.txt").read_text() == "one\n"
    assert (contents(project), (home / f".treadle/sessions/{recorded}.jsonl").read_bytes()) == (files, log)

    output_of("replay", fork_id, "--at", 2, "--model", "opus", "--dir", temporary / "again")
    assert (temporary / "again/a.txt").read_text() == "one\n"


@pytest.mark.parametrize("parameter", ["input", "patch"])
def test_a_fork_takes_the_conversation_to_another_wire(server, recorded, project, temporary, parameter):
    patch = f"*** Begin Patch\n*** Update File: {project}/a.txt\n@@\n-two\n+patched\n*** End Patch"
    server.play(use("apply_patch", **{parameter: patch}))
    result = json.loads(
        output_of(
            "replay",
            "--at",
            3,
            "--model",
            "openai/gpt-5.5",
            "--dir",
            temporary / "c",
            *EDITS,
            "--output-format",
            "json",
        )
    )
    sent = (json.loads(output_of("trace", one, "--at", 3, "--json")) for one in (recorded, result["session_id"]))
    assert len({json.dumps(request["messages"]) for request in sent}) == 1
    assert [(folder / "a.txt").read_text() for folder in (project, temporary / "c")] == ["three\n", "patched\n"]


def test_the_projects_rules_hold_in_the_copy_and_no_way_leads_to_the_original(server, recorded, project, write):
    write(".treadle/settings.json", json.dumps({"permissions": {"deny": ["Read(./gone.txt)"]}}))
    write(".git", "gitdir: /somewhere/else\n")
    server.play(use("Read", file_path="gone.txt"), use("Write", file_path=f"{project.parent}//project/x", content="x"))
    done = command("replay", "--at", 3, "--model", "opus", "--permission-mode", "bypassPermissions")
    assert done.stderr.count("Denied") == 2
    assert "The copy has no .git" in done.stderr


def test_a_fork_in_place_has_the_files_as_they_are_and_takes_new_instructions(server, recorded, project, temporary):
    server.play(use("Write", file_path="b.txt", content="b"))
    output_of("replay", "--at", 1, "--model", "opus", "--in-place", "--append-system-prompt", "Rhyme.", *EDITS)
    assert "Rhyme." in server.requests[4].text
    assert [(project / name).read_text() for name in ("a.txt", "b.txt")] == ["three\n", "b"]
    assert not list(temporary.glob("treadle-fork-*"))


def test_a_forks_work_is_checked_in_the_copy(server, recorded):
    server.play("Done.")
    arguments = ("--until", "grep two a.txt", "--output-format", "json")
    result = json.loads(output_of("replay", "--at", 3, "--model", "opus", *arguments))
    assert [check["verdict"] for check in result["checks"]] == ["passed"]


def test_a_subagent_is_forked_as_a_session_of_its_own(server, temporary):
    Cast(main=[delegate("child"), call("Write", file_path="after.txt", content="x")]).run()
    server.play("Again.")
    assert output_of("replay", "--at", "a1:1", "--model", "sonnet", "--dir", temporary / "c") == "Again.\n"
    assert server.requests[0].body["messages"][0]["content"][-1]["text"] == "child"
    assert contents(temporary / "c") == {}


def test_what_no_checkpoint_holds_is_named(server, recorded, home, temporary):
    for path in home.glob(".treadle/checkpoints.db*"):
        path.unlink()
    assert re.search("No checkpoint can put these back.*a.txt", command("replay", "--at", 3, "--model", "opus").stderr)


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["--model", "opus"], 2, "needs --at"),
        (["--at", 1, "--in-place"], 2, "for a fork"),
        (["--effort", "high"], 2, "--effort is for a fork"),
        (["--at", 2, "--model", "opus"], 1, "There is no step 2."),
        (["--at", 1, "--model", "whose"], 1, "Cannot tell whose model"),
        (["--at", 1, "--model", "opus", "--dir", "inside"], 1, "cannot be in the project"),
        (["--at", 1, "--model", "opus", "--dir", "../home"], 1, "exists"),
        (["--at", 1, "--model", "opus", "--dir", "../a b"], 1, "a shell would misread"),
    ],
)
def test_a_fork_that_cannot_be_made_leaves_nothing(server, temporary, home, arguments, code, words):
    Agent(ScriptedModel(["Hi."])).run_sync("Go.")
    done = command("replay", *arguments)
    assert (done.returncode, words in done.stderr) == (code, True), done.stderr
    assert (list(temporary.iterdir()), len(list(home.rglob("*.jsonl"))), server.requests) == ([], 1, [])


def test_a_project_that_is_too_large_or_gone_is_not_copied(server, write, monkeypatch):
    folder = write("sub/a.txt", "x" * 100).parent
    session_id = Agent(ScriptedModel(["Hi."]), cwd=folder).run_sync("Go.").session_id
    monkeypatch.setattr(copying, "MOST_BYTES", 99)
    assert "Pass --in-place" in command("replay", session_id, "--at", 1, "--model", "opus").stderr
    shutil.rmtree(folder)
    assert "which is gone" in command("replay", session_id, "--at", 1, "--model", "opus").stderr
