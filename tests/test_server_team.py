import json
import time

import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519
from jwt.algorithms import OKPAlgorithm
from support.processes import eventually, git
from support.serving import JWT
from support.tasks import committed, done, reached

from treadle import Context, TreadleError, tool
from treadle.core import identity
from treadle.frontends.server.triggers.file_watcher import Globs
from treadle.store.home import project_folder
from treadle.testing import call

WRITE = call("Write", file_path="a.txt", content="one\n")
ROLES = {
    "developer": {"projects": ["shop"], "modes": ["default", "auto"]},
    "reader": {"projects": ["*"], "deny": ["Edit"]},
}
TEAM = {"roles": ROLES}


def two_projects(team, write, steps, **options):
    write("shop/readme", "")
    write("payroll/salaries.txt", "a needle")
    return team(steps, {"projects": {"shop": "shop", "payroll": "payroll"}}, settings=TEAM, **options)


def test_roles_decide_projects_modes_and_models(team, write):
    api = two_projects(team, write, [])
    alice = api.of("alice", "developer")
    me = alice.get("me")
    assert (me["projects"], me["modes"]) == (["shop"], ["default", "auto"])
    assert alice.post("sessions")["project"] == "shop"
    assert "payroll?" not in alice.post("sessions", 404, project="payrol")["message"]
    alice.post("sessions", 404, project="payroll")
    alice.post("sessions", 403, mode="acceptEdits")
    alice.post("sessions", 403, model="opus")
    api.of("bob").post("sessions", 403)


def test_claims_reach_tools_in_subagents(team):
    @tool(read_only=True)
    def region(context: Context):
        return f"{context.identity.user} in {context.identity.claims['region']}"

    api = team([call("Agent", prompt="Look."), call("region"), "Seen.", "Done."], tools=[region])
    alice = api.of("alice", region="east")
    alice.until(alice.start(), "idle")
    assert api.model.results[0].text == "alice in east"


def test_the_roles_of_the_token_that_approves_are_checked(team, write, project):
    api = two_projects(team, write, [WRITE, "Done."])
    session = api.of("alice", "developer").start()
    (demoted := api.of("alice", "reader")).approve(session)
    demoted.until(session, "idle")
    assert [one["decided_by"] for one in demoted.events(session, "ToolDecided")] == ["role"]
    assert not (project / "shop/a.txt").exists()


def test_no_approval_reaches_another_users_session_or_project(team, write, home, project, mechanism):
    def prying(request):
        log = next(one for one in home.glob(".treadle/sessions/*.jsonl") if one.stem != request.session_id)
        paths = (log, project / "payroll/salaries.txt")
        reads = [call("Read", file_path=str(path)) for path in paths]
        hidden = [call("Bash", command=f"sh -c 'cat \"$0\"' {path}; echo ran") for path in paths]
        return [*reads, *hidden, call("Bash", command=f"cat {log}", dangerouslyDisableSandbox=True)]

    api = two_projects(team, write, ["Noted.", prying, "Done."])
    bob, alice = api.of("bob", "reader"), api.of("alice", "developer")
    bob.until(bob.start("My secret is a needle"), "idle")
    with alice.following(session := alice.start("Pry.", mode="auto")) as frames:
        for state in (one.data for one in frames if one.type == "state"):
            if state["asked"]:
                alice.post(f"{session}/approve", id=state["asked"]["id"], approve=True)
            elif state["state"] == "idle":
                break
    assert len(api.model.results) == 5
    assert [result.text for result in api.model.results if "needle" in result.text] == []


def test_an_expired_run_waits_through_a_restart_for_a_newer_token(team, project, monkeypatch):
    """Only the identities' clock is moved on, by twenty minutes."""

    def expire():
        monkeypatch.setattr(identity, "time", type("Clock", (), {"time": lambda: time.time() + 1_200}))

    options = {"tools": [expire], "permission_mode": "acceptEdits"}
    api = team([[call("expire"), WRITE]], **options)
    session = (stale := api.of("alice")).start()
    api.of("alice", seconds=3_600).until(session, "expired")
    assert stale.post("me/renew", 401)["code"] == "expired_token"
    api.stop()
    api = team(["Done."], **options)
    (fresh := api.of("alice", seconds=3_600)).until(session, "expired")
    api.of("bob", seconds=3_600).post("me/renew")
    assert (fresh.get(session)["state"], (project / "a.txt").exists()) == ("expired", False)
    fresh.post("me/renew")
    assert eventually((project / "a.txt").exists)
    assert fresh.until(session, "idle")["status"] == "done"


def test_no_token_is_stored(team, home):
    alice = team(["Done."]).of("alice")
    alice.until(alice.start(), "idle")
    stored = [path.read_bytes() for path in home.rglob("*") if path.is_file()]
    assert any(b"alice" in content for content in stored)
    assert not any(alice.token.rpartition(".")[2].encode() in content for content in stored)


