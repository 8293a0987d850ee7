import json
import os
import re
import signal
import sys
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.processes import eventually, is_alive, is_running, start_treadle
from support.server import bash as served_bash

from treadle.features.shell import capture
from treadle.features.shell.capture import Capture
from treadle.testing import call

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process adopt orphans")


def bash(command, **more):
    return call("Bash", command=command, **more)


def test_streams_and_exit_code(play):
    failed, silent, unknown = play(bash("echo out; echo err >&2; exit 3"), bash("true"), bash("true\nno-such-thing"))
    assert (failed.text, failed.is_error) == ("out\n[stderr]\nerr\n[Exit code 3]", True)
    assert (silent.text, silent.is_error) == ("[Succeeded, with no output]", False)
    assert "no-such-thing: command not found" in unknown.text


@pytest.mark.parametrize(
    "ending", ["", "; exit 1", "; set -eux; false", "; trap 'echo bye' EXIT", "; IFS=:; exec 3>&1"]
)
def test_the_folder_and_variables_carry_over(play, project, monkeypatch, ending):
    monkeypatch.setenv("GONE", "here")
    setup = "mkdir '甲 d'; cd '甲 d'; export A=$'x\"\\ndeclare -x B=1'; PLAIN=2; LIST=(p 'q r'); unset GONE"
    show = 'printenv A; echo "$PLAIN|${LIST[1]}|$GONE|$B|$(printenv PLAIN)"; pwd'
    assert (
        play(bash(setup + ending), bash("true"), bash(show))[2].text == f'x"\ndeclare -x B=1\n2|q r|||\n{project}/甲 d'
    )


def test_functions_and_options_do_not(play):
    assert play(bash("ls() { echo fake; }; set -e"), bash("false; ls; echo real"))[1].text == "real"


def test_a_deleted_folder_falls_back_to_the_project(play, project):
    text = play(bash("mkdir d; cd d; V=1"), bash("rmdir ../d"), bash("pwd; echo $V"))[2].text
    assert text.startswith(f"{project}\n1\n")
    assert "no longer exists" in text


@pytest.mark.parametrize(
    "command", ["cat", "read x </dev/tty", "git init -q; git -c user.name=a -c user.email=a@b commit --allow-empty"]
)
def test_nothing_waits_for_input(play, command):
    assert "Timed out" not in play(bash(command, timeout=20_000))[0].text


def test_a_command_longer_than_an_argument_can_be(play):
    command = f"wc -c <<'END'\n{'x' * 500_000}\nEND"
    assert play(bash(command), settings={"contextWindow": 10**6})[0].text.strip() == "500001"


