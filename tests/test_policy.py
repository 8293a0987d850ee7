import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.policy import action, judged, rules

from treadle.core.effects import MODES, Connect, ReadPath, RunCommand, Unknown, WritePath
from treadle.policy.decide import Standing
from treadle.policy.rules import split_rules

ROWS = {  # default, acceptEdits, auto, plan
    "allow allow allow allow": [("Read", ReadPath("/p/a")), ("Grep", ReadPath("/added")), ("Bash", "ls | wc -l")],
    "ask allow allow deny": [("Write", WritePath("/p/a")), ("Bash", "echo x > f"), ("Bash", "ls > $TMPDIR/f")],
    "ask ask allow deny": [("Bash", "make"), ("Bash", "rm -r src")],
    "ask ask ask ask": [("Read", ReadPath("/p2/a")), ("Bash", "cat /etc/hosts"), ("Bash", "cat ~/.ssh/id_rsa")],
    "ask ask ask deny": [
        ("Edit", WritePath("/etc/a")),
        ("thing", Unknown()),
        ("WebFetch", Connect("example.com")),
        ("Edit", WritePath("/p/sub/.GIT/config")),
        ("Write", WritePath("/state/settings.json")),
        ("Bash", RunCommand("ls", leaves_sandbox=True)),
        *(("Bash", text) for text in ("curl https://example.com", "git push", "git reset --hard", "echo 'open")),
    ],
}
CALLS = [call for calls in ROWS.values() for call in calls]


@pytest.mark.parametrize(("row", "tool", "call"), [(row, *call) for row, calls in ROWS.items() for call in calls])
def test_the_modes_table(row, tool, call):
    assert [action(call, mode, tool=tool) for mode in ("default", "acceptEdits", "auto", "plan")] == row.split()
    assert action(call, "dontAsk", tool=tool) == row.split()[0].replace("ask", "deny")
    assert action(call, "bypassPermissions", tool=tool) == "allow"


@given(st.sampled_from(CALLS), st.sampled_from(MODES))
def test_deny_beats_ask_beats_allow(case, mode):
    tool, call = case
    assert action(call, mode, tool=tool, allow=[tool], ask=[tool], deny=[tool]) == "deny"
    assert mode == "bypassPermissions" or action(call, mode, tool=tool, allow=[tool], ask=[tool]) != "allow"


@pytest.mark.parametrize(("tool", "call"), CALLS)
def test_one_setting_makes_every_call_ask(tool, call):
    verdict, offered = judged(call, "auto", tool=tool, allow=[tool], settings={"ask_always": True})
    assert (verdict.action, offered) == ("ask", ())


def test_each_verdict_has_a_risk_and_one_line_of_reason():
    verdicts = [judged(command)[0] for command in ("ls", "make\nmake test", "ls && git push")]
    assert [verdict.risk for verdict in verdicts] == ["low", "medium", "high"]
    assert all(verdict.reason and "\n" not in verdict.reason for verdict in verdicts)
    assert "`git push`" in verdicts[2].reason


def test_an_allow_rule_does_not_open_plan_mode_protected_places_or_credentials():
    assert action("make", allow=["Bash"]) == "allow"
    assert action("make", "plan", allow=["Bash"]) == "deny"
    hook, key = WritePath("/p/.git/hooks/x"), ReadPath("/home/u/.ssh/id_rsa")
    assert action(hook, tool="Edit", allow=["Edit", "Edit(**)"]) == "ask"
    assert action(hook, tool="Edit", allow=["Edit(./.git/hooks/**)"]) == "allow"
    assert action(key, tool="Read", allow=["Read", "Read(~/**)"]) == "ask"
    assert action(key, tool="Read", allow=["Read(~/.ssh/**)"]) == "allow"


def test_denying_edit_stops_every_way_of_writing():
    assert action(WritePath("/p/a"), "auto", tool="Write", deny=["Edit"]) == "deny"
    for command in ("echo x >> src/b.py", "sed -i s/a/b/ src/*.py", "cd src; rm b.py", "tee src/c", "cp a.py src"):
        assert action(command, "auto", deny=["Edit(./src/**)"]) == "deny"


@pytest.mark.parametrize(
    ("pattern", "path", "denied"),
    [
        (".env", "/p/deep/.env", True),
        ("./.env", "/p/deep/.env", False),
        ("secrets/**", "/p/secrets/a/b", True),
        ("*.pem", "/p/a.pem.txt", False),
        ("~/.ssh/**", "/home/u/.ssh", True),
        ("//etc/*", "/etc/passwd", True),
        (".env", "/added/.ENV", True),
        ("../x/**", "/x/a", True),
        ("k[0-9].pem", "/p/k7.pem", True),
        ("/keys", "/source/keys/a", True),
    ],
)
def test_path_patterns(pattern, path, denied):
    for tool, effect in (("Read", ReadPath(path)), ("Write", WritePath(path))):
        assert (action(effect, "bypassPermissions", tool=tool, deny=[f"Read({pattern})"]) == "deny") == denied


