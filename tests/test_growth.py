"""Work grows no faster than the job. These count it; benchmarks/sizes.py times it."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from treadle import Agent
from treadle.cli import audit, undo
from treadle.core.events import Compacted, ToolFinished
from treadle.core.messages import ToolResult, Turn
from treadle.features.files import reading
from treadle.features.files.seen import SeenFiles
from treadle.store.versions import Versions
from treadle.testing import ScriptedModel, call


@pytest.mark.parametrize("arguments", [[], ["--verify"]])
def test_an_audit_of_all_sessions_lists_their_anchors_no_more_often_than_that_of_one(monkeypatch, arguments):
    listed, counts = [], []
    for real in (os.listdir, os.scandir):
        monkeypatch.setattr(os, real.__name__, lambda path, real=real: listed.append(str(path)) or real(path))
    for _ in range(3):
        Agent(ScriptedModel(["Hello."])).run_sync("Hi.")
        listed.clear()
        assert audit.main(arguments) == 0
        counts.append(sum(path.endswith("/anchors") for path in listed))
    assert counts[0] == counts[-1] > 0


def test_reading_a_huge_file_stops_with_the_page_wherever_that_is(write, play, monkeypatch):
    monkeypatch.setattr(reading, "LARGEST_COUNTED", 1_000_000)
    write("log.txt", b"a line of the log\n" * 70_000 + "这是日志的最后一行，用的是旧编码\n".encode("gbk"))
    windows = [{"limit": 1}, {"offset": 70_001}, {"offset": -1}]
    first, last, from_the_end = (one.text for one in play(*(call("Read", file_path="log.txt", **at) for at in windows)))
    assert first == "1\ta line of the log\n[Lines 1-1 of a very large file. For more, Read with offset=2.]"
    assert last == from_the_end == "70001\t这是日志的最后一行，用的是旧编码\n[Lines 70001-70001 of 70001.]"


def test_undoing_many_files_writes_to_the_store_no_more_often_than_undoing_one(play, project, monkeypatch):
    writes, counts, real = [], [], Versions._transaction
    monkeypatch.setattr(Versions, "_transaction", lambda self: writes.append(1) or real(self))
    monkeypatch.setattr(undo.signal, "signal", lambda *_: None)
    for files in (1, 20):
        play(*(call("Write", file_path=f"{number}.txt", content=f"{number}") for number in range(files)))
        writes.clear()
        assert undo.main([]) == 0
        assert not list(project.iterdir())
        counts.append(len(writes))
    assert counts[0] == counts[1] > 0


def test_whether_a_file_is_in_view_is_decided_without_what_compaction_took_out():
    class Past(list):
        def __reversed__(self):
            return (looked_at.append(event) or event for event in super().__reversed__())

    def finished(number):
        return ToolFinished(f"call_{number}", "Read", "text", state={f"seen:{number}.txt": "digest"})

    looked_at, compacted = [], Compacted("summary", 2, 1)
    past = Past([*map(finished, range(1_000)), compacted, finished(1_000)])
    turn = Turn(tuple(ToolResult(f"call_{number}", "text") for number in (999, 1_000)), (), ())
    context = SimpleNamespace(past=past, conversation=lambda: [turn])
    assert [SeenFiles().is_in_view(Path(f"{number}.txt"), context) for number in (1_000, 999, 0)] == [True, True, False]
    assert len(looked_at) < 10
