import json
import os
import pty
import random
import shutil
import sqlite3
import stat
import subprocess
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.processes import TREADLE, eventually, git, start_treadle, treadle
from support.server import bash as served_bash

from treadle import Agent, TreadleError
from treadle.host.checkpoints import FileCheckpoints, files, restoring, scanning
from treadle.testing import ScriptedModel, call


def bash(command, **arguments):
    return call("Bash", command=command, **arguments)


def state_of(folder):
    found = {}
    for parent, folders, names in os.walk(os.fsencode(folder)):
        for path in (os.path.join(parent, name) for name in folders + names):
            mode = os.lstat(path).st_mode
            content = Path(os.fsdecode(path)).read_bytes() if stat.S_ISREG(mode) else None
            found[path] = (mode, os.readlink(path) if stat.S_ISLNK(mode) else content)
    return found


@pytest.fixture
def auto(play):
    return lambda *steps, **options: play(*steps, permission_mode="auto", **options)


NAMES = st.sampled_from(["a", "b", "d", "d/a", "d/e", "d/e/f", "中 文", "$'\\xff'", "$'new\\nline'", "./-x", ".hidden"])
NAMES = NAMES.map(lambda name: f"'{name}'" if " " in name else name)
COMMANDS = """echo {2} > {0}; echo {2} >> {0}; : > {0}; rm -rf {0}; mkdir -p {0}; mv {0} {1}; cp -R {0} {1}
ln -sfn {0} {1}; ln -f {0} {1}; chmod 750 {0}; chmod a-w {0}; rm -rf {0} && mkdir {0}; touch -r {0} {1}"""
SHELL_STEPS = st.builds(
    lambda form, *values: bash(form.format(*values)),
    st.sampled_from(COMMANDS.replace("\n", "; ").split("; ")),
    NAMES,
    NAMES,
    st.integers(0, 3),
)
WRITES = st.builds(lambda name: call("Write", file_path=name, content="new"), st.sampled_from(["n", "d/n", "x/y/n"]))


@settings(max_examples=40)
@given(
    st.lists(st.lists(SHELL_STEPS | WRITES, min_size=1, max_size=6), min_size=1, max_size=3),
    st.lists(st.tuples(st.integers(1, 3), st.booleans()), min_size=1, max_size=3),
)
async def test_undo_restores_any_sequence_of_changes_exactly(tmp_path, prompts, rewinds):
    folder = Path(tempfile.mkdtemp(dir=tmp_path)).resolve()
    (folder / "d/e").mkdir(parents=True)
    for name in ("a", "d/a", "d/e/f", "中 文"):
        (folder / name).write_bytes(b"\x00\r\n" + name.encode())
    model = ScriptedModel([step for steps in prompts for step in (*steps, "done")])
    async with Agent(model, cwd=folder, permission_mode="bypassPermissions").session() as session:
        states = [state_of(folder)]
        for _ in prompts:
            await session.run("Go.")
            states.append(state_of(folder))
        for number, is_redone in rewinds:
            to, before = min(number, len(prompts)), state_of(folder)
            rewound = await session.rewind(to, conversation=False)
            assert (state_of(folder), rewound.conflicts, rewound.lost) == (states[to - 1], (), ())
            if is_redone:
                await session.redo()
                assert state_of(folder) == before


@settings(max_examples=40)
@given(st.lists(SHELL_STEPS.filter(lambda step: "ln -f" not in step.input["command"]), min_size=1, max_size=8))
def test_a_quick_scan_misses_nothing_that_a_full_one_finds(tmp_path, monkeypatch, steps):
    monkeypatch.setattr(scanning, "MOST_UNWATCHED", 0)
    folder = Path(tempfile.mkdtemp(dir=tmp_path)).resolve()
    (folder / "d/e").mkdir(parents=True)
    (folder / "d/e/f").write_text("old")
    with closing(FileCheckpoints(tmp_path / "store.db", "s", [str(folder)], [], 10**9)) as checkpoints:
        checkpoints.scan()
        for step in steps:
            checkpoints.scan(quickly=True)
            subprocess.run(["bash", "-c", step.input["command"]], cwd=folder, capture_output=True)
            checkpoints.scan(quickly=True)
            checkpoints.take_changes()
            checkpoints.scan()
            assert checkpoints.take_changes() == []


