"""The log, and resuming whatever happened to it."""

import itertools
import json
import random
import shutil
import time
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.processes import eventually, start_treadle, treadle
from support.server import bash, complaint

from treadle import Agent, RunError, TreadleError, events
from treadle.core.events import UserSaid
from treadle.core.messages import Turn
from treadle.providers.profiles import Profile
from treadle.providers.wires.messages import MessagesWire
from treadle.store import records
from treadle.store.records import Damage, Record
from treadle.testing import ScriptedModel, call


def converse(*steps, prompt="Go.", resume=None, **options):
    model = ScriptedModel(steps)
    return Agent(model, permission_mode="acceptEdits", **options).run_sync(prompt, resume=resume), model


def log_of(home, session_id):
    return home / ".treadle" / "sessions" / f"{session_id}.jsonl"


def chain(texts):
    lines, prev = [], ""
    for text in texts:
        line, prev = records.encode(UserSaid(text), "now", prev)
        lines.append(line)
    return lines


@given(st.lists(st.text(), max_size=5))
def test_any_text_survives_the_log(texts):
    assert [record.event.text for record in records.decode(b"".join(chain(texts)).split(b"\n"))] == texts


@given(st.integers(0, 2), st.integers(0, 200), st.sampled_from(["edit", "remove", "swap"]))
def test_tampering_is_noticed(index, position, how):
    lines = chain("abcd")
    if how == "edit":
        line = bytearray(lines[index])
        line[position % (len(line) - 1)] ^= 1
        lines[index] = bytes(line)
    else:
        lines[index : index + 2] = [lines[index + 1], lines[index]][: 1 if how == "remove" else 2]
    assert any(isinstance(entry, Damage) for entry in records.decode(lines))


@pytest.fixture
def recorded(home):
    steps = [call("Write", file_path="f", content="x"), call("Read", file_path="f"), call("Nothing")]
    result, _ = converse(["Two calls.", *steps], "FIRST", prompt="one\u2028two")
    converse(steps, "SECOND", resume=result.session_id)
    return result.session_id, log_of(home, result.session_id), log_of(home, result.session_id).read_bytes()


def resumes_cleanly(session_id):
    _, model = converse("ok", resume=session_id)
    assert not complaint(json.loads(msgspec.json.encode(MessagesWire("m", "m", Profile()).body(model.requests[0]))))
    return repr(model.requests[0])


@settings(max_examples=60)
@given(st.floats(0, 1))
def test_a_log_cut_at_any_byte_resumes_twice(recorded, share):
    session_id, log, content = recorded
    log.write_bytes(content[: int(len(content) * share)])
    resumes_cleanly(session_id)
    assert "text='ok'" in resumes_cleanly(session_id)


@settings(max_examples=60)
@given(st.sets(st.integers(0, 40), max_size=6))
def test_a_log_with_any_lines_lost_resumes(recorded, lost):
    session_id, log, content = recorded
    log.write_bytes(b"\n".join(b"\0" * len(line) if n in lost else line for n, line in enumerate(content.split(b"\n"))))
    resumes_cleanly(session_id)


async def test_damage_is_reported_and_hides_nothing(recorded):
    session_id, log, content = recorded
    damaged = b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n\0\0\0junk\n\0\0", 1) + b'{"v":1,"half'
    log.write_bytes(damaged)
    model = ScriptedModel(["ok"])
    seen = [event async for event in Agent(model).stream("Go.", resume=session_id)]
    assert "line 2 cannot be read" in next(event.text for event in seen if isinstance(event, events.Warned))
    assert all(text in repr(model.requests[0]) for text in ("FIRST", "SECOND", r"one\u2028two"))
    assert log.read_bytes().startswith(damaged + b"\n")


def test_a_newer_format_is_refused_and_left_alone(recorded):
    session_id, log, content = recorded
    log.write_bytes(content + b'{"v":2}\n')
    with pytest.raises(TreadleError, match="newer Treadle"):
        converse("ok", resume=session_id)
    assert log.read_bytes() == content + b'{"v":2}\n'


def test_format_1_keeps_opening(home):
    log = log_of(home, "sample")
    log.parent.mkdir(parents=True)
    shutil.copy(Path(__file__).parent / "data" / "session-v1.jsonl", log)
    entries = list(records.decode(log.read_bytes().split(b"\n")))
    assert all(isinstance(entry, Record) for entry in entries)
    assert {type(entry.event) for entry in entries} == set(Record.__annotations__["event"].__args__)
    assert "计划" in resumes_cleanly("sample")


