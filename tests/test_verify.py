import json
import os
import sys

import pytest
from support.processes import treadle
from support.server import Say, bash

from treadle import Agent, TreadleError, events
from treadle.app.features.verify import detected_check
from treadle.core.events import WeakerTest
from treadle.features.project.kinds import Folder
from treadle.features.verify import checking, running
from treadle.frontends.checks import check_lines
from treadle.host.machine import Machine
from treadle.testing import ScriptedModel, call

pytestmark = pytest.mark.anyio

# Each file in cases/ is a test, which fails if it says "bad". The output is go test's.
RUNNER = """for one in cases/*; do
  if grep -q bad $one; then echo "--- FAIL: ${one#*/} (0.00s)"; echo "    $one is bad"; code=1; fi
done
[ $code ] && printf 'FAIL\\tshop\\t0.1s\\n'
exit ${code:-0}
"""


@pytest.fixture
def shop(write):
    write("check.sh", RUNNER)
    write("cases/one", "good")
    write("cases/two", "good")


def put(name, text):
    return call("Bash", command=f"echo {text} > {name}")


def agent_of(model, command="sh check.sh", verify=(), settings=(), **options):
    settings = {"verify": {"command": command, **dict(verify)}, **dict(settings)}
    return Agent(model, settings=settings, **{"permission_mode": "bypassPermissions"} | options)


async def work(*steps, **options):
    """The result, the notes that the model got about checks, and the checks' calls."""
    model = ScriptedModel(steps)
    seen = [event async for event in agent_of(model, **options).stream("Go.")]
    turns = (request.messages[-1] for request in model.requests)
    notes = [note for turn in turns for note in turn.notes if "You are not done" in note]
    calls = [one for one in seen if isinstance(one, events.ToolDecided) and one.call.id.startswith("user:")]
    return seen[-1], notes, calls


def report(result):
    return "\n".join(text for text, _ in check_lines(result.checks))


async def test_nothing_runs_unless_files_have_changed(shop):
    for steps in ([], [call("Bash", command="true")], [put("new", "x"), call("Bash", command="rm new")]):
        result, _, calls = await work(*steps, "done")
        assert (result.status, result.checks, calls) == ("done", (), [])


async def test_a_check_that_passes_needs_no_copy(shop):
    result, notes, calls = await work(call("Write", file_path="new", content="x"), "done")
    assert (result.status, notes, len(calls)) == ("done", [], 1)
    assert report(result) == "Checked: `sh check.sh` passed."


async def test_only_new_failures_send_the_agent_back_and_the_copy_runs_once(shop, write, project):
    write("cases/old", "bad")
    steps = [
        put("cases/one", "bad"),
        "done",
        put("cases/two", "bad"),
        "now",
        put("cases/one", "a"),
        put("cases/two", "b"),
    ]
    result, notes, calls = await work(*steps, "mended", permission_mode="auto")
    assert (result.status, result.text) == ("done", "mended")
    assert "shop one\n  cases/one is bad" in notes[0]
    assert "cases/old is bad" not in notes[0]
    assert "before you began, so leave them unless the task is about them: shop old" in notes[0]
    assert ["on a copy" in one.subject for one in calls] == [False, True, False, False]
    assert all(one.sandboxed for one in calls)
    (checked,) = result.checks
    assert (checked.verdict, checked.old_failures, checked.baseline) == ("old_failures", ("shop old",), "ran")
    assert sorted(os.listdir(project)) == ["cases", "check.sh"]


async def test_the_agent_goes_back_a_bounded_number_of_times(shop):
    steps = [step for number in range(9) for step in (put("cases/new", f"bad{number}"), "done")]
    result, notes, _ = await work(*steps, verify={"maxRetries": 2})
    assert (result.status, len(notes)) == ("check_failed", 2)
    assert "New failures: shop new" in report(result)


async def test_an_agent_that_changes_nothing_is_not_sent_back_again(shop):
    result, notes, _ = await work(put("cases/one", "bad"), "done", "That is intended.")
    assert (result.status, result.text, len(notes)) == ("check_failed", "That is intended.", 1)


async def test_a_test_that_passes_the_second_time_is_flaky(shop, write, tmp_path):
    write("check.sh", f"[ -e {tmp_path}/ran ] && exit 0; touch {tmp_path}/ran\n{RUNNER}")
    result, _, _ = await work(put("cases/one", "bad"), "done", "Not mine.")
    assert (result.status, result.checks[0].flaky) == ("done", ("shop one",))