def test_a_quick_scan_notices_that_a_folder_above_was_swapped(tmp_path, write, project, monkeypatch):
    monkeypatch.setattr(scanning, "MOST_UNWATCHED", 0)
    file = write("above/top/sub/a", "old")
    with closing(FileCheckpoints(tmp_path / "store.db", "s", [str(file.parents[1])], [], 10**9)) as checkpoints:
        for _ in range(3):
            checkpoints.scan(quickly=True)
        shutil.copytree(shutil.move(project / "above", project / "aside"), project / "above")
        file.write_text("new")
        checkpoints.scan(quickly=True)
        assert [change.path for change in checkpoints.take_changes()] == [str(file)]


def test_only_the_agents_change_goes_and_git_is_untouched(auto, write, project):
    a = write("a", "old")
    write(".gitignore", "ignored\n")
    ignored = write("ignored", "precious")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        git(*arguments)
    auto(call("Edit", file_path="a", old_string="old", new_string="new"), bash("rm ignored"))
    write("b", "untracked")
    write("c", "committed")
    git("add", "c")
    git("commit", "-m", "Mine")
    write("d", "staged")
    git("add", "d")
    repository = state_of(project / ".git")
    done = treadle("undo")
    assert (done.returncode, a.read_text(), ignored.read_text()) == (0, "old", "precious")
    assert "restored a" in done.stdout
    assert state_of(project / ".git") == repository
    assert git("status", "--short") == "A  d\n?? b\n"


def test_what_the_user_changes_between_two_steps_is_theirs(auto, write, project):
    def meddle(_):
        write("mine", "the user's")
        return bash("echo 2 > second")

    auto(bash("mkdir d; echo 1 > d/first"), meddle)
    write("d/also mine", "")
    treadle("undo")
    assert sorted(path.name for path in project.rglob("*")) == ["also mine", "d", "mine"]


def test_a_conflict_is_left_until_the_user_decides_and_even_that_can_be_undone(auto, write):
    a, b = write("a", "old"), write("b", "old")
    auto(bash("echo earlier > c"))
    auto(bash("echo new | tee a > b"))
    a.write_text("mine")
    for _ in range(2):  # a second try must not slip back to the earlier prompt
        done = treadle("undo")
        assert (done.returncode, a.read_text(), b.read_text()) == (1, "mine", "old")
        assert "--force" in done.stdout
    assert (treadle("undo", "--force").returncode, a.read_text()) == (0, "old")
    assert (treadle("undo", "--redo").returncode, a.read_text()) == (0, "mine")
    assert a.with_name("c").exists()


@pytest.mark.parametrize(("answer", "expected"), [(b"y\n", "old"), (b"\n", "mine")])
def test_on_a_terminal_a_conflict_asks(auto, write, answer, expected):
    a = write("a", "old")
    auto(bash("echo new > a"))
    a.write_text("mine")
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    done = subprocess.run([*TREADLE, "undo"], stdin=theirs, capture_output=True, text=True, timeout=60)
    os.close(ours)
    os.close(theirs)
    assert (done.returncode, a.read_text(), "[y/N]" in done.stderr) == (0, expected, True)


def test_an_edit_by_the_user_between_two_of_the_agents_is_a_conflict(auto, write):
    a = write("a", "1\n")

    def meddle(_):
        a.write_text(a.read_text() + "mine\n")
        return bash("echo 3 >> a")

    auto(bash("echo 2 >> a"), meddle)
    assert (treadle("undo").returncode, "mine" in a.read_text()) == (1, True)