def test_a_run_killed_at_any_instant_resumes_and_repeats_nothing(server, project):
    numbers, chance = itertools.count(), random.Random(7)
    server.script = (bash(f"echo {n} >> ran") for n in numbers)
    for attempt in range(6):
        sent = len(server.requests)
        process = start_treadle("-p", "Go.", "--allowedTools", "Bash", *["--continue"] * bool(attempt))
        assert eventually(lambda sent=sent: len(server.requests) > sent + 1)
        time.sleep(chance.random() / 20)
        process.kill()
        process.communicate()
    ran = (project / "ran").read_text().split()
    assert len(ran) == len(set(ran)) >= 6
    assert server.requests[-1].text.count('"Go."') == 6


async def test_a_second_writer_is_locked_out_but_may_fork(home):
    agent = Agent(ScriptedModel(["One.", "Forked.", "Two."]))
    async with agent.session() as first:
        await first.run("Go.")
        with pytest.raises(TreadleError, match="--fork-session"):
            agent.session(first.id)
        assert "another run" in treadle("sessions", "delete", first.id).stderr
        async with agent.session(first.id, fork=True) as fork:
            await fork.run("Branch.")
        await first.run("More.")
    original, copy = (log_of(home, session.id).read_bytes() for session in (first, fork))
    assert (b"Forked." in original, b"One." in copy, b"Two." in copy) == (False, True, False)
    assert all(isinstance(entry, Record) for entry in records.decode(copy.split(b"\n")))


@pytest.mark.parametrize("names", [("项目甲", "项目乙"), ("a-b", "a/b"), ("x/p", "y/p")])
def test_projects_are_kept_apart(project, names):
    for name in names:
        (project / name).mkdir(parents=True)
        converse(f"in {name}", cwd=name)
    for name in names:
        assert converse("ok", cwd=name, resume="latest")[1].requests[0].messages[1].text == f"in {name}"


def test_a_renamed_project_resumes_by_id_and_then_continues(project):
    (project / "old").mkdir()
    session_id = converse("ok", cwd="old")[0].session_id
    (project / "old").rename("new")
    _, model = converse("ok", cwd="new", resume=session_id[:8])
    assert f"{project}/new" in model.requests[0].messages[-1].notes[0]
    assert converse("ok", cwd="new", resume="latest")[0].session_id == session_id


def test_what_was_read_is_remembered_across_a_resume(write):
    path = write("f", "old")
    converse(call("Read", file_path="f"), "ok")
    converse(call("Write", file_path="f", content="new"), "ok", resume="latest")
    assert path.read_text() == "new"


def test_the_log_holds_all_that_the_model_was_shown(home):
    result, model = converse(call("Read", file_path="."), "ok")
    logged = log_of(home, result.session_id).read_text()
    request = model.requests[-1]
    shown = [request.system, *(tool.description for tool in request.tools), request.results[0].text]
    notes = [note for turn in request.messages if isinstance(turn, Turn) for note in turn.notes]
    shown += ["\n".join(note.split("\n")[1:-1]) for note in notes]
    assert all(json.dumps(text, ensure_ascii=False) in logged for text in shown)
    assert all(not path.stat().st_mode & 0o077 for path in home.rglob("*"))


def test_no_call_runs_unlogged(home, project, monkeypatch):
    def fill_the_disk(_request):
        monkeypatch.setattr(records, "encode", lambda *_: (_ for _ in ()).throw(OSError(28, "No space left")))
        return call("Write", file_path="f", content="x")

    with pytest.raises(RunError, match=r"Cannot write the session log .*No space left"):
        converse(fill_the_disk)
    assert not list(project.iterdir())


def test_the_sessions_command(home, project):
    def huge():
        return "```\n" * 30_000

    (project / "other").mkdir()
    elsewhere = converse("ok", cwd="other")[0].session_id
    here = converse(call("huge"), "The \x1b[2Janswer.", prompt="修复\n这个", tools=[huge])[0].session_id
    assert [line.split("  ")[::2] for line in treadle("sessions").stdout.splitlines()] == [[here, "修复 这个"]]
    assert [json.loads(line)["id"] for line in treadle("sessions", "--all", "--json").stdout.splitlines()] == [
        here,
        elsewhere,
    ]
    assert "The \\x1b[2Janswer." in treadle("sessions", "show", "latest").stdout
    assert "````\n```\n" in treadle("sessions", "export", here).stdout
    assert treadle("sessions", "export", here, "--format", "jsonl").stdout == log_of(home, here).read_text()
    assert treadle("sessions", "delete", here[:8]).returncode == 0
    assert not list(home.rglob(f"*{here}*"))
    for name in (here, "../x", "*"):
        assert "There is no session" in treadle("sessions", "show", name).stderr


async def test_a_fork_can_read_its_parents_saved_output(home):
    await Agent(ScriptedModel([call("Bash", command="seq 50000"), "ok"]), allowed_tools=["Bash"]).run("Go.")
    (blob,) = home.rglob("output-*.txt")
    model = ScriptedModel([call("Read", file_path=str(blob), limit=1), "ok"])
    async with Agent(model).session("latest", fork=True) as fork:
        await fork.run("Go.")
    assert model.results[0].text.startswith("1\t1\n")