@pytest.mark.parametrize(
    ("command", "verdict", "words"),
    [
        ("test ! -e new", "failed", "It passed before the task."),
        ("exit 3", "old_failures", "Only the exit codes"),
        ("test -e new && exit 2; exit 1", "failed", "in another way"),
        ("no-such-program", "not_run", "no-such-program: command not found"),
        ("echo '/a b/python3: No module named pytest'; exit 1", "not_run", "It cannot start: /a b/python3"),
        ("echo 'not ok 1 - old'; test ! -e new", "failed", "Old failures, from before the task: old"),
        ("echo 'not ok 1 - adds' | cat", "passed", "its output names failures: adds"),
        ("sh -c 'true", "not_run", "unexpected EOF"),
        ("echo 'Ran 0 tests'", "passed", "It ran no test."),
        ("test -e new && exit 1; no-such-program", "failed", "every failure counts as new"),
    ],
)
async def test_other_runners_are_judged_by_their_exit_code(command, verdict, words):
    result, _, _ = await work(put("new", "x"), "done", command=command, verify={"maxRetries": 0})
    assert result.checks[0].verdict == verdict
    assert words in report(result)
    assert (result.status == "check_failed") == (verdict == "failed")


async def test_a_check_that_hangs_is_stopped():
    verify = {"maxRetries": 0, "timeoutSeconds": 2}  # in which the copy must pass
    result, _, _ = await work(put("new", "x"), "done", command="test ! -e new || sleep 600", verify=verify)
    assert result.status == "check_failed"
    assert "ran out of time, which it did not before" in report(result)


async def test_a_check_that_was_always_too_slow_is_not_the_agents_fault():
    result, notes, _ = await work(put("new", "x"), "done", command="sleep 600", verify={"timeoutSeconds": 0.2})
    assert (result.status, result.checks[0].verdict, notes) == ("done", "not_run", [])


async def test_output_that_is_cut_short_is_not_compared(shop, write, monkeypatch):
    monkeypatch.setattr(running, "_MOST_READ", 10)
    write("cases/old", "bad")
    result, _, _ = await work(put("new", "x"), "done", verify={"maxRetries": 0})
    assert (result.status, result.checks[0].baseline) == ("check_failed", "unusable")


async def test_what_the_copy_writes_to_the_project_is_written_again_from_the_new_files(write, project):
    write("source", "old")
    write("check.sh", f"cp source {project}/generated; exit 1")
    await work(put("source", "new"), "done")
    assert (project / "generated").read_text() == "new\n"


async def test_junit_reports_are_read_only_if_this_run_wrote_them(write):
    case = "<testcase classname='Cart' name='%s'><failure message='wrong'/></testcase>"
    write("fixture.xml", f"<testsuite>{case % 'stale'}</testsuite>").touch()
    os.utime("fixture.xml", (1, 1))
    write("names", "old")
    write("check.sh", f'mkdir -p out; echo "<a>$(printf "{case}" $(cat names))</a>" > out/TEST-cart.xml; exit 1')
    result, notes, _ = await work(put("names", "old new"), "done", "So be it.")
    assert (result.checks[0].new_failures, result.checks[0].old_failures) == (("Cart.new",), ("Cart.old",))
    assert "Cart.new\n  wrong" in notes[0]