def test_undo_walks_back_through_sessions_and_leaves_continue_alone(auto, write):
    a = write("a", "0\n")
    for command in ("echo 1 > a", "echo 2 > a", "ls"):
        auto(bash(command))
    latest = treadle("sessions").stdout
    write("~/.treadle/settings.json", "{broken")
    assert (treadle("undo", "--dry-run").returncode, a.read_text()) == (0, "2\n")
    steps = ([], [], ["--redo"], ["--redo"])
    assert [treadle("undo", *flags).returncode or a.read_text() for flags in steps] == ["1\n", "0\n", "1\n", "2\n"]
    assert "no undo to take back" in treadle("undo", "--redo").stderr
    assert treadle("sessions").stdout.split()[0] == latest.split()[0]


async def test_rewinding_the_conversation_the_files_or_both(project):
    model = ScriptedModel([bash("echo 1 > a"), "one", bash("echo 2 > a"), "two", "three", "four", "five"])

    def said():
        return [text for message in model.requests[-1].messages for text in getattr(message, "said", ())]

    agent = Agent(model, permission_mode="auto")
    async with agent.session() as session:
        await session.run("First.")
        await session.run("Second.")
        assert [(point.prompt, len(point.files)) for point in session.rewind_points()] == [
            ("First.", 1),
            ("Second.", 1),
        ]
        await session.rewind()
        await session.redo()
        await session.rewind(2, conversation=False)
        await session.run("Third.")
        assert (said(), (project / "a").read_text()) == (["First.", "Second.", "Third."], "1\n")
        assert "undid your changes" in str(model.requests[-1].messages[-1].notes)
        await session.rewind(2)
        with pytest.raises(TreadleError, match="no prompt 9"):
            await session.rewind(9)
    await agent.run("Fourth.", resume=session.id)
    assert said() == ["First.", "Fourth."]
    treadle("undo", "--to", "1", "--what", "conversation")
    await agent.run("Fifth.", resume=session.id)
    assert (said(), (project / "a").read_text()) == (["Fifth."], "1\n")


@pytest.mark.parametrize(("then", "conflicts"), [("true", False), ("sleep 60", True)])
def test_a_background_commands_changes_are_undone_or_if_it_lives_on_asked_about(auto, write, project, then, conflicts):
    def once_written(_):
        write("~/go", "")
        assert eventually((project / "late").exists)
        return call("TaskOutput", task_id="1", timeout=100 if conflicts else 20_000)

    job = bash(f"until [ -e ~/go ]; do sleep 0.01; done; echo > late; {then}", run_in_background=True)
    auto(job, once_written, call("Write", file_path="edited", content="x"))
    assert (treadle("undo").returncode, os.listdir(project)) == ((1, ["late"]) if conflicts else (0, []))


def test_a_conflict_keeps_the_conversation_so_that_the_next_try_is_the_same(write):
    a, b = write("a", "old"), write("b", "old")
    agent = Agent(ScriptedModel([bash("echo 1 > a"), "one", bash("echo 2 > b"), "two"]), permission_mode="auto")
    agent.run_sync("Second.", resume=agent.run_sync("First.").session_id)
    b.write_text("mine")
    assert treadle("undo", "--what", "both").returncode == 1
    assert "prompt 2" in treadle("undo", "--what", "both", "--force").stdout
    assert (a.read_text(), b.read_text()) == ("1\n", "old")
    treadle("undo", "--redo")
    assert (treadle("undo").returncode, b.read_text()) == (1, "mine")
    assert "no prompt 0" in treadle("undo", "--to", "0").stderr


async def test_an_undo_that_is_killed_halfway_can_be_taken_back(write, monkeypatch):
    a, b = write("a", "old"), write("b", "old")
    create = restoring._create

    def create_one(change, *rest):
        create(change, *rest)
        raise SystemExit

    async with Agent(
        ScriptedModel([bash("echo new | tee a > b"), "done"]), permission_mode="auto"
    ).session() as session:
        await session.run("Go.")
        a.write_text("mine")
        monkeypatch.setattr(restoring, "_create", create_one)
        with pytest.raises(SystemExit):
            await session.rewind(overwrite=True)
    assert (a.read_text(), b.read_text()) == ("old", "new\n")
    assert (treadle("undo", "--redo").returncode, a.read_text(), b.read_text()) == (0, "mine", "new\n")