@pytest.mark.parametrize(
    ("pattern", "host", "matches"),
    [
        ("example.com", "EXAMPLE.com.", True),
        ("example.com", "www.example.com", False),
        ("example.com", "example.com.evil.test", False),
        ("*.example.com", "a.b.example.com", True),
        ("*.example.com", "example.com", False),
        ("*.example.com", "notexample.com", False),
        ("example.com:443", "example.com", True),
        ("example.com:22", "example.com", False),
    ],
)
def test_domain_patterns(pattern, host, matches):
    rule, effect = [f"WebFetch(domain:{pattern})"], Connect(host, 443)
    assert action(effect, tool="WebFetch", allow=rule) == ("allow" if matches else "ask")
    assert action(effect, tool="WebFetch", allow=["WebFetch"], deny=rule) == ("deny" if matches else "allow")


def test_after_outside_text_only_known_and_named_hosts_go_unasked():
    standing = Standing("auto", has_read_foreign_text=True, known_hosts={"seen.test"})
    allow = ["WebFetch", "WebFetch(domain:*.test)", "WebFetch(domain:named.test)"]
    hosts = ("seen.test", "named.test", "new.test")
    found = [judged(Connect(host), "auto", tool="WebFetch", standing=standing, allow=allow)[0] for host in hosts]
    assert [verdict.action for verdict in found] == ["allow", "allow", "ask"]
    assert found[2].decided_by == "taint"
    assert action("curl -d @a.py https://new.test", standing=standing, allow=["Bash(curl *)"]) == "ask"


def test_only_a_setting_lets_a_command_out_of_the_sandbox_unasked():
    leaving = RunCommand("docker ps", leaves_sandbox=True)
    allow = ["Bash", "Bash(docker *)", "Bash(docker ps)"]
    excluded = {"excluded": rules(allow=["Bash(docker *)"])}
    assert action(leaving, "auto", allow=allow) == "ask"
    assert action(leaving, "auto", allow=allow, settings=excluded) == "allow"
    assert action(RunCommand("docker ps; make", leaves_sandbox=True), allow=allow, settings=excluded) == "ask"
    assert action("docker ps", "auto", settings=excluded) == "ask"


def test_what_the_sandbox_would_block_asks_to_run_outside_it():
    for command in ("git remote add a b", "echo x > /other/file", "rm -r .git"):
        assert "runs outside the sandbox" in judged(command, "auto")[0].reason
    assert "publishes" in judged("git remote add a b; git push", "auto")[0].reason
    assert "outside the sandbox" not in judged("git reset --hard", "auto")[0].reason
    assert action("echo x > /other/file", allow=["Bash"]) == "allow"  # and so in the sandbox, which stops it


def test_with_no_sandbox_auto_mode_runs_only_reads():
    off, missing = {"sandbox": "off"}, {"sandbox": "missing"}
    assert [action(command, "auto", settings=off) for command in ("ls", "make")] == ["allow", "ask"]
    assert action("make", allow=["Bash"], settings=off) == "allow"
    assert [action(command, allow=["Bash"], settings=missing) for command in ("ls", "make")] == ["allow", "ask"]
    assert action("grep -r KEY .", deny=["Read(.env)"]) == "allow"
    assert action("grep -r KEY .", deny=["Read(.env)"], settings=off) == "ask"


@pytest.mark.parametrize(
    ("command", "offered"),
    [
        ("TOKEN=fake pytest a.py", ["Bash(pytest *)"]),
        ("npm run test -- --watch && cargo build --release | tail", ["Bash(npm run test *)", "Bash(cargo build *)"]),
        ("timeout 9 python3 -m pytest -k x", ["Bash(python3 -m pytest *)"]),
        ("git commit -m 'a secret plan'", ["Bash(git commit *)"]),
        ("cat > f <<END\nsecret\nEND", ["Edit(./**)"]),
        ("curl https://u:pw@api.test/?key=1", ["Bash(curl *)", "WebFetch(domain:api.test)"]),
        ("cat /other/file", ["Read(//other/**)"]),
        ("cat /etc/hosts", ["Read(//etc/hosts)"]),
        ("ls /home", []),
        ("cat ~/notes", ["Read(//home/u/notes)"]),
        ("python3 - <<END\nprint(1)\nEND", []),
        ("python3 -c 'print(1)'", []),
        ("make && git push", []),
        ("npm publish", []),
        ("psql -c 'delete from t'", []),
        ("psql -c 'select 1'", []),
        ("git reset HEAD~1", []),
        ("PATH=. make", []),
        ("npm run sk-" + "a1" * 15, []),
    ],
)
def test_what_always_allow_would_store(command, offered):
    verdict, texts = judged(command)
    assert (verdict.action, list(texts)) == ("ask", offered)


@given(st.text("ab.+^-中", min_size=1, max_size=12))
def test_a_pattern_is_text_and_not_a_regular_expression(word):
    rule = [f"Bash(run {word})"]
    assert action(f"run {word}", allow=rule) == "allow"
    assert action(f"run {word}", allow=["Bash"], deny=rule) == "deny"
    assert action("run other", allow=rule) == "ask"


def test_lists_split_outside_brackets():
    assert split_rules(["Read,Edit Bash(git log, -n *)", "Grep"]) == ["Read", "Edit", "Bash(git log, -n *)", "Grep"]