async def test_pytest_on_the_copy_does_not_import_the_changed_code(write, project, tmp_path):
    write("src/lib.py", "VALUE = 1\n")
    write("test_lib.py", "import lib\ndef test_value():\n    assert lib.VALUE == 1\ndef test_old():\n    assert 0\n")
    env = {"PYTHONPATH": str(project / "src"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    options = {"command": f"{sys.executable} -m pytest -q", "verify": {"maxRetries": 0}, "settings": {"env": env}}
    result, _, _ = await work(put("src/lib.py", "VALUE = 22"), "done", **options)
    assert "New failures: test_lib.py::test_value\nOld failures, from before the task: test_lib.py::test_old" in report(
        result
    )


async def test_a_copy_that_reaches_the_changed_code_is_not_believed(write, project):
    write("lib.sh", "true")
    write("check.sh", f"sh {project}/lib.sh")
    result, _, _ = await work(put("lib.sh", "'cd nowhere'"), "done", verify={"maxRetries": 0})
    assert (result.status, result.checks[0].baseline) == ("check_failed", "unusable")
    assert "used the changed lib.sh" in report(result)


async def test_a_hidden_file_is_not_copied(write):
    write("secret.txt", "swordfish")
    options = {
        "command": "cat secret.txt; exit 1",
        "permission_mode": "auto",
        "disallowed_tools": ["Read(./secret.txt)"],
    }
    write("check.sh", options.pop("command"))
    agent = agent_of(ScriptedModel([put("new", "x"), "done"]), **options)
    seen = [event async for event in agent.stream("Go.")]
    assert seen[-1].checks[0].baseline == "ran"
    assert "swordfish" not in repr(seen)


async def test_a_deny_rule_holds(shop):
    result, _, _ = await work(put("new", "x"), "done", disallowed_tools=["Bash(sh *)"])
    assert (result.status, result.checks[0].verdict) == ("done", "not_run")
    assert "denies it" in report(result)


async def test_without_checkpoints_it_runs_but_cannot_compare(shop):
    result, _, _ = await work(put("cases/one", "bad"), "done", "No.", settings={"checkpoints": {"enabled": False}})
    assert result.status == "check_failed"
    assert "Checkpoints are off." in report(result)


async def test_a_subagents_changes_are_checked_once_by_the_main_agent(shop):
    steps = [call("Agent", description="Edit", prompt="Edit it."), put("cases/one", "fine"), "edited", "done"]
    result, _, calls = await work(*steps)
    assert (result.checks[0].verdict, len(calls)) == ("passed", 1)


async def test_a_resumed_task_is_compared_with_its_very_start(shop):
    first, _, _ = await work(put("cases/one", "bad"), max_turns=1)
    assert first.status == "max_turns"
    assert "gave no verdict" in report(first)
    for _ in range(2):
        result = await agent_of(ScriptedModel(["done"]), verify={"maxRetries": 0}).run("Go on.", resume="latest")
        assert (result.status, result.checks[0].new_failures) == ("check_failed", ("shop one",))


async def test_a_finished_or_undone_task_is_the_next_ones_start(shop):
    steps = [put("cases/one", "bad"), "done", put("cases/two", "bad"), "done", "A question.", put("new", "x"), "done"]
    async with agent_of(ScriptedModel(steps), verify={"maxRetries": 0}).session(attended=True) as session:
        await session.run("One.")
        second = (await session.run("Two.")).checks[0]
        assert (second.new_failures, second.old_failures) == (("shop two",), ("shop one",))
        await session.rewind()
        assert (await session.run("Ask.")).checks == ()
        assert (await session.run("Three.")).checks[0].old_failures == ("shop one",)


async def test_an_interrupted_check_gives_no_verdict_and_a_question_does_not_start_it_again():
    async with agent_of(ScriptedModel([put("new", "x"), "done", "Because."]), command="sleep 600").session() as session:
        async for event in session.stream("Go."):
            if isinstance(event, events.ToolDecided) and event.subject == "sleep 600":
                session.interrupt()
        assert (event.status, event.checks[0].verdict) == ("interrupted", "not_run")
        assert (await session.run("Why?")).checks == ()


async def test_with_no_check_the_report_has_what_the_agent_ran_and_the_tests_that_it_lost(write):
    write("pytest.ini", "")
    write("test_a.py", "def test_a():\n    assert f() == 1\n")
    result, _, calls = await work(
        call("Bash", command="rm test_a.py"), call("Bash", command="sh -c 'make x'"), "All pass!", command=""
    )
    assert (calls, result.checks[0].weaker_tests) == ([], (WeakerTest("test_a.py", "test_a", "deleted"),))
    assert report(result) == (
        "Not checked: files changed, and no check was run. "
        "After its last change the agent ran `sh -c 'make x'`, which failed. "
        "To have `python3 -m pytest --continue-on-collection-errors` run, set verify.command.\n"
        "The agent deleted the test `test_a` in test_a.py."
    )


async def test_it_can_be_turned_off(shop):
    result, _, calls = await work(put("cases/one", "bad"), "done", verify={"enabled": False})
    assert (result.status, result.checks, calls) == ("done", (), [])


@pytest.mark.parametrize("trust", [False, True])
async def test_a_projects_command_needs_trust(write, project, trust):
    write(".treadle/settings.json", json.dumps({"verify": {"command": "touch ran"}}))
    await Agent(ScriptedModel([put("new", "x"), "done"]), permission_mode="bypassPermissions", trust=trust).run("Go.")
    assert (project / "ran").exists() == trust


@pytest.mark.parametrize(
    ("answers", "commands", "asks_again"),
    [
        (["Yes, always in this project"], ["scripts/test"] * 2, False),
        (["true", "Yes, always in this project"], ["true"] * 2, False),
        (["Y"], ["scripts/test"] * 2, False),
        (["Never in this project"], ["", ""], False),
        (["Not in this session", "no"], ["", ""], True),
    ],
)
async def test_a_detected_check_is_confirmed_once(write, answers, commands, asks_again):
    write("scripts/test", "#!/bin/sh\n").chmod(0o755)
    asked, replies = [], iter(answers)
    model = ScriptedModel([put("new", "a"), "done", put("new", "b"), "done"])
    agent = Agent(model, permission_mode="bypassPermissions", ask=lambda one: asked.append(one) or next(replies))
    assert (await agent.run("Go.")).checks[0].command == commands[0]
    assert "`scripts/test`" in asked[0].question
    before = len(asked)
    assert (await agent.run("Go.")).checks[0].command == commands[1]
    assert (len(asked) > before) == asks_again


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"Cargo.toml": ""}, "cargo test --no-fail-fast"),
        ({"package.json": '{"scripts": {"test": "jest"}}', "pnpm-lock.yaml": ""}, "pnpm test"),
        ({"package.json": '{"scripts": {"build": "tsc"}}'}, "npm run build"),
        ({"go.mod": "", "Makefile": "test:\n"}, "make test"),
        ({"CMakeLists.txt": ""}, "cmake -B build && cmake --build build && ctest --test-dir build"),
        ({"test_a.py": "", "mypy.ini": "", "setup.py": ""}, "python3 -m pytest --continue-on-collection-errors"),
        ({"test_a.py": "class A(unittest.TestCase): ..."}, "python3 -m unittest"),
        ({"notes.txt": ""}, ""),
    ],
)
def test_detection(write, project, files, command):
    for name, text in files.items():
        write(name, text)
    assert detected_check(Folder(Machine(project, {}), lambda _: False)) == command