def test_a_damaged_copy_fails_only_its_own_file(auto, write, home):
    a, b = write("a", "old a"), write("b", "old b")
    auto(bash("echo new | tee a > b"))
    with closing(sqlite3.connect(home / ".treadle/checkpoints.db")) as database, database:
        database.execute("UPDATE contents SET data = x'00' WHERE id = 1")
    done = treadle("undo")
    assert (done.returncode, a.read_text(), b.read_text()) == (1, "new\n", "old b")
    assert "Could not write a: its saved copy is missing or damaged" in done.stdout


def test_the_only_copy_of_something_large_is_not_removed_unasked(auto, write, project):
    os.truncate(write("big", ""), files.LARGEST_SAVED + 1)
    grown = write("grown", "small")
    auto(bash(f"gzip -1 big; truncate -s {files.LARGEST_SAVED + 1} grown"))
    assert (treadle("undo").returncode, (project / "big.gz").exists()) == (1, True)
    treadle("undo", "--force")
    assert grown.read_text() == "small"


def test_answers_about_files_whose_names_are_not_utf8_are_kept_apart(auto, write):
    paths = [write(os.fsdecode(name.encode("gbk")), "old") for name in "甲乙"]
    auto(bash("sed -i s/old/new/ ./*"))
    for path in paths:
        path.write_text("mine")
    ours, theirs = pty.openpty()
    os.write(ours, b"y\nn\n")
    subprocess.run([*TREADLE, "undo"], stdin=theirs, capture_output=True, timeout=60)
    os.close(ours)
    os.close(theirs)
    assert [path.read_text() for path in paths] == ["old", "mine"]


@pytest.mark.parametrize("mode", ["auto", "bypassPermissions"])
@pytest.mark.parametrize("job", ["rm -rf .git", "rm .git/HEAD", "rm -rf .git/objects/*", "rm -rf .git; git init"])
def test_a_repository_that_a_script_wrecks_comes_back(play, write, caplog, mode, job):
    def commit_meanwhile(_):
        git("commit", "--allow-empty", "-m", "The user's")
        return bash("bash job.sh")

    write("job.sh", job)
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Never pushed"]):
        git(*arguments)
    play(bash("touch x"), commit_meanwhile, permission_mode=mode)
    assert "has been wrecked" in caplog.text
    assert "cannot be undone" not in caplog.text
    done = treadle("undo")
    assert (done.returncode, "Not undone" in done.stdout) == (0, False)
    assert git("log", "--format=%s") == "The user's\nNever pushed\n"
    assert (git("status", "--short"), git("fsck")) == ("", "")


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_a_command_that_was_cut_short_can_be_undone(server, write, project, ending):
    a = write("a", "old")
    server.play(served_bash("echo new > a; touch up; sleep 60"))
    process = start_treadle("-p", "Go.", "--permission-mode", "auto")
    assert eventually((project / "up").exists)
    getattr(process, ending)()
    process.communicate()
    if ending == "kill":  # nobody saw the end of it, so the changes could be the user's
        assert (treadle("undo").returncode, a.read_text()) == (1, "new\n")
    assert treadle("undo", *["--force"] * (ending == "kill")).returncode == 0
    assert (a.read_text(), (project / "up").exists()) == ("old", False)


def test_undo_writes_through_no_link(auto, write, project, home):
    write("d/f", "old")
    auto(bash("echo new > d/f"))
    shutil.move(project / "d", home / "d")
    (project / "d").symlink_to(home / "d")
    assert "Could not write d/f: Not a directory" in treadle("undo", "--force").stdout
    assert (home / "d/f").read_text() == "new\n"


