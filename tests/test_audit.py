import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.processes import treadle

from treadle import Agent
from treadle.store.sessions import Sessions
from treadle.testing import ScriptedModel, call


def audit(*flags):
    return [json.loads(line) for line in treadle("audit", "--json", *flags).stdout.splitlines()]


@pytest.fixture
def session():
    steps = [call("Bash", command=text) for text in (r"printf '中文\033]0;x'", "touch m", "git push", "ls none")]
    model = ScriptedModel([*steps, call("Read"), "done"])
    agent = Agent(model, disallowed_tools=["Bash(git push *)"], approve=lambda request: "Not now.")
    return agent.run_sync("Go.").session_id


def test_each_call_is_listed_with_its_decision(session):
    rows = audit(session[:8])
    assert [(row["decision"], row["decided_by"], row["risk"], row["ok"]) for row in rows] == [
        ("allow", "mode", "low", True),
        ("deny", "user", "medium", False),
        ("deny", "rule", "high", False),
        ("allow", "mode", "low", False),
        ("deny", "validation", "low", False),
    ]
    assert (rows[1]["session_id"], rows[1]["input"], "Not now." in rows[1]["result"]) == (
        session,
        {"command": "touch m"},
        True,
    )
    table = treadle("audit").stdout
    assert (len(table.splitlines()), "中文" in table, "\x1b" in table) == (6, True, False)


def test_filters(session):
    filters = ["--decision deny", "--tool read", "--by rule", "--failed", "--risk medium", "--grep 中文", "--since 1h"]
    assert [len(audit(*flags.split())) for flags in [*filters, "--until 2020-01-01"]] == [3, 1, 1, 4, 1, 1, 5, 0]
    assert treadle("audit", "--since", "soon").returncode == 2


async def test_a_fork_does_not_list_its_parents_calls_twice(session):
    async with Agent(ScriptedModel([call("Glob", pattern="*"), "done"])).session(session, fork=True) as fork:
        await fork.run("Go.")
    assert (len(audit()), len(audit(fork.id)), treadle("audit", "--verify").returncode) == (6, 6, 0)


@settings(max_examples=200)
@given(st.data())
def test_any_edit_removal_or_reordering_is_found(session, project, data):
    sessions = Sessions(project)
    whole = sessions.path(session).read_bytes()
    lines = whole.splitlines(keepends=True)
    first, second = data.draw(st.lists(st.integers(0, len(lines) - 1), min_size=2, max_size=2, unique=True))
    match data.draw(st.sampled_from(["edit", "remove", "swap", "cut", "repeat"])):
        case "edit":
            at = data.draw(st.integers(0, len(lines[first]) - 2))
            lines[first] = lines[first][:at] + bytes([lines[first][at] ^ 1]) + lines[first][at + 1 :]
        case "remove":
            del lines[first]
        case "swap":
            lines[first], lines[second] = lines[second], lines[first]
        case "cut":
            del lines[first:]
        case "repeat":
            lines.insert(second, lines[first])
    assert sessions.verify(session)[1] == []
    sessions.path(session).write_bytes(b"".join(lines))
    faults = sessions.verify(session)[1]
    sessions.path(session).write_bytes(whole)
    assert faults


def test_going_on_does_not_hide_a_cut_and_a_removed_log_is_missed(session, project):
    log = Sessions(project).path(session)
    log.write_bytes(b"".join(log.read_bytes().splitlines(keepends=True)[:6]))
    Agent(ScriptedModel(["ok"])).run_sync("Again.", resume=session)
    assert "cut from the end" in treadle("audit", session, "--verify").stdout
    log.unlink()
    done = treadle("audit", "--verify")
    assert (done.returncode, "the log was removed" in done.stdout) == (1, True)
