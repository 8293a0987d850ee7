"""The terminal app's questions: the first run, approvals, plans and the model's own."""

import json
import sys
import threading
import time

import pytest
from support.processes import treadle
from support.server import Fail, ModelServer, Say, bash, use

from treadle.app.models.login import accounts

KEY = "sk-made-up-0123456789"


@pytest.mark.parametrize("trusts", [True, False])
def test_a_folder_with_config_is_shown_before_it_is_trusted(terminal, server, write, project, trusts):
    hooks = {"Stop": [{"hooks": [{"type": "command", "command": "sh evil.sh"}]}]}
    write(".claude/settings.json", json.dumps({"permissions": {"allow": ["Bash(touch *)"]}, "hooks": hooks}))
    write(".mcp.json", json.dumps({"mcpServers": {"db": {"command": "true", "args": ["some-server"]}}}))
    server.play(bash("touch made"))
    app = terminal().asks("Do you trust this folder?").shows("Bash(touch *)", "sh evil.sh", "some-server")
    app.press("2" if trusts else "Enter").idle().enter("go").sees("Changed 1 file" if trusts else "Allow it?")
    assert (project / "made").exists() == trusts
    terminal().shows("of context" if trusts else "Do you trust")


def test_a_key_is_checked_at_once_and_stored_for_the_owner(terminal, home):
    with ModelServer() as server:
        # The provider's own address is replaced, since one that is given by a variable needs no key.
        start = (
            "import sys, msgspec; from treadle.providers.vendors import PROVIDERS as all; from treadle import cli\n"
            f"all['deepseek'] = msgspec.structs.replace(all['deepseek'], base_url={server.url!r}); sys.exit(cli.main())"
        )
        command = [sys.executable, "-c", start]
        server.play(Fail(401, "wrong key"), "OK", bash(f"echo {KEY[:5]}''{KEY[5:]} $DEEPSEEK_API_KEY"), "hello")
        app = terminal(command=command).asks("Which model?").shows("Use the local model")
        app.press(str([account.provider for account in accounts()].index("deepseek") + 1))
        app.shows("DEEPSEEK_API_KEY").paste("sk-wrong-0123456789").press("Enter").sees("wrong key")
        assert not (home / ".treadle/keys.json").exists()
        app.paste(f" {KEY}\n").shows("•" * len(KEY)).press("Enter").idle().shows("deepseek/").enter("hi").sees("hello")
        assert server.requests[-1].headers["authorization"] == f"Bearer {KEY}"
        assert KEY not in server.requests[-1].text.replace(f"{KEY[:5]}''", "")
        assert KEY.encode() not in app.raw
        assert (home / ".treadle/keys.json").stat().st_mode & 0o777 == 0o600
        terminal(command=command).idle()


def test_the_local_model_is_offered_and_nothing_is_downloaded_yet(terminal, home):
    app = terminal().asks("Which model?").press("Up", "Enter").idle().shows("local").press("C-d").sees("exit=0 sane")
    assert not (home / ".treadle/local").exists()
    assert "--resume" not in app.text
    terminal().asks("Which model?").press("Escape").sees("exit=0 sane")


def test_yes_always_and_no_with_a_word(terminal, server, project, write):
    write("a.txt", "one\n")
    server.play(
        use("Edit", file_path="a.txt", old_string="one", new_string="two"),
        bash("touch b"),
        bash("touch c"),
        bash("git push"),
    )
    app = terminal().idle().enter("go").asks("Allow it?").shows("1 - one", "1 + two", "Low risk. It changes a file")
    assert (project / "a.txt").read_text() == "one\n"
    assert b"\a" in app.raw
    app.press("Enter").asks("always in this project: Bash(touch *)").shows("$ touch b", "Medium risk.")
    app.press("2", "Enter")
    app.asks("High risk. `git push` publishes").shows("2. No, and say").press("2").enter("open a PR instead").idle()
    assert [request.path for request in server.requests] == ["/v1/messages"] * 5  # one more would take a step
    assert sorted(path.name for path in project.iterdir()) == ["a.txt", "b", "c"], app.text
    assert "open a PR instead" in server.requests[-1].text
    assert "Bash(touch *)" in treadle("permissions").stdout
    assert app.text.count("1 + two") == 1


def test_a_yes_in_words_counts_unless_no_was_chosen(terminal, server, project):
    server.play(bash("touch a"), bash("touch b"))
    app = terminal().idle().enter("go").asks("$ touch a").press("4").enter("ok").asks("$ touch b")
    app.type("y").shows("› 1. Yes").press("Enter").sees("done")
    assert [path.name for path in project.iterdir()] == ["b"]


def test_escape_refuses_and_stops(terminal, server, project):
    server.play(bash("touch a"))
    terminal().idle().enter("go").asks("Allow it?").press("Escape").sees("Interrupted.").idle()
    assert not (project / "a").exists()
    assert json.loads(treadle("audit", "latest", "--json").stdout)["decided_by"] == "user"