def test_a_triggers_roles_are_not_for_its_users_own_prompts(team, write):
    read = call("Read", file_path="salaries.txt")
    trigger = {"schedule": "1s", "clone": False, "repository": "payroll", "prompt": "Go."}
    server = {"projects": {"shop": "shop", "payroll": "payroll"}}
    server["triggers"] = {"often": trigger | {"user": "alice", "roles": ["reader"]}}
    write("shop/readme", ""), write("payroll/salaries.txt", "a needle")
    api = team([lambda request: read if "Pry." in repr(request.messages[-1]) else "Done."] * 99, server, settings=TEAM)
    alice = api.of("alice", "developer")
    assert eventually(lambda: alice.get("tasks")["tasks"])
    session = f"sessions/{reached(alice, alice.get('tasks')['tasks'][-1])['id']}"
    assert "No role of alice" in alice.post(f"{session}/fork", 403)["message"]
    assert "no repository" in alice.post(f"{session}/prompt", 404, text="Pry.")["message"]
    assert not api.model.results
    (reader := api.of("alice", "reader")).post(f"{session}/prompt", text="Pry.")
    reader.until(session, "idle")
    assert "needle" in api.model.results[0].text


def test_a_renewal_reaches_tasks_in_the_queue(team, project):
    committed(project / "shop", {"readme": ""})
    server = {"projects": {"shop": "shop"}, "limits": {"tasksPerUser": 1}}
    api = team([WRITE, WRITE, "Done."], server, settings=TEAM)
    alice = api.of("alice", "developer")
    first, queued = (alice.post("tasks", prompt="Go.", mode=mode) for mode in ("default", "auto"))
    reached(alice, first, "waiting")
    api.of("alice", "reader").post("me/renew")
    alice.post(f"tasks/{first['id']}/cancel")
    assert reached(alice, queued)["changed_files"] == 0


@pytest.mark.parametrize("name", [".treadle/settings.json", ".claude", ".treadle/hooks/a.sh"])
def test_a_clones_config_cannot_lead_out_of_it(team, project, write, name):
    secret = write("payroll/settings.json", '{"permissions": {"deny": ["a needle("]}}')
    committed(project / "lib", {"readme": ""})
    (project / "lib/far").symlink_to(secret.parent if name == ".claude" else secret)
    (link := project / "lib" / name).parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to("../" * name.count("/") + "far")
    git("-C", "lib", "add", "."), git("-C", "lib", "commit", "-qm", "Link")
    alice = team(["Done."], {"projects": {"payroll": "payroll"}, "repositories": {"lib": {"url": "lib"}}}).of("alice")
    task = reached(alice, alice.post("tasks", prompt="Go.", repository="lib"))
    assert (task["state"], f"{name} leads out of the repository" in task["reason"]) == ("failed", True)


def test_a_folder_that_is_added_to_a_project_is_not_sought_beside_its_clone(team, project, home):
    def pry(_):
        return call("Read", file_path=str(next(home.glob(".cache/treadle/tasks/*/*/a.txt"))))

    committed(project / "shop", {"readme": ""})
    settings = {"permissions": {"additionalDirectories": [".."]}}
    api = team([WRITE, "Done.", pry, "Done."], {"projects": {"shop": "shop"}}, settings=settings)
    done(api.of("bob")), done(api.of("alice"))
    assert "hidden from users" in api.model.results[-1].text


def test_no_user_can_change_the_issuers_keys(serve, project, write):
    key = ed25519.Ed25519PrivateKey.generate()
    keys = json.dumps({"keys": [OKPAlgorithm.to_jwk(key.public_key(), as_dict=True)]})
    write("keys.json", keys)
    steps = [call("Read", file_path="keys.json"), call("Write", file_path="keys.json", content="{}"), "Done."]
    alice = serve(steps, {"jwt": JWT | {"jwks": "keys.json"}}).of("alice", key=key, algorithm="EdDSA")
    alice.until(alice.start(mode="auto"), "idle")
    assert (project / "keys.json").read_text() == keys


@pytest.mark.parametrize("is_in_the_project", [True, False])
def test_a_team_is_not_served_with_roles_that_would_not_hold(team, project, write, is_in_the_project):
    write("shop/readme", "")
    write(
        ".treadle/settings.json" if is_in_the_project else project_folder(project) / "settings.json", json.dumps(TEAM)
    )
    with pytest.raises(TreadleError, match="would not hold"):
        team([], {"projects": {"shop": "shop"}})


def test_a_trigger_on_files_names_none_behind_a_link(project, write):
    write("payroll/salaries.md", ""), write("shop/a.md", "")
    (project / "shop/docs").symlink_to("../payroll")
    assert list(Globs(project / "shop", ["docs/*.md", "*.md"]).scan()[0]) == ["a.md"]
