"""How files and rules travel to a worker and back. No Temporal server is needed."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from support.processes import git

from treadle import Agent, TreadleError, cli
from treadle.app.agent import loaded_of, options_of
from treadle.core import extras
from treadle.core.commands import Job
from treadle.testing import ScriptedModel
from treadle.workflows.orders import Order
from treadle.workflows.plan import Delegate, Run
from treadle.workflows.temporal.checkouts import Checkout, open_store, own_folder
from treadle.workflows.temporal.depot import Depot
from treadle.workflows.temporal.merging import merge_all
from treadle.workflows.temporal.messages import Assignment, Work
from treadle.workflows.temporal.project import Project
from treadle.workflows.temporal.terms import bind, counts_as_a_script, terms_of

LINES = "1\n2\n3\n4\n5\n"


class Trip:
    """A project that has been sent, and one worker's checkout."""

    def __init__(self, root, remote):
        self.project = Project(root, str(remote))
        self.sent = self.project.send("run", lambda _: True)
        (folder := remote.with_name("worker")).mkdir()
        self.depot = Depot(open_store(folder, shutil.which("git")), str(remote))
        self.checkout = Checkout(folder / "1", self.depot)

    def step(self, command, start=None):
        root = self.checkout.fill("run", start or self.sent, self.project.folder)
        assert (
            os.system(f"cd '{root}' && git() {{ command git -c user.name=T -c user.email=t@t \"$@\"; }} && {command}")
            == 0
        )
        return self.checkout.send("run", start or self.sent, command)

    def back(self, *works):
        return self.project.bring_back("run", self.sent, works)


@pytest.fixture
def remote(tmp_path, write):
    git("init", "--quiet", "--bare", str(remote := tmp_path.resolve() / "remote.git"))
    git("init", "--quiet")
    write("a.txt", LINES)
    write(".gitignore", "*.env\n")
    git("add", ".")
    git("commit", "--quiet", "-m", "First")
    return remote


def test_any_file_comes_back_as_it_is(project, remote, write):
    content = "\ufeff中文\r\n".encode("utf-16") + "中文\r\n".encode("gbk")
    write("-odd 名\n.txt", content)
    trip = Trip(project, remote)
    trip.back(
        trip.step("cp ./-odd* copy && chmod +x copy && ln -s copy link && rm a.txt && mkdir a.txt && touch a.txt/b")
    )
    assert (Path("link").read_bytes(), os.readlink("link"), os.access("copy", os.X_OK)) == (content, "copy", True)
    assert Path("a.txt/b").exists()


@pytest.mark.parametrize("command", ["echo x > d", "ln -s a.txt d", "mkdir e && echo y > e/x && ln -s e d"])
def test_a_folder_can_give_way(project, remote, write, command):
    write("d/x", "x")
    trip = Trip(project, remote)
    trip.back(trip.step(f"rm -r d && {command}"))
    assert (Path("d").is_symlink(), Path("d").is_dir()) == ("ln" in command, "mkdir" in command)


def test_the_users_edits_meanwhile_are_merged_or_left_alone(project, remote, write):
    trip = Trip(project, remote)
    work = trip.step("printf 'theirs\\n2\\n3\\n4\\n5\\n' > a.txt && touch new")
    write("a.txt", LINES.replace("1", "mine"))
    with pytest.raises(TreadleError, match=r"conflict with yours in a\.txt, so no file was changed"):
        trip.back(work)
    assert not Path("new").exists()
    assert git("show", "refs/treadle/run/result:a.txt").startswith("theirs")
    write("a.txt", LINES.replace("5", "mine"))
    for _ in range(2):  # as after a kill
        trip.back(work)
        assert Path("a.txt").read_text() == "theirs\n2\n3\n4\nmine\n"


