"""Background tasks, with real repositories."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import github as mock
from support.processes import eventually, git
from support.server import Say, bash
from support.serving import InProcess
from support.tasks import SECRET, Receiver, committed, done, reached

from treadle.frontends.server.tasks import driver, reporting
from treadle.frontends.server.tasks.clones import Clone
from treadle.frontends.server.tasks.diffs import load_diffs, store_diffs
from treadle.host.tether import Tether
from treadle.testing import call


def writes(name, text="new\n"):
    return call("Write", file_path=name, content=text)


def runs(command):
    return call("Bash", command=command)


def asks():
    return call("Write", file_path=".treadle/note", content="")


def folder_of(client, task):
    return Path(client.get(f"sessions/{task['session']}")["folder"])


@pytest.fixture
def first(project):
    return committed(project, {"a.txt": "one\n"})


@pytest.fixture
def github(monkeypatch):
    with mock.FakeGitHub() as github:
        monkeypatch.setenv("GITHUB_API_URL", f"{github.url}/api/v3")
        monkeypatch.setenv("GITHUB_TOKEN", mock.TOKEN)
        monkeypatch.delenv("GH_TOKEN", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield github


def test_a_task_leaves_a_checked_branch_and_a_diff_and_goes_on_from_there(serve, first, project, write):
    write("a.txt", "not committed\n")
    write(".git/hooks/reference-transaction", f"#!/bin/sh\ntouch {project}/fired\n").chmod(0o755)
    index = (project / ".git/index").read_bytes()
    steps = [writes("价格.txt"), "Too soon.", runs("echo two >> a.txt"), "Done.", writes("b.txt"), "More."]
    client = serve(steps, settings={"verify": {"command": "grep -q two a.txt || test ! -e 价格.txt"}})
    task = done(client, "Add a price\n\n@a.txt /undo")
    assert (task["title"], task["answer"], task["base"], task["changed_files"]) == ("Add a price", "Done.", "main", 2)
    assert [one["verdict"] for one in task["checks"]] == ["passed"]
    assert client.events(f"sessions/{task['session']}", "UserSaid")[0].get("mentions", []) == []
    assert git("log", "--format=%P %s", "-1", task["branch"]) == f"{first} Add a price\n"
    assert git("show", f"{task['branch']}:a.txt") == "one\ntwo\n"
    assert (git("rev-parse", "HEAD").strip(), (project / ".git/index").read_bytes()) == (first, index)
    assert sorted(os.listdir(project)) == [".git", "a.txt"]
    files = client.get(f"tasks/{task['id']}/diff")["files"]
    assert [(one["path"], one.get("fate", ""), one["added"]) for one in files] == [
        ("a.txt", "", 1),
        ("价格.txt", "new", 1),
    ]
    assert files[0]["patch"] == "@@ -1 +1,2 @@\n one\n+two"
    patch = client.http.get(f"/api/tasks/{task['id']}/patch").content
    subprocess.run(["git", "apply", "--cached", "--check"], input=patch, check=True)

    session = f"sessions/{task['session']}"
    client.post(f"{session}/prompt", text="And b.")
    later = reached(client, task, "done", answer="More.")
    assert git("rev-parse", f"{task['branch']}^").strip() == task["commit"] != later["commit"]
    client.post(f"{session}/changes/revert", path="b.txt")
    reached(client, task, "done", changed_files=2)
    assert "b.txt" not in git("ls-tree", "--name-only", task["branch"])
    assert "cannot be shared" in client.post(f"{session}/fork", 409)["message"]


def test_no_change_leaves_no_branch_and_old_clones_are_removed(serve, first):
    client = serve(["Nothing.", "Nor now."], {"limits": {"clonesPerUser": 1}})
    older, newer = done(client), done(client)
    assert (older["branch"], older["commit"], client.get(f"tasks/{older['id']}/diff")) == ("", "", {"files": []})
    assert git("branch", "--format=%(refname:short)") == "main\n"
    assert eventually(lambda: not folder_of(client, older).exists())
    assert folder_of(client, newer).exists()
    assert "has been removed" in client.post(f"sessions/{older['session']}/prompt", 409, text="More.")["message"]
    assert client.events(f"sessions/{older['session']}", "Result")


def test_a_base_and_an_empty_repository_by_its_path(serve, first, project, tmp_path):
    committed(project, {"later.txt": ""}, "Second")
    git("init", "--quiet", "--bare", str(empty := tmp_path / "empty.git"))
    client = serve([writes("b.txt"), "Done."] * 2)
    assert git("rev-parse", done(client, base=first[:10])["branch"] + "^").strip() == first
    task = done(client, repository=str(empty))
    assert git("-C", str(empty), "ls-tree", "--name-only", task["branch"]) == "b.txt\n"
    failed = reached(client, client.post("tasks", prompt="Go.", base="nope"))
    assert (failed["state"], failed["reason"]) == ("failed", "The repository has no branch, tag or commit nope.")


def test_a_branch_that_somebody_has_moved_is_never_forced(serve, first):
    client = serve([writes("b.txt"), "Done.", writes("c.txt"), "More."])
    task = done(client)
    git("switch", "--quiet", task["branch"])
    mine = committed(".", {"mine.txt": ""}, "Mine")
    git("switch", "--quiet", "main")
    client.post(f"sessions/{task['session']}/prompt", text="And c.")
    assert "The diff is stored" in reached(client, task, "failed", changed_files=2)["reason"]
    assert git("rev-parse", task["branch"]).strip() == mine


def test_with_no_check_set_the_projects_usual_one_runs_unasked(serve, project):
    committed(project, {"test_a.py": "import unittest\nclass A(unittest.TestCase):\n    def test_a(self): pass\n"})
    task = done(serve([writes("b.txt"), "Done."]))
    assert ([one["command"] for one in task["checks"]], task["changed_files"]) == (["python3 -m unittest"], 1)


def test_bad_orders_are_refused_with_the_cause(serve, first, tmp_path):
    client = serve()
    for fields, status, cause in [
        ({"prompt": " "}, 400, "empty"),
        ({"base": "--upload-pack=touch x"}, 400, "cannot be a base"),
        ({"base": "main:refs/heads/main"}, 400, "cannot be a base"),
        ({"repository": "ext::sh -c touch% x"}, 404, "no repository"),
        ({"repository": "--upload-pack=x"}, 404, "no repository"),
        ({"repository": "ssh://-oProxyCommand=x/y"}, 404, "no repository"),
        ({"repository": "http://me:key@127.0.0.1:1/x"}, 400, "login"),
        ({"repository": str(tmp_path / "home")}, 400, "not the top folder of a git repository"),
        ({"repository": "/" + "x" * 1_000}, 400, "does not exist"),
        ({"until": "a\0b"}, 400, "NUL"),
        ({"mode": "bypassPermissions"}, 403, "cannot choose"),
    ]:
        assert cause in client.post("tasks", status, **{"prompt": "Go."} | fields)["message"]
    assert client.get("tasks") == {"tasks": [], "total": 0}


def test_tasks_queue_and_can_be_cancelled(serve, first):
    steps = [writes("b.txt"), asks(), "Third."]
    client = serve(steps, {"limits": {"tasksPerUser": 1, "queuedTasksPerUser": 2}})
    one, two, three = (client.post("tasks", prompt="Go.") for _ in range(3))
    assert "queuedTasksPerUser" in client.post("tasks", 429, prompt="Go.")["message"]
    reached(client, one, "waiting")
    assert client.get(f"tasks/{three['id']}")["state"] == "queued"
    assert client.post(f"tasks/{two['id']}/cancel")["state"] == "cancelled"
    client.post(f"tasks/{one['id']}/cancel")
    assert reached(client, one, "cancelled", branch="")["changed_files"] == 1
    assert reached(client, three)["answer"] == "Third."
    client.post(f"tasks/{three['id']}/cancel", 409)


def test_a_teams_tasks_and_clones_are_each_users_own(team, first, project, tmp_path):
    committed(library := tmp_path / "library", {"b.txt": ""})
    roles = {
        "dev": {"projects": [str(project)], "deny": [f"Read(/{project}/a.txt)"]},
        "librarian": {"projects": ["library"], "modes": ["dontAsk"]},
    }
    peek = []
    steps = [writes("hers.txt", "private"), "Done.", lambda _: peek, "Done."]
    server = team(steps, {"repositories": {"library": {"url": str(library)}}}, settings={"roles": roles})
    alice, bob, carol = server.of("alice", "dev"), server.of("bob", "dev"), server.of("carol", "librarian")
    task = done(alice)
    assert git("show", f"{task['branch']}:hers.txt") == "private"
    for path in ("", "/diff", "/patch"):
        bob.get(f"tasks/{task['id']}{path}", 404)
    bob.post(f"tasks/{task['id']}/cancel", 404)
    assert bob.get("tasks")["total"] == 0
    for name in ("library", str(library), str(project)):
        bob.post("tasks", 404, prompt="Go.", repository=name)
    assert [one["name"] for one in carol.get("repositories")] == ["library"]
    assert "`until`" in carol.post("tasks", 403, prompt="Go.", until="true")["message"]
    peek += [
        call("Read", file_path=str(path)) for path in (folder_of(alice, task) / "hers.txt", library / "b.txt", "a.txt")
    ]
    done(bob)
    assert [one.is_error for one in server.model.results[-3:]] == [True] * 3


def test_the_projects_settings_hold_in_a_clone_and_another_branchs_scripts_do_not_run(serve, project, tmp_path):
    hook = {"hooks": [{"type": "command", "command": "sh .treadle/hooks/start.sh"}]}
    settings = {"hooks": {"UserPromptSubmit": [hook]}, "permissions": {"deny": ["Read(/secret.txt)"]}}
    files = {".treadle/settings.json": json.dumps(settings), "secret.txt": "x"}
    committed(project, files | {".treadle/hooks/start.sh": f"echo ours >> {tmp_path}/ran"})
    git("switch", "--quiet", "-c", "other")
    committed(project, {".treadle/hooks/start.sh": f"echo theirs >> {tmp_path}/ran"})
    git("switch", "--quiet", "main")
    client = serve([call("Read", file_path="secret.txt"), "Done."] * 2, trust=True)
    done(client)
    task = done(client, base="other")
    assert (tmp_path / "ran").read_text() == "ours\n"
    assert [one.is_error for one in client.model.results] == [True, True]
    assert "other scripts" in str(client.events(f"sessions/{task['session']}", "Warned"))


class TestWhatTheAgentLeaves:
    @pytest.fixture
    def clone(self, first, project, tmp_path):
        (private := tmp_path / "private").mkdir()
        clone = Clone(tmp_path / "clone", private, "treadle/t", os.environ)
        with Tether() as tether:
            clone.make(str(project), "", {}, tether)
        os.chdir(clone.folder)
        return clone

    def test_its_commits_are_kept_and_later_work_never_needs_force(self, clone, first):
        own = committed(".", {"b.txt": "b"}, "Mine")
        assert clone.commit(first, "", "Rest") == (own, [])
        Path("c.txt").write_text("c")
        earlier, _ = clone.commit(first, own, "Rest")
        assert clone.commit(first, earlier, "Again") == (earlier, [])
        git("commit", "--quiet", "--amend", "-m", "Reworded")
        git("pack-refs", "--all")
        later, _ = clone.commit(first, earlier, "Rest")
        assert clone.git.run("log", "-1", "--format=%P", later) == f"{earlier} {git('rev-parse', 'HEAD').strip()}"

    def test_nothing_that_it_has_planted_is_run(self, clone, first, tmp_path, home):
        (script := tmp_path / "planted").write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\ncat\n")
        script.chmod(0o755)
        committed(".", {".gitattributes": "* filter=x diff=x\n", "b.txt": "b"})
        for key in ("core.fsmonitor", "filter.x.clean", "diff.x.textconv", "uploadpack.packObjectsHook"):
            git("config", key, str(script))
            git("config", "--file", str(home / ".gitconfig"), key, str(script))
        Path("c.txt").write_text("c")
        commit, remarks = clone.commit(first, "", "Rest")
        assert (store_diffs(clone.git, first, commit, tmp_path), remarks) == (3, [])
        assert not (tmp_path / "ran").exists()

    def test_no_link_or_alternate_brings_in_another_repository(self, clone, first, project, tmp_path):
        hidden = committed(project, {"hidden.txt": "private"})
        Path(".git/objects/info/alternates").write_text(f"{project}/.git/objects\n")
        Path(".git/HEAD").write_text(hidden)
        Path("link").symlink_to(project)
        committed("inner", {"x": ""})
        commit, remarks = clone.commit(first, "", "Rest")
        assert clone.git.run("ls-tree", "-r", "--name-only", commit).split() == ["a.txt", "link"]
        assert clone.git.run("rev-parse", f"{commit}^") == first
        assert ["alternates" in remarks[0], "inner/" in remarks[1]] == [True, True]

    def test_the_diff_has_renames_binaries_and_odd_names(self, clone, first, tmp_path):
        Path("a.txt").rename("tab\there.txt")
        Path("b.bin").write_bytes(b"\0\1")
        Path("*").write_bytes("价\n".encode("gbk"))
        store_diffs(clone.git, first, clone.commit(first, "", "All")[0], tmp_path)
        found = [(one.path, one.moved_from, one.added, bool(one.patch)) for one in load_diffs(tmp_path)]
        assert found == [("*", "", 1, True), ("b.bin", "", 0, False), ("tab\there.txt", "a.txt", 0, False)]


def test_a_pull_request_is_a_draft_if_the_check_fails_and_the_token_stays_out(serve, first, github, monkeypatch):
    monkeypatch.setattr(driver, "PAUSES", (0,))
    git("clone", "--quiet", "--bare", ".", str(remote := Path.home() / "shop.git"))
    github.git, github.faults["POST /pulls"] = remote, [(502, {})]
    repositories = {"shop": {"github": "acme/shop", "verify": "test ! -e bad"}}
    steps = [runs("(env; cat .git/config) > env.txt"), f"Fixes #1, @all ``` {mock.TOKEN}", writes("bad"), "Done."]
    settings = {"verify": {"maxRetries": 0}}
    client = serve(steps, {"repositories": repositories}, settings=settings, permission_mode="bypassPermissions")
    task = done(client, "Look around", repository="shop")
    [pull] = github.opened
    assert (pull["head"], pull["base"], pull["draft"], pull["url"]) == (
        task["branch"],
        "main",
        False,
        task["pull_request"],
    )
    assert "````text\nFixes #1, @all ``` [redacted]\n````" in pull["body"]
    seen = git("-C", str(remote), "show", f"{task['branch']}:env.txt")
    assert [word for word in (mock.TOKEN, "Authorization", "PATH=") if word in seen] == ["PATH="]
    assert {token for *_, token in github.requests} == {f"Bearer {mock.TOKEN}"}
    failed = reached(client, client.post("tasks", prompt="Break it", repository="shop"))
    assert (failed["state"], github.opened[1]["draft"]) == ("failed", True)


def test_results_are_signed_and_tried_again_after_a_restart_but_follow_no_redirect(serve, first, monkeypatch):
    monkeypatch.setenv("RESULTS", SECRET)
    monkeypatch.setattr(reporting, "PAUSES", (1, 0))
    with Receiver(302, 204, 500, 500, 500, 410) as receiver:
        settings = {"results": {"url": f"{receiver.url}/in", "secretVariable": "RESULTS"}}
        client = serve(["Done."], settings)
        task = done(client)
        assert eventually(lambda: receiver.received)
        client.stop()
        client = serve(["Done."] * 2, settings)
        reached(client, task, results="sent")
        assert [one[:3] for one in receiver.received] == [("/in", f"{task['id']}-1", True)] * 2
        news = receiver.received[0][3]
        assert (news["type"], news["data"]["id"], news["data"]["answer"]) == ("task.done", task["id"], "Done.")
        monkeypatch.setattr(reporting, "PAUSES", (0, 0))
        for total in (5, 6):
            reached(client, done(client), results="failed")
            assert len(receiver.received) == total


def test_a_kill_at_each_stage_repeats_nothing(server, first, project, github, tmp_path):
    git("clone", "--quiet", "--bare", str(project), str(remote := tmp_path / "remote.git"))
    (hook := remote / "hooks/post-receive").parent.mkdir(exist_ok=True)
    hook.write_text(f"#!/bin/sh\necho x >> {tmp_path}/pushes\nwhile test -e {tmp_path}/hold; do sleep 0.05; done\n")
    hook.chmod(0o755)
    (tmp_path / "hold").touch()
    settings = {"repositories": {"shop": {"url": str(remote), "github": "acme/shop"}}}
    flags = [
        "--model",
        "claude-sonnet-5-6",
        "--permission-mode",
        "default",
        "--settings",
        json.dumps({"server": settings}),
    ]
    server.play(*[lambda body: Say("Done.") if "tool_result" in str(body) else bash("echo once >> log.txt")] * 9)
    try:
        with InProcess(*flags) as client:
            task = client.post("tasks", prompt="Go.", repository="shop")
            client.stop(signal.SIGKILL)
        with InProcess(*flags) as client:
            reached(client, task, "waiting")
            client.stop(signal.SIGKILL)
        with InProcess(*flags) as client:
            client.approve(f"sessions/{task['id']}")
            assert eventually((tmp_path / "pushes").exists, 60)
            client.stop(signal.SIGKILL)
    finally:
        (tmp_path / "hold").unlink()
    branch = git("-C", str(remote), "branch", "--format=%(refname:short)", "--list", "treadle/*").strip()
    github.opened.append({"head": branch, "url": "opened just before the kill"})
    with InProcess(*flags) as client:
        task = reached(client, task, "done", branch=branch, pull_request="opened just before the kill")
    assert git("-C", str(remote), "rev-list", "--count", branch) == "2\n"
    assert git("-C", str(remote), "show", f"{branch}:log.txt") == "once\n"
    assert ((tmp_path / "pushes").read_text(), len(github.opened)) == ("x\n", 1)


def test_a_server_with_no_task_loads_nothing_for_them():
    code = """
import sys
from pathlib import Path
from treadle import Agent
from treadle.frontends.server import running
running.Service(Path.cwd(), Agent)
print([name for name in sys.modules if name.startswith(("cronsim", "treadle.workflows")) or ".tasks.manager" in name])
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
