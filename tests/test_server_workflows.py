"""Workflows through the API, and tasks on Temporal's workers."""

import json
import os

import pytest
from support.processes import eventually, git
from support.server import Say, bash, use
from support.tasks import committed, done, reached
from support.temporal import Worker, running_temporal, temporal_program

from treadle import TreadleError
from treadle.core import extras

SHIP = """
description: Count, ask, and ship.
inputs: {name: {description: who}, times: 1}
steps:
  count: {run: "echo {{ inputs.name }} >> log.txt"}
  ask: {needs: count, approve: "Ship it?"}
  ship: {needs: ask, run: "printf shipped"}
"""
FILE = ".treadle/workflows/ship.yaml"


def steps_of(task):
    return {one["place"]: one["status"] for one in task["steps"]}


def say_yes(client, task):
    session = f"sessions/{task['id']}"
    reached(client, task, "waiting")
    client.post(f"{session}/answer", id=client.get(session)["asked"]["id"], text="Yes")


def test_workflows_are_listed_with_their_faults_and_read_only_inside_the_project(serve, write, project, tmp_path):
    write(FILE, SHIP)
    (outside := tmp_path / "private.yaml").write_text("steps: {a: {run: private words}}")
    write(".treadle/workflows/nested.yml", f"steps: {{a: {{workflow: {outside}}}}}")
    (project / ".treadle/workflows/linked.yaml").symlink_to(outside)
    client = serve()
    linked, nested, ship = client.get("workflows")
    assert ["not a file inside the project" in one["fault"] for one in (linked, nested)] == [True, True]
    assert [(one["name"], one["required"], one["default"]) for one in ship["inputs"]] == [
        ("name", True, None),
        ("times", False, 1),
    ]
    assert "Did you mean ship" in client.post("workflows", 404, workflow="shipp")["message"]
    client.post("workflows", 404, workflow="../../../private")
    assert (
        "deep"
        in client.post("workflows", 400, workflow="ship", inputs={"name": json.loads("[" * 99 + "]" * 99)})["message"]
    )
    assert "needs the input name" in client.post("workflows", 400, workflow="ship")["message"]
    assert (
        "holds a key" in client.post("workflows", 400, workflow="ship", inputs={"name": "ghp_" + "a1" * 18})["message"]
    )


def test_a_run_goes_on_after_a_restart_with_its_own_steps_and_its_approval(serve, write, project):
    write(FILE, SHIP)
    client = serve(None)  # it needs no model
    task = client.post("workflows", workflow="ship", inputs={"name": "$(touch x); 名"})
    assert steps_of(reached(client, task, "waiting")) == {"count": "done", "ask": "waiting", "ship": "pending"}
    client.stop()
    write(FILE, "steps: {other: {run: touch x}}")
    client = serve(None)
    say_yes(client, task)
    task = reached(client, task, "done", answer="shipped", clone=False)
    assert steps_of(task) == dict.fromkeys(("count", "ask", "ship"), "done")
    assert (project / "log.txt").read_text() == "$(touch x); 名\n"
    assert not (project / "x").exists()


def test_in_a_clone_a_run_leaves_a_branch_and_a_teams_user_is_asked_about_its_commands(team, project):
    committed(project, {FILE: SHIP})
    alice = team().of("alice")
    task = alice.post("workflows", workflow="ship", inputs={"name": "a"}, clone=True, mode="default")
    reached(alice, task, "waiting")
    assert alice.approve(f"sessions/{task['id']}")["call"]["input"]["command"] == "echo 'a' >> log.txt"
    assert eventually(lambda: steps_of(alice.get(f"tasks/{task['id']}"))["ask"] == "waiting")
    say_yes(alice, task)
    assert git("show", reached(alice, task, "done")["branch"] + ":log.txt") == "a\n"
    assert not (project / "log.txt").exists()


def test_with_temporal_the_workers_do_the_work(team, server, project, tmp_path, monkeypatch):
    pytest.importorskip("temporalio")
    if not temporal_program():
        (pytest.fail if os.environ.get("TREADLE_TEST_EVERYTHING") else pytest.skip)("temporal is not installed")
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    committed(project, {FILE: SHIP, "secret.txt": "private words"})
    git("init", "--quiet", "--bare", str(remote := tmp_path / "remote.git"))
    roles = {
        "fleet": {"projects": ["*"], "deny": ["Read(secret.txt)"]},
        "capped": {"projects": ["*"], "maxDailyBudgetUsd": 5},
        "guest": {"projects": ["*"]},
    }
    flags = ("--permission-mode", "auto")
    with (
        running_temporal(tmp_path) as address,
        Worker(tmp_path / "worker", address, remote, server.url, "a-key-of-the-workers-0123", *flags) as worker,
    ):
        temporal = {"address": address, "remote": str(remote), "roles": ["fleet", "capped"]}
        start = lambda: team(["Here."], {"temporal": temporal}, settings={"roles": roles})  # noqa: E731
        service = start()
        assert "maxDailyBudgetUsd" in service.of("bob", "capped").post("tasks", 403, prompt="Go.")["message"]
        assert done(service.of("carol", "guest"))["on_workers"] is False

        alice = service.of("alice", "fleet")
        server.play(use("Read", file_path="secret.txt"), Say("Too soon."), bash("echo 1 > b.txt"), Say("Done."))
        worker.wait_until_ready()
        task = done(alice, until="test -e b.txt")
        assert (task["on_workers"], task["answer"], git("show", f"{task['branch']}:b.txt")) == (True, "Done.", "1\n")
        assert "attempt#2/work: done" in worker.log
        assert "private words" not in str([one.body for one in server.requests])

        task = alice.post("workflows", workflow="ship", inputs={"name": "a"}, clone=True)
        other = alice.post("workflows", workflow="ship", inputs={"name": "b"}, clone=True)
        reached(alice, task, "waiting"), reached(alice, other, "waiting")
        alice.post(f"tasks/{other['id']}/cancel")
        reached(alice, other, "cancelled")
        service.stop()
        alice = start().of("alice", "fleet")
        say_yes(alice, task)
        task = reached(alice, task, "done", answer="shipped")
        assert git("show", f"{task['branch']}:log.txt") == "a\n"
        assert (worker.log.count("count: done"), worker.log.count("ship: done")) == (2, 1)


def test_without_the_temporal_extra_the_error_names_its_packages(serve, monkeypatch):
    monkeypatch.setattr(extras, "has_modules", lambda *modules: "temporalio" not in modules)
    with pytest.raises(TreadleError, match=r"needs Treadle's `temporal` extra: .* install .*temporalio"):
        serve((), {"temporal": {"address": "127.0.0.1:1", "remote": "code.git"}})