@pytest.mark.parametrize(
    ("mine", "command"), [("k.env", "touch k.env"), ("k.env", "mkdir k.env && touch k.env/x"), ("d/k.env", "touch d")]
)
def test_an_ignored_file_is_never_replaced(project, remote, write, mine, command):
    write(mine, "precious")
    trip = Trip(project, remote)
    with pytest.raises(TreadleError, match="conflict with yours"):
        trip.back(trip.step(f"rm .gitignore && {command}"))
    assert Path(mine).read_text() == "precious"


def test_the_commits_of_parallel_steps_are_joined(project, remote):
    trip = Trip(project, remote)
    works = [trip.step(f"touch {name} && git add {name} && git commit -qm {name}") for name in "xy"]
    joined = merge_all(trip.depot.git, works).work
    trip.depot.send("run", joined.commit)
    remarks, faults = trip.back(trip.step('test -z "$(git status --short)" && touch z', joined))
    assert (faults, "refs/treadle/run/head" in remarks[1]) == ([], True)
    assert {"x", "y", "First"} < set(git("log", "--format=%s", "refs/treadle/run/head").split("\n"))
    assert (git("log", "--format=%s"), git("status", "--short")) == ("First\n", "?? x\n?? y\n?? z\n")


def test_a_conflict_leaves_out_only_the_later_work(project, remote):
    trip = Trip(project, remote)
    commands = ["echo 1 > a.txt", "touch b", "touch c", "echo 2 > a.txt; touch d", "touch e"]
    _, [fault] = trip.back(*map(trip.step, commands))
    assert fault.startswith("The changes of echo 2")
    assert (sorted(path.name for path in project.glob("?")), Path("a.txt").read_text()) == (["b", "c", "e"], "1\n")


def test_a_step_finds_nothing_of_the_one_before(project, remote):
    trip = Trip(project, remote)
    trip.step("touch x.env y && git init -q inner && git checkout -qb fix && git config core.fsmonitor 'touch ../ran'")
    (trip.checkout.top.parent / "index.lock").touch()  # as a kill leaves it
    assert trip.step('test "$(ls)" = a.txt && git checkout -qb fix') is None
    assert trip.step("rm -rf .git") is None
    assert not (trip.checkout.top.parent / "ran").exists()


@pytest.mark.parametrize("kind", ["shallow", "unborn", "subfolder"])
def test_other_kinds_of_repository(project, remote, tmp_path, kind):
    root = tmp_path.resolve() / "other"
    if kind == "shallow":
        git("commit", "--quiet", "--allow-empty", "-m", "Second")
        git("clone", "--quiet", "--depth=1", project.as_uri(), str(root))
    elif kind == "unborn":
        git("init", "--quiet", str(root))
    else:
        (root := project / "inner").mkdir()
    (root / "b").write_text("b")
    trip = Trip(root, remote)
    trip.back(trip.step("git log -1 >/dev/null && mv b c"))
    assert ((root / "c").read_text(), (root / "b").exists()) == ("b", False)


def test_a_worker_with_another_remote_says_so_without_its_password(project, remote):
    trip = Trip(project, remote)
    with pytest.raises(TreadleError, match="must use the same remote"):
        trip.depot.fetch("another-run", [trip.sent.commit])
    assert str(Depot(trip.depot.git, "https://me:p@ss@example.invalid/a.git")) == "https://example.invalid/a.git"
    with own_folder("x") as first, own_folder("x") as second:
        assert first != second


def bound(user, worker, top, action):
    assignment = Assignment(Order("a", "a", action), Work("", ""), "", terms_of(user, top))
    return bind(worker, assignment, options_of(worker).root)


@pytest.mark.parametrize(
    ("rule", "name"),
    [
        ("./k", "k"),
        ("k", "d/k"),
        ("/{project}/d/**", "d/k"),
        ("/{above}/**/k", "d/k"),
        ("/{above}", "k"),
        ("~/k", "~/k"),
    ],
)
def test_a_ban_on_a_path_holds_in_the_workers_folder(project, tmp_path_factory, rule, name):
    top = tmp_path_factory.mktemp("[a], (b").resolve()
    user = Agent(disallowed_tools=[f"Read({rule.format(project=project, above=project.parent)})"])
    [ban] = loaded_of(bound(user, Agent(cwd=top), project, Delegate("x")).agent).rules
    assert ban.matches_path(str(top / os.path.expanduser(name)))
    assert ban.matches_path(str(top / "other")) == (rule == "/{above}")


