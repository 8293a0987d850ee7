"""A slice of `scripts/faults`, and a quick test of each kind of fault that it has found."""

import asyncio
import errno
import gc
import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest
from faults.plan import HARMS
from support.processes import eventually, start_treadle, treadle
from support.server import bash

from treadle import Agent, TreadleError
from treadle.core.events import FilesChanged, Noted
from treadle.host.checkpoints import FileCheckpoints
from treadle.host.machine import Machine
from treadle.store.jsonfile import update_object
from treadle.store.log import FileLog
from treadle.store.sessions import Sessions
from treadle.store.versions import Versions
from treadle.testing import ScriptedModel, call

PATCH = "*** Begin Patch\n*** Delete File: b\n*** Update File: a\n@@\n-old\n+new\n*** End Patch"
KILLED_AT_THE_SECOND_RENAME = f"""
import os, sys
from treadle import Agent
from treadle.testing import ScriptedModel, call

def audit(event, arguments):
    if event == "os.rename" and arguments[1] == "a":
        os._exit(9)

sys.addaudithook(audit)
steps = [call("Read", file_path="a"), call("Read", file_path="b"), call("apply_patch", input={PATCH!r})]
Agent(ScriptedModel(steps), permission_mode="acceptEdits", builtin_tools=["Read", "apply_patch"]).run_sync("Go.")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it watches processes through /proc")
def test_a_slice_of_the_fault_test():
    command = [sys.executable, "-m", "faults", "--seed", "11", "--runs", "4", "--jobs", "1", "--verbose"]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert sum(f" 0  {harm}\n" not in done.stdout for harm in HARMS) >= 3


def test_a_record_that_is_torn_at_any_byte_is_no_damage(project, home):
    sessions = Sessions(project)
    with closing(sessions.start().log) as log:
        log.append(Noted("first"))
        path, whole = sessions.path(log.session_id), sessions.path(log.session_id).read_bytes()
        anchor = home / ".treadle/anchors" / log.session_id
    digest = anchor.read_text()
    for size in range(whole.index(b"\n") + 1, len(whole)):
        path.write_bytes(whole[:size])
        anchor.write_text(digest[: size % 64])
        opened = sessions.resume(log.session_id)
        with closing(opened.log):
            opened.log.append(Noted("second"))
        assert (opened.damage, sessions.verify(log.session_id)[1]) == ([], [])


def test_two_runs_with_one_new_id_do_not_share_a_log(project):
    sessions = Sessions(project)
    with closing(sessions.start("one").log) as first, closing(sessions.start("one").log) as second:
        first.append(Noted("first"))
        first.close()
        with pytest.raises(TreadleError, match="already"):
            second.append(Noted("second"))
    assert sessions.verify("one") == (2, [])


def test_settings_that_find_the_disk_full_stay_whole_and_leave_no_draft(write, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = write("settings.json", "{}")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"settings\.json"):
        update_object(path, lambda _: {"model": "sonnet"})
    assert (os.listdir(), path.read_text()) == (["settings.json"], "{}")


def test_a_patch_that_is_killed_halfway_is_tidied_up_and_can_be_undone(write, project):
    a, b = write("a", "old\n"), write("b", "gone\n")
    assert subprocess.run([sys.executable, "-c", KILLED_AT_THE_SECOND_RENAME]).returncode == 9
    assert (len(list(project.glob(".treadle-*"))), b.exists()) == (2, False)
    assert treadle("undo", "--force").returncode == 0
    assert (sorted(os.listdir()), a.read_text(), b.read_text()) == (["a", "b"], "old\n", "gone\n")


@pytest.mark.parametrize("full", ["log", "checkpoints"])
@pytest.mark.parametrize("tool", ["Bash", "Edit"])
@pytest.mark.parametrize("lasts", [True, False])
async def test_a_change_that_finds_the_disk_full_can_be_undone(write, monkeypatch, full, tool, lasts):
    a, append, flush, failures = write("a", "old"), FileLog.append, Versions.flush, []

    def fail(error):
        if a.read_text() == "new" and (lasts or not failures):
            failures.append(error)
            raise error

    def append_unless_full(log, event):
        if isinstance(event, FilesChanged):
            fail(TreadleError(os.strerror(errno.ENOSPC)))
        append(log, event)

    def flush_unless_full(versions, used=()):
        fail(sqlite3.OperationalError("database or disk is full"))
        flush(versions, used)

    edit = call("Edit", file_path="a", old_string="old", new_string="new")
    change = edit if tool == "Edit" else call("Bash", command="printf new > a")
    steps = [call("Read", file_path="a"), change, call("Write", file_path="b", content="new"), "done"]
    with monkeypatch.context() as patch:
        patch.setattr(FileLog, "append", append_unless_full if full == "log" else append)
        patch.setattr(Versions, "flush", flush if full == "log" else flush_unless_full)
        async with Agent(ScriptedModel(steps), permission_mode="bypassPermissions").session() as session:
            [event async for event in session.stream("Go.")]
    async with Agent(ScriptedModel([])).session(session.id) as session:
        await session.rewind(overwrite=True)
    assert (bool(failures), os.listdir(), a.read_text()) == (True, ["a"], "old")


def test_what_an_interrupted_command_writes_as_it_ends_can_be_undone(server, write, project):
    a = write("a", "old")
    server.play(bash("trap 'trap \"\" TERM; sleep 0.1; echo new > a; exit' TERM; touch up; sleep 60 & wait"))
    process = start_treadle("-p", "Go.", "--permission-mode", "bypassPermissions")
    assert eventually((project / "up").exists)
    process.terminate()
    process.communicate()
    assert (treadle("undo").returncode, a.read_text()) == (0, "old")


def test_another_session_in_the_folder_does_not_hide_what_a_killed_one_did(write, project, home):
    def checkpoints(session):
        return closing(FileCheckpoints(home / "checkpoints.db", session, [str(project)], [], 10**9))

    a = write("a", "old")
    with checkpoints("killed") as killed, checkpoints("other") as other:
        killed.scan()
        other.scan()
        a.write_text("new")
        other.scan()
        other.take_changes()
        other.settle()
    with checkpoints("killed") as resumed:
        assert [change.path for change in resumed.strays()] == [str(a)]


async def test_a_write_that_fails_after_an_interrupt_prints_no_traceback(monkeypatch, caplog):
    loop, interrupted = asyncio.get_running_loop(), threading.Event()

    def write_to_a_full_disk(*_, **__):
        loop.call_soon_threadsafe(session.interrupt)
        loop.call_soon_threadsafe(loop.call_later, 0.02, interrupted.set)
        interrupted.wait()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Machine, "write", write_to_a_full_disk)
    model = ScriptedModel([call("Write", file_path="a", content="new")])
    async with Agent(model, permission_mode="acceptEdits").session() as session:
        assert (await session.run("Go.")).status == "interrupted"

    session = None
    gc.collect()
    assert [record.message for record in caplog.records if record.name == "asyncio"] == []
