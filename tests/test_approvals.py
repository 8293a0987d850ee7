import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.processes import treadle

from treadle import Agent, Always
from treadle.testing import ScriptedModel, call


def asks_about(command, answer=False, *, cwd=".", resume=None):
    asked = []
    model = ScriptedModel([call("Bash", command=command), "done"])
    Agent(model, cwd=cwd, approve=lambda request: asked.append(request) or answer).run_sync("Go.", resume=resume)
    return bool(asked)


@pytest.mark.parametrize(
    ("scope", "expected"),
    [(Always.SESSION, [False, True, True]), (Always.PROJECT, [False, False, True]), (Always.EVERYWHERE, [False] * 3)],
)
def test_how_far_always_reaches(write, home, project, scope, expected):
    other = write("../other/x", "").parent
    assert asks_about("TOKEN=fake-secret touch a", scope)
    later = [asks_about("touch b", resume="latest"), asks_about("touch c"), asks_about("touch d", cwd=other)]
    assert later == expected
    stored = [json.loads(path.read_text()) for path in home.rglob("settings.json")]
    assert stored == [{"permissions": {"allow": ["Bash(touch *)"]}}] * (scope is not Always.SESSION)
    assert not list(project.glob(".*"))


def test_a_stored_rule_holds_for_the_same_agents_next_session():
    asked = []
    model = ScriptedModel([call("Bash", command="touch a"), "done"] * 2)
    agent = Agent(model, approve=lambda request: asked.append(request) or Always.PROJECT)
    agent.run_sync("Go.")
    agent.run_sync("Go.")
    assert len(asked) == 1


def test_always_stores_nothing_for_a_push(home, caplog):
    assert asks_about("git push", Always.EVERYWHERE)
    assert asks_about("git push", resume="latest")
    assert (list(home.rglob("settings.json")), "only this once" in caplog.text) == ([], True)


def test_check_says_which_rule_in_which_file_decides(write, project):
    path = write("~/.claude/settings.json", json.dumps({"permissions": {"deny": ["Bash(touch *)", "Read(.env)"]}}))
    told = treadle("permissions", "check", "Bash(ls && sh -c 'touch m')").stdout
    assert told.startswith(f"deny: The rule Bash(touch *) in {path} denies it.")
    assert "allow ls" in told
    assert "would store Bash(make test *)" in treadle("permissions", "check", "Bash(make test)").stdout
    calls = ("Read(.env)", "Edit(a)", "Read(/)", "WebFetch(https://pypi.org/x)", "Bash(make)", "Bash(git push)")
    found = [treadle("permissions", "check", one, "--permission-mode", "auto").stdout.split(":")[0] for one in calls]
    assert found == ["deny", "allow", "ask", "allow", "allow", "ask"]
    assert "like a rule" in treadle("permissions", "check", "git push").stderr
    assert not list(project.iterdir())


def test_rules_are_added_side_by_side_listed_and_removed():
    rules = [f"Bash(tool{number} *)" for number in range(6)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda rule: treadle("permissions", "allow", rule), rules))
    treadle("permissions", "remove", rules[0])
    assert sorted(line[6:].split("  ")[0] for line in treadle("permissions").stdout.splitlines()) == rules[1:]
    assert [treadle("permissions", *words).returncode for words in (["deny", "Bash(open"], ["remove", "X"])] == [2, 1]


@pytest.mark.parametrize("name", [".mcp.json", ".claude/hooks/start.sh"])
def test_trust_ends_when_a_server_or_a_hooks_script_changes(write, name):
    write(".claude/settings.json", json.dumps({"permissions": {"allow": ["Bash"]}}))
    write(name, '{"first": 1}')
    assert '"first"' in treadle("trust").stdout
    assert not asks_about("touch a")
    write(name, '{"second": 2}')
    assert asks_about("touch a")
