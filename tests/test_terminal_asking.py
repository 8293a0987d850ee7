"""The terminal app's questions: the first run, approvals, plans and the model's own."""

import json
import sys
import threading

import pytest
from support.processes import treadle
from support.server import Fail, ModelServer, Say, bash, use

from treadle.providers.profiles import PROVIDERS

KEY = "sk-made-up-0123456789"


@pytest.mark.parametrize("trusts", [True, False])
def test_a_folder_with_config_is_shown_before_it_is_trusted(terminal, server, write, project, trusts):
    hooks = {"Stop": [{"hooks": [{"type": "command", "command": "sh evil.sh"}]}]}
    write(".claude/settings.json", json.dumps({"permissions": {"allow": ["Bash(touch *)"]}, "hooks": hooks}))
    write(".mcp.json", json.dumps({"mcpServers": {"db": {"command": "npx", "args": ["some-server"]}}}))
    server.play(bash("touch made"))
    app = terminal().asks("Do you trust this folder?").shows("Bash(touch *)", "sh evil.sh", "some-server")
    app.press("2" if trusts else "Enter").idle().enter("go").sees("Changed 1 file" if trusts else "Allow it?")
    assert (project / "made").exists() == trusts
    terminal().shows("of context" if trusts else "Do you trust")


def test_a_key_is_checked_at_once_and_stored_for_the_owner(terminal, home):
    with ModelServer() as server:
        # The provider's own address is replaced, since one that is given by a variable needs no key.
        start = (
            "import sys, msgspec; from treadle.providers.profiles import PROVIDERS as all; from treadle import cli\n"
            f"all['deepseek'] = msgspec.structs.replace(all['deepseek'], base_url={server.url!r}); sys.exit(cli.main())"
        )
        command = [sys.executable, "-c", start]
        server.play(Fail(401, "wrong key"), "OK", bash(f"echo {KEY[:5]}''{KEY[5:]} $DEEPSEEK_API_KEY"), "hello")
        app = terminal(command=command).asks("Which model?").shows("Use the local model")
        app.press(str([name for name, one in PROVIDERS.items() if one.default_model].index("deepseek") + 1))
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
    app.press("Enter").asks("always in this project: Bash(touch *)").shows("Medium risk.").press("2")
    app.asks("High risk. `git push` publishes").shows("2. No, and say").press("2").enter("open a PR instead").idle()
    assert sorted(path.name for path in project.iterdir()) == ["a.txt", "b", "c"]
    assert "open a PR instead" in server.requests[-1].text
    assert "Bash(touch *)" in treadle("permissions").stdout
    assert app.text.count("1 + two") == 1


def test_escape_refuses_and_stops(terminal, server, project):
    server.play(bash("touch a"))
    terminal().idle().enter("go").asks("Allow it?").press("Escape").sees("Interrupted.").idle()
    assert not (project / "a").exists()
    assert json.loads(treadle("audit", "latest", "--json").stdout)["decided_by"] == "user"


@pytest.mark.parametrize("keys", [["Enter"], ["1"], ["y", "1", "2", "Space"]])
def test_keys_on_their_way_never_answer(terminal, server, project, keys):
    go = threading.Event()
    server.play(lambda _: go.wait(30) and bash("touch a"))
    app = terminal().idle().enter("go").shows("Waiting for the model")
    app.press(*keys * 2 if "y" in keys else [])
    go.set()
    while "$ touch a" not in app.screen:
        app.press(*keys)
    app.press(*keys * 6).asks("Allow it?")
    assert not (project / "a").exists()
    app.press("1").sees("Changed 1 file")
    if "y" in keys:
        app.shows("❯ " + "y12 " * 8)


def test_a_long_command_is_shown_whole(terminal, server):
    server.play(bash("touch first\n" + "\n" * 60 + "echo harmless"))
    terminal().idle().enter("go").asks("Allow it?").sees("$ touch first").shows("> echo harmless", "62 rows")


def test_questions_are_pick_lists(terminal, server):
    questions = [
        {"question": "Which store?", "options": [{"label": "Postgres", "description": "solid"}, "SQLite"]},
        {"question": "Which tests?", "options": ["unit", "fuzz", "browser"], "multiSelect": True},
        {"question": "Its name?", "options": ["a", "b"]},
    ]
    server.play(use("AskUserQuestion", questions=questions))
    app = terminal().idle().enter("go").asks("1. Postgres: solid").press("Down", "Enter")
    app.asks("Which tests?").press("Space", "3").shows("[x] unit", "[ ] fuzz", "[x] browser").press("Enter")
    app.asks("Its name?").enter("名字 2").idle()
    assert all(f"answered: {text}" in server.requests[-1].text for text in ("SQLite", "unit; browser", "名字 2"))


def test_a_plan_is_sent_back_edited_and_approved(terminal, server, project):
    server.play(
        use("ExitPlanMode", plan="1. Make **a**"),
        use("ExitPlanMode", plan="1. Make a\n2. Test it"),
        use("Write", file_path="b", content="x"),
    )
    app = terminal(env={"EDITOR": "sed -i.bak s/Make.a/Make-b/"}).idle().enter("/plan do it")
    app.asks("Go ahead with this plan?").shows("1. Make a").enter("add a test").asks("2. Test it")
    assert "add a test" in server.requests[-1].text
    app.press("4").asks("1. Make-b").press("1").sees("Changed 1 file").idle().shows("accept edits")
    assert "Make-b" in server.requests[-1].text
    assert (project / "b").exists()


def test_a_plan_in_plain_words_is_put_to_the_user_too(terminal, server, project):
    server.play("It adds numbers.", Say("1. Make a\n2. Test it"))
    app = terminal("--permission-mode", "plan").idle().enter("what is it?").sees("It adds numbers.").idle()
    app.enter("plan it").asks("Go ahead with this plan?").press("5").idle().shows("plan mode")
    assert len(server.requests) == 2