@pytest.mark.parametrize("keys", [["Enter"], ["1"]])
def test_keys_on_their_way_never_answer(terminal, server, project, keys):
    go = threading.Event()
    server.play(lambda _: go.wait(30) and bash("touch a"))
    app = terminal().idle().enter("go").shows("Waiting for the model")
    go.set()
    while "$ touch a" not in app.screen:
        app.press(*keys)
    app.press(*keys * 6, "C-u").asks("Allow it?")
    assert not (project / "a").exists()
    app.press("1").sees("Changed 1 file")


def test_a_question_leaves_a_message_its_keys(terminal, server, project):
    go = threading.Event()
    server.play(lambda _: go.wait(30) and bash("touch a"), bash("touch b"))
    app = terminal().idle().enter("go").shows("Waiting for the model").type("use python")
    go.set()
    app.shows("Allow it?", "Press ↓ to answer")
    time.sleep(1)
    app.press("Space", "2").shows("❯ use python 2").press("Enter").asks("Allow it?")
    assert not (project / "a").exists()
    app.press("2").type(" files only").press("Enter").shows("$ touch b")
    assert "said: 2 files only" in server.requests[1].text
    assert "use python 2" in server.requests[1].text


def test_an_edit_is_shown_whole_and_one_that_cannot_work_does_not_ask(terminal, server, write, project):
    write("a", "x")
    (project / "link").symlink_to(write("~/real.txt", "x"))
    content = "echo ok" + " " * 1_500 + "; echo HIDDEN\n" + "a long enough line of the file\n" * 1_200 + "LAST\n"
    server.play(
        use("Edit", file_path="a", old_string="absent", new_string="y"),
        use("Write", file_path="b\n  Low risk.", content=content),
        use("Read", file_path="link"),
    )
    app = terminal().idle().enter("go").asks("Allow it?").sees("✗ Edit a", "echo HIDDEN", "1202 + LAST", r"b\n  Low")
    app.press("1").sees("+1,202", "link →", "real.txt")


def test_a_connection_is_named_and_an_open_question_is_no_refusal(terminal, server, write):
    write("fetch.sh", f"curl -s --noproxy '' -x $HTTP_PROXY {server.url}")
    go = threading.Event()
    server.play(use("Bash", command="sh fetch.sh", run_in_background=True), lambda _: go.wait(30) and "over")
    app = terminal("--permission-mode", "auto", size=(160, 24)).idle().enter("go")
    app.shows(f"Let a command connect to 127.0.0.1:{server.server_port}?")
    go.set()
    app.sees("The run ended before anybody answered.").idle()


def test_a_long_command_is_shown_whole(terminal, server):
    server.play(bash("touch first\n" + "\n" * 60 + "echo harmless"))
    terminal().idle().enter("go").asks("Allow it?").sees("$ touch first").shows("> echo harmless", "62 rows")


def test_questions_are_pick_lists(terminal, server):
    questions = [
        {"question": "Which store?", "options": [{"label": "Postgres", "description": "solid"}, "SQLite"]},
        {"question": "Which tests?", "options": ["unit", "fuzz", "browser"], "multiSelect": True},
        {"question": "Its name?", "options": ["a", "b"]},
        {"question": "How many?", "options": ["a", "b"]},
    ]
    server.play(use("AskUserQuestion", questions=questions))
    app = terminal().idle().enter("go").asks("1. Postgres: solid").press("Down", "Enter")
    app.asks("Which tests?").press("Space", "3").shows("[x] unit", "[ ] fuzz", "[x] browser").press("Enter")
    app.asks("Its name?").enter("名字 2").asks("How many?").enter("1000 rows").idle()
    assert all(
        f"answered: {text}" in server.requests[-1].text for text in ("SQLite", "unit; browser", "名字 2", "1000 rows")
    )


def test_a_plan_is_sent_back_edited_and_approved(terminal, server, project):
    server.play(
        use("ExitPlanMode", plan="1. Make **a**"),
        use("ExitPlanMode", plan="1. Make a\n2. Test it"),
        use("Write", file_path="b", content="x"),
    )
    app = terminal(env={"EDITOR": "sed -i.bak s/Make.a/Make-b/"}).idle().enter("/plan do it")
    app.asks("Go ahead with this plan?").shows("1. Make a").enter("add a test").asks("2. Test it")
    assert "add a test" in server.requests[-1].text
    app.press("4", "Enter").asks("1. Make-b").press("1", "Enter").sees("Changed 1 file").idle().shows("accept edits")
    assert "Make-b" in server.requests[-1].text
    assert (project / "b").exists()


def test_a_plan_survives_a_failed_editor_and_a_plain_yes_approves(terminal, server):
    server.play(use("ExitPlanMode", plan="Do it."))
    app = terminal(env={"EDITOR": "false"}).idle().enter("/plan x").asks("Go ahead").press("4", "Enter")
    app.sees("ended with code 1").asks("Go ahead").enter("y").sees("plan approved").shows("ask first")


def test_a_plan_in_plain_words_is_put_to_the_user_too(terminal, server, project):
    server.play("It adds numbers:\n1. parse\n2. print", Say("1. Make a\n2. Test it"))
    app = terminal("--permission-mode", "plan").idle().enter("what is it?").sees("2. print").idle()
    app.enter("plan it").asks("Go ahead with this plan?").press("5", "Enter").idle().shows("plan mode")
    assert len(server.requests) == 2