def test_commands_do_not_see_model_keys(play, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", "key")
    assert play(bash('echo "[$DEEPSEEK_API_KEY][$EXTRA]"'), settings={"env": {"EXTRA": 1}})[0].text == "[][1]"


def test_a_timeout_keeps_the_output_and_ends_the_tree(play):
    stubborn = "(trap '' TERM; echo $BASHPID > pid; exec sleep 60) & echo partial; wait"
    result, check = play(bash(stubborn, timeout=500), bash("sleep 0.2; kill -0 $(cat pid)"))
    assert result.text.startswith("partial\n[Timed out after 0.5 s")
    assert check.is_error


@linux_only
@pytest.mark.parametrize(
    "launch", ["sleep 60 &", "setsid sleep 60 &", "nohup env -i setsid sleep 60 >/dev/null 2>&1 &"]
)
def test_a_child_left_behind_is_reported_and_ends_with_the_run(play, launch):
    (result,) = play(bash(f"{launch} echo $!"))
    assert "left something running" in result.text
    assert not is_alive(result.text.split()[0])


@linux_only
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_no_process_outlives_treadle(server, how):
    mark = f"60.{os.getpid()}"
    server.play(served_bash(f"trap '' TERM; (setsid sleep {mark}1 &); sleep {mark}2"))
    process = start_treadle("-p", "Go.", "--allowedTools", "Bash")
    assert eventually(lambda: is_running(f"{mark}1") and is_running(f"{mark}2"))
    process.send_signal(how)
    process.communicate()
    assert process.returncode == (-how if how == signal.SIGKILL else 128 + how)
    assert eventually(lambda: not is_running(mark), 5)


def test_a_command_that_kills_its_parent_does_not_end_the_shell(play):
    killed, after = play(bash("kill -9 $PPID; sleep 0.3"), bash("echo alive"))
    assert "outcome is unknown" in killed.text
    assert after.text == "alive"


def test_background_jobs_are_read_and_stopped(play):
    def output(task_id, timeout):
        return call("TaskOutput", task_id=task_id, timeout=timeout)

    results = play(
        bash("echo first; touch up; until [ -e go ]; do sleep 0.02; done; echo second; exit 4", run_in_background=True),
        bash("echo $$ > pid; sleep 60", run_in_background=True),
        bash("until [ -e up -a -s pid ]; do sleep 0.02; done"),
        output("1", 0),
        bash("touch go"),
        output(1, 10_000),
        call("TaskStop", task_id="2"),
        bash("kill -0 $(cat pid)"),
        output("9", 0),
    )
    assert results[3].text.startswith("first\n[Still running")
    assert results[5].text == "second\n[Ended with exit code 4]"
    assert results[7].is_error
    assert "2: echo $$" in results[8].text


@pytest.mark.parametrize("background", [False, True])
def test_a_flood_takes_flat_memory_and_capped_disk(play, monkeypatch, background):
    monkeypatch.setattr(capture, "LARGEST_SPILL", 2_000_000)
    steps = [bash("echo head; yes | head -c 100000000; echo tail", run_in_background=background)]
    tracemalloc.start()
    text = play(*steps, *[call("TaskOutput", task_id="1", timeout=60_000)] * background)[-1].text
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000_000
    assert text.startswith("head\n")
    assert "tail" in text[-40:]
    assert "100,000,010 bytes" in text
    assert Path(re.search(r"in (\S+): use", text)[1]).stat().st_size == 2_000_000


def test_the_model_may_read_what_was_cut(play):
    def read_the_rest(request):
        return call("Read", file_path=re.search(r"in (\S+): use", request.results[0].text)[1], offset=25_000, limit=1)

    results = play(bash("seq 50000"), read_the_rest, permission_mode="default", allowed_tools=["Bash"])
    assert results[1].text.startswith("25000\t25000")


@pytest.mark.parametrize(
    ("command", "locale", "expected"),
    [
        (r"printf '\xd6\xd0\xce\xc4\n中文'", "C.UTF-8", "中文\n中文"),
        (r"printf '\xa4\xa4\xa4\xe5'", "zh_TW.BIG5", "中文"),
        (r"printf '\xe4\xb8'; sleep 0.1; printf '\xad'", "C.UTF-8", "中"),
        (r"printf 'a,b\rc,d\r'", "C.UTF-8", "a,b\nc,d"),
        (r"printf '\x1b[31mred\x1b[0m\r\n10%%\r100%%'", "C.UTF-8", "red\n100%"),
    ],
)
def test_output_becomes_clean_text(play, command, locale, expected):
    text = play(bash(command), settings={"env": {"LANG": locale, "LC_ALL": "", "LC_CTYPE": ""}})[0].text
    assert text.partition("\n[stderr]")[0] == expected


@given(st.text("a中🙂", max_size=12), st.integers(0, 48))
def test_a_character_split_between_two_reads_of_a_job(text, cut):
    output = Capture(1000, "", None)
    output.add(text.encode()[:cut])
    first = output.take(final=False)
    output.add(text.encode()[cut:])
    assert first + output.take(final=True) == text


@given(st.text("a中🙂\n", min_size=40, max_size=80), st.integers(10, 30))
def test_a_cut_never_halves_a_character(tmp_path, text, limit):
    context = SimpleNamespace(redact=str, new_blob=lambda: (Path("spill"), open(tmp_path / "spill", "wb")))  # noqa: SIM115
    output = Capture(limit, "", context)
    output.add(text.encode())
    head, tail = re.split(r"\n\[Cut: .*\]\n", output.take(final=True))
    assert text.startswith(head), json.dumps(head)
    assert text.rstrip("\n").endswith(tail)


@linux_only
def test_stopping_a_job_finds_a_child_that_left_its_session(play):
    results = play(bash("setsid sleep 60 & echo $! > pid"), call("TaskStop", task_id="1"), bash("kill -0 $(cat pid)"))
    assert [result.is_error for result in results] == [False, False, True]


def test_a_variable_keeps_its_value_but_not_its_conversions(play):
    steps = ("declare -l x=ONE", "echo $x; x=TWO; echo $x")
    assert play(*(call("Bash", command=command) for command in steps))[1].text == "one\nTWO"