async def test_until_goes_on_even_with_no_change_and_counts_old_failures(shop, write):
    write("cases/old", "bad")
    result, notes, calls = await work("done", put("cases/old", "good"), "mended", command="true", until="sh check.sh")
    assert (result.status, len(notes), len(calls)) == ("done", 1, 3)
    assert "cases/old is bad" in notes[0]
    assert [(one.source, one.verdict) for one in result.checks] == [("until", "passed"), ("settings", "passed")]


async def test_until_ends_with_a_cap_or_its_own_bounds(monkeypatch):
    monkeypatch.setattr(checking, "UNTIL_TRIES", 2)
    monkeypatch.setattr(checking, "UNTIL_IDLE_TRIES", 5)
    for cap, status, turns in ((None, "check_failed", 2), (4, "max_turns", 4), (99, "check_failed", 5)):
        result, _, _ = await work(*["done"] * 9, until="false", max_turns=cap)
        assert (result.status, result.turns, result.checks[0].verdict) == (status, turns, "failed")


async def test_until_is_not_met_by_a_command_that_never_ran():
    for options in ({"permission_mode": "plan"}, {"disallowed_tools": ["Bash(true)"]}):
        result, _, _ = await work("done", until="true", **options)
        assert (result.status, result.checks[0].verdict) == ("check_failed", "not_run")
    with pytest.raises(TreadleError, match="until must be a command"):
        Agent(ScriptedModel([]), until=" ")


def test_the_headless_run_reports_on_stderr_and_in_json(server):
    server.play(Say("done"), bash("touch made"), Say("made"))
    run = treadle("-p", "Go.", "--until", "test -e made", "--allowedTools", "Bash", "--output-format", "json")
    (check,) = json.loads(run.stdout)["checks"]
    assert (run.returncode, check["verdict"], check["exit_code"], check["new_failures"]) == (0, "passed", 0, [])
    assert "treadle: Checked: `test -e made` passed." in run.stderr


def test_the_terminal_offers_the_check_and_shows_its_verdict(server, terminal, write):
    write("scripts/test", "#!/bin/sh\n").chmod(0o755)
    server.play(bash("touch made"), Say("Made it."))
    app = terminal("Go.", "--permission-mode", "auto")
    app.asks("Never in this project")
    app.press("Enter")
    app.sees("✓ Checked: `scripts/test` passed.")