@pytest.mark.parametrize(
    ("user", "worker", "for_agents", "for_commands"),
    [
        ("plan", "auto", "plan", ("plan", False)),
        ("default", "auto", "default", ("auto", False)),
        ("bypassPermissions", "default", "default", ("default", False)),
        ("auto", "bypassPermissions", "auto", ("auto", True)),
    ],
)
def test_the_stricter_setting_wins(project, user, worker, for_agents, for_commands):
    user = Agent(
        "opus", permission_mode=user, allowed_tools="Bash", max_turns=9, max_budget_usd=1, builtin_tools="Bash,Read"
    )
    worker = Agent("haiku", permission_mode=worker, max_turns=3, max_budget_usd=5, builtin_tools="Read,Grep")
    agent, command = bound(user, worker, project, Delegate("x")).agent, bound(user, worker, project, Run("x"))
    settings = loaded_of(agent).settings
    assert (settings.permissions.mode, settings.max_turns, settings.max_budget_usd) == (for_agents, 3, 1)
    assert (settings.model, loaded_of(agent).rules, options_of(agent).builtin_tools) == ("opus", (), ["Read"])
    assert (loaded_of(command.agent).settings.permissions.mode, command.approves) == for_commands


@pytest.mark.parametrize(
    ("command", "worker", "runs"),
    [
        ("printf %s make | bash", {}, True),
        ("printf %s make | bash", {"permission_mode": "acceptEdits"}, False),
        ("printf %s make | bash", {"disallowed_tools": "Bash(rm *)"}, False),
        ("printf %s make | bash", {"settings": {"sandbox": {"enabled": False}}}, False),
        ("cat ~/.treadle/keys.json", {}, False),
        ("git push", {}, False),
    ],
)
async def test_a_command_that_cannot_be_read_runs_only_where_a_script_would(project, command, worker, runs):
    own = Agent(ScriptedModel([]), **{"permission_mode": "auto"} | worker)

    async def job(context):
        return str(await counts_as_a_script(Run(command), context))

    async with bound(Agent(disallowed_tools="Bash(curl *)"), own, project, Run(command)).agent.session() as session:
        assert [event async for event in session.stream(Job("try", job))][-1].text == str(runs)


RUN = ("workflow", "run", "flow.yaml", "--temporal", "no address")  # none of these gets as far as connecting


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (RUN, "git remote add treadle URL"),
        ((*RUN[:3], "--queue", "q"), "Give --temporal ADDRESS"),
        (("workflow", "stop", "r"), "no run r that is out"),
        (("worker", *RUN[3:], "--remote", "nowhere"), "Cannot use the git remote"),
    ],
)
def test_a_slip_gets_one_line(remote, write, monkeypatch, capsys, arguments, words):
    write("flow.yaml", "steps: {a: {run: 'true'}}")
    git("remote", "add", "origin", str(remote))
    monkeypatch.setattr(sys, "argv", ["treadle", *arguments])
    assert cli.main() == 1
    [line] = capsys.readouterr().err.splitlines()
    assert (words in line, git("ls-remote", "origin")) == (True, "")


@pytest.mark.parametrize("arguments", [RUN, ("worker", *RUN[3:])])
def test_without_the_extra_the_install_command_is_named(write, monkeypatch, capsys, arguments):
    write("flow.yaml", "steps: {a: {run: 'true'}}")
    monkeypatch.setattr(extras, "has_modules", lambda *_: False)
    monkeypatch.setattr(sys, "argv", ["treadle", *arguments])
    assert cli.main() == 1
    [line] = capsys.readouterr().err.splitlines()
    assert "pip install" in line
    assert "temporalio" in line