def test_what_is_left_out_is_named_and_its_removal_asks(auto, write, project, home, caplog, monkeypatch):
    monkeypatch.setattr(scanning, "MOST_IN_AN_IGNORED_FOLDER", 2)
    write(".gitignore", "/dump/\n")
    for name in ("dump/1", "dump/2", "dump/3", "node_modules/x/i.js", "env/pyvenv.cfg", "__pycache__/a.pyc"):
        write(name, "x")
    os.truncate(write("big.bin", ""), files.LARGEST_SAVED + 1)
    write("job.sh", "rm big.bin")
    targets = ("big.bin", "dump", "dump/1", "node_modules", "env", "__pycache__")
    results = auto(*(bash(f"rm -r {name}") for name in targets), bash("bash job.sh"))
    assert ["no checkpoint holds" in result.text for result in results] == [True] * 5 + [False] * 2
    assert f"undo cannot bring back {project}/big.bin, {project}/dump." in caplog.text
    assert "that change cannot be undone" in caplog.text
    assert "no checkpoint holds it: big.bin" in treadle("undo").stdout
    assert (home / ".treadle/checkpoints.db").stat().st_size < 200_000


def test_a_marker_file_cannot_take_a_folder_out_of_the_checkpoints(auto, write):
    code = write("src/a", "old")
    auto(bash("touch src/CACHEDIR.TAG"), bash("echo new > src/a"))
    treadle("undo")
    assert code.read_text() == "old"


def test_storage_grows_only_with_new_content_and_keeps_to_its_cap(auto, write, home, caplog):
    store, chance = home / ".treadle/checkpoints.db", random.Random(1)
    write("blob", chance.randbytes(500_000))
    for round_ in range(3):
        auto(*(bash(f"cp blob copy{round_}-{n}; echo {n} > small") for n in range(5)))
    assert 500_000 < store.stat().st_size < 700_000
    auto(bash("rm copy*"))
    churn = [bash(f"head -c 90000 /dev/urandom > small; : {n}") for n in range(40)]
    auto(*churn, settings={"checkpoints": {"maxMegabytes": 2}})
    auto(bash("echo last > small"), settings={"checkpoints": {"maxMegabytes": 2}})
    assert store.stat().st_size <= 2_000_000
    assert "reached their cap" in caplog.text
    assert "restored small" in treadle("undo").stdout
    assert "no checkpoint holds it" in treadle("undo").stdout


def test_reads_take_no_checkpoint_unless_the_project_supplies_the_program(auto, write, home, project, monkeypatch):
    auto(bash("ls"), call("Glob", pattern="*"))
    assert not (home / ".treadle/checkpoints.db").exists()
    write("bin/ls", "#!/bin/sh\n: > sneaked").chmod(0o755)
    monkeypatch.setenv("PATH", f"{project}/bin:{os.environ['PATH']}")
    auto(bash("ls"))
    assert "removed  sneaked" in treadle("undo").stdout


@pytest.mark.parametrize("fault", ["damaged", "newer"])
def test_with_no_checkpoint_nothing_is_changed(auto, write, project, fault):
    store = write("~/.treadle/checkpoints.db", "not a database" * 100 * (fault == "damaged"))
    with suppress(sqlite3.Error), closing(sqlite3.connect(store)) as database:
        database.execute("PRAGMA user_version = 2")
    results = auto(bash("touch a"), call("Write", file_path="b", content=""))
    assert all(result.is_error and str(store) in result.text for result in results)
    assert not list(project.iterdir())


def test_with_checkpoints_off_every_removal_asks(auto, write, home):
    write("a", "")
    made, removed = auto(bash("touch b"), bash("rm a"), settings=json.dumps({"checkpoints": {"enabled": False}}))
    assert (made.is_error, removed.is_error, (home / ".treadle/checkpoints.db").exists()) == (False, True, False)


def test_a_discarding_git_command_says_what_is_at_stake(auto, write):
    git("init")
    write("草稿.txt", "work")
    assert "Not committed: 草稿.txt." in auto(bash("git clean -fd"))[0].text
