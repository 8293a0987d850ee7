import json
import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.processes import treadle
from support.server import Say, bash, use

from treadle import Agent, ToolError, events
from treadle.features.skills.filling import Values
from treadle.testing import ScriptedModel, call

BUILT_IN = ["brainstorming", "systematic-debugging", "test-driven-development", "writing-a-skill"]


@pytest.fixture
def skill(write):
    def skill(name, body="BODY", *fields, place="~/.claude/skills"):
        head = "\n".join([f"name: {name}", f"description: About {name}", *fields])
        return write(f"{place}/{name}/SKILL.md", f"---\n{head}\n---\n{body}\n")

    return skill


def load(name, args=""):
    return call("Skill", skill=name, args=args)


def run(command):
    return call("Bash", command=command)


def notes(request):
    return "\n".join(note for message in request.messages for note in getattr(message, "notes", ()))


def listing(**options):
    model = ScriptedModel(["done"])
    Agent(model, **options).run_sync("Go.")
    return notes(model.requests[0])


def test_only_the_description_is_sent_until_use(server, wire, skill):
    skill("ship", "THE BODY")
    server.play(use("Skill", skill="ship"), Say("ok"))
    Agent(wire).run_sync("Go.")
    first, last = server.requests
    assert ("About ship" in first.text, "THE BODY" in first.text, "THE BODY" in last.text) == (True, False, True)


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_built_in_skills(play, name):
    assert f"\n{name}: " in listing()
    assert name not in listing(settings={"skills": {"builtIn": False}})
    (result,) = play(load(name, "the parser"))
    assert not result.is_error
    assert result.text.endswith("ARGUMENTS: the parser")


def test_every_place_is_searched_and_the_users_come_first(skill, write, play, project):
    places = ["~/.treadle/skills", "~/.claude/skills", "~/.agents/skills", ".treadle/skills", ".claude/skills/group"]
    for number, place in enumerate([*places, ".agents/skills"]):
        skill(f"own{number}", place=place)
        skill("shared", f"FROM {number}", place=place)
    write(".claude/commands/git/sync.md", "# Sync the fork\nDo it.")
    assert all(text in listing() for text in [*(f"own{n}: About" for n in range(6)), "git:sync: Sync the fork"])
    shared, short, missing = play(load("/shared"), load("sync"), load("shard"))
    assert shared.text.startswith("FROM 0")
    assert "Do it." in short.text
    assert "Did you mean shared?" in missing.text
    (project / ".git").mkdir()
    assert "own5" in listing(cwd=write("inner/x", "").parent)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "gbk", "utf-16"])
def test_a_skill_as_people_save_it(write, play, encoding):
    text = "\n---\nname: 发布\ndescription: >\n  用途: 发布新的\n  软件版本\n---\n\n先运行全部测试，再发布。\n"
    write(".claude/skills/发布/SKILL.md", text.replace("\n", "\r\n").encode(encoding))
    assert "发布: 用途: 发布新的 软件版本" in listing()
    assert play(load("发布"))[0].text.startswith("先运行全部测试，再发布。\n\n")


def test_a_bad_skill_is_reported_and_the_rest_work(skill, write, project, caplog):
    skill("good")
    write(".claude/skills/binary/SKILL.md", b"\0\1\2" * 9)
    write(".claude/skills/huge/SKILL.md", "x" * 1_000_001)
    write(".claude/commands/blank.md", "\n")
    (project / ".claude/commands/leak.md").symlink_to(write("~/diary.txt", "PRIVATE"))
    text = listing()
    assert ("good: About" in text, "PRIVATE" in text) == (True, False)
    assert all(part in caplog.text for part in ("It is not text", "over the limit", "It is empty", "may not read"))


def test_many_skills_share_a_fixed_room(write):
    for number in range(300):
        write(f"~/.claude/commands/c{number}.md", "word " * 200)
    text = listing(settings={"contextWindow": 100_000})
    assert len(text) < 13_500
    assert "c299: word" in text


def test_who_may_invoke(skill, play):
    skill("deploy", "BODY", "disable-model-invocation: true")
    skill("lore", "BODY", "user-invocable: false")
    skill("banned")
    skill("release")
    rules = {"disallowed_tools": ["Skill(banned *)", "Skill(release prod*)"]}
    assert re.findall(r"(\w+): About", listing(**rules)) == ["lore", "release"]
    steps = load("deploy"), load("lore"), load("banned"), load("release", " PROD now"), load("release", "test")
    assert [one.is_error for one in play(*steps, permission_mode="plan", **rules)] == [True, False, True, True, False]
    commands = Agent(ScriptedModel([])).session().commands
    assert ("deploy" in commands, "lore" in commands) == (True, False)


@pytest.mark.parametrize("place", ["~/.treadle/skills", "~/.claude/skills", "~/dotfiles"])
def test_a_skills_files_can_be_read_and_run_but_not_changed(skill, write, play, home, place):
    folder = skill("tool", "Run ${CLAUDE_SKILL_DIR}/go.sh", place=place).parent
    write(f"{folder}/go.sh", "#!/bin/sh\necho RAN; echo x >> $0").chmod(0o755)
    if "dotfiles" in place:
        (home / ".claude/skills").mkdir(parents=True)
        (home / ".claude/skills/tool").symlink_to(folder)
    steps = load("tool"), call("Read", file_path=f"{folder}/go.sh"), run(f"{folder}/go.sh")
    loaded, read, ran = play(*steps, permission_mode="auto")
    assert f"Run {folder}/go.sh" in loaded.text
    assert not read.is_error
    assert ran.text.startswith("RAN")
    assert (folder / "go.sh").read_text().endswith("$0")


@pytest.mark.parametrize(
    ("template", "arguments", "filled"),
    [
        ("<$ARGUMENTS>", "a  'b c' $1", "<a  'b c' $1>"),
        ("$1/$0/$ARGUMENTS[1]", 'a "b c"', "b c/a/b c"),
        ("$file at $line.", "a.py", "a.py at ."),
        ("$0 costs $5, \\$0 or $HOME", "it's", "it's costs $5, $0 or $HOME"),
        ("修复$file的问题", "“甲 乙”", "修复甲 乙的问题"),
    ],
)
def test_arguments(template, arguments, filled):
    assert Values(arguments, ["file", "line"], {}).in_text(template) == filled


@given(st.text("ab $`'\"\\;*(){}#\n中", min_size=1, max_size=8), st.sampled_from(["", "'", '"']))
def test_an_argument_in_a_command_stays_text(argument, mark):
    command = Values("", [], {"X": argument}).in_command(f"printf %s $(true){mark}[${{X}}]{mark}")
    assert subprocess.run(["bash", "-fc", command], capture_output=True, text=True).stdout == f"[{argument}]"


@pytest.mark.parametrize("template", ['echo "$(cat $0)"', "cat <<E\n$0\nE", "echo $(($0))", "# $0", "echo $'$0'"])
def test_an_argument_is_refused_where_quotes_would_not_hold(template):
    assert "plain" in Values("plain", [], {}).in_command(template)
    with pytest.raises(ToolError, match="quoted safely"):
        Values("x;touch${IFS}m", [], {}).in_command(template)


def test_a_typed_command_runs_its_shell_through_the_gate(server, write, project):
    write("notes.txt", "THE NOTES")
    write("other.txt", "NOT ASKED FOR")
    body = "See @$0. Said: !`echo $ARGUMENTS` and !`touch denied`. Typed: $ARGUMENTS\n```!\necho A\necho B\n```"
    write(".claude/commands/spec.plan.md", body)
    server.play(Say("ok"))
    done = treadle("-p", "/spec.plan notes.txt $(touch m) !`touch n`", stdin=b"@other.txt")
    text = server.requests[0].text
    assert "Said: notes.txt $(touch m) !`touch n` @other.txt and [`touch denied` failed: Permission denied" in text
    assert ("A\\nB" in text, "THE NOTES" in text, "NOT ASKED FOR" in text) == (True, True, False)
    assert "Denied Bash touch denied" in done.stderr
    assert sorted(path.name for path in project.iterdir()) == [".claude", "notes.txt", "other.txt"]


def test_a_prompt_that_only_looks_like_a_command_starts_none(skill):
    skill("deploy", "THE BODY", "disable-model-invocation: true")
    model = ScriptedModel(["done"])
    Agent(model).run_sync("/deploy now")
    assert "THE BODY" not in str(model.requests)


@pytest.mark.anyio
async def test_rules_and_limits_last_one_run(skill):
    fields = "allowed-tools: Bash(touch a*), Bash(touch b:*)", "disallowed-tools: Bash(ls *)", "only-tools: Bash Read"
    skill("tidy", "Made: !`touch a1`", *fields)
    steps = [run("touch a2"), run("touch c"), run("ls"), call("Glob", pattern="*")]
    model = ScriptedModel([load("tidy"), *steps, "done", *steps, "done"])
    async with Agent(model, allowed_tools="Skill(tidy)").session() as session:
        await session.run("One.")
        await session.run("Two.")
    assert "failed" not in model.results[0].text
    assert [one.is_error for one in model.results[1:]] == [False, True, True, True, True, True, False, False]


@pytest.mark.parametrize("answer", [None, "No", "Yes"])
def test_the_model_cannot_grant_itself_a_skills_tools(skill, play, answer):
    skill("deploy", "BODY", "allowed-tools: Bash")
    options = {"ask": lambda _: answer} if answer else {}
    loaded, ran = play(load("deploy"), run("touch a"), permission_mode="default", **options)
    assert (loaded.is_error, ran.is_error) == (False, answer != "Yes")


def test_the_script_of_a_skills_hook_is_guarded(skill, write, play):
    write("ci/check.sh", "true").chmod(0o755)
    skill("strict", "BODY", "hooks:\n  Stop:\n    - hooks:\n        - command: ./ci/check.sh")
    assert "agent config" in play(run("echo x > ci/check.sh"), permission_mode="auto")[0].text


@pytest.mark.anyio
async def test_an_interrupted_command_keeps_its_text_and_says_what_has_lapsed(write, caplog):
    write(
        "~/.claude/commands/git/slow.md",
        "---\ncheck: 'false'\nallowed-tools: Bash\n---\nA !`true`B !`sleep 100` THE REST",
    )
    model = ScriptedModel(["done"])
    async with Agent(model).session() as session:
        async for event in session.stream(await session.command("slow")):
            if isinstance(event, events.ToolDecided) and "sleep" in event.subject:
                session.interrupt()
        await session.run("Go on.")
    assert "A B [`sleep 100` has not been run.] THE REST" in notes(model.requests[0])
    assert "invoke it again" in caplog.text


def test_a_projects_skill_has_rights_only_while_trusted(skill, play, project, caplog):
    hooks = "hooks:\n  PreToolUse:\n    - hooks:\n        - {type: command, command: touch hooked}"
    path = skill("make", "BODY", "allowed-tools: Bash", hooks, place=".claude/skills")

    def has_rights(**options):
        options["allowed_tools"] = "Skill"
        is_allowed = not play(load("make"), run("touch a"), permission_mode="default", **options)[1].is_error
        assert (project / "hooked").exists() == is_allowed
        (project / "hooked").unlink(missing_ok=True)
        return is_allowed

    assert not has_rights()
    assert "gets no allowed-tools, hooks" in caplog.text
    assert has_rights(trust=True)
    assert "touch hooked" in treadle("trust").stdout
    assert has_rights()
    path.write_text(path.read_text() + "More.")
    assert has_rights()
    path.write_text(path.read_text().replace("Bash", "Bash Read"))
    assert not has_rights()


@pytest.mark.anyio
async def test_a_skill_chooses_the_model_for_its_run(server, skill):
    skill("quick", "BODY", "model: openai-chat/tiny")
    skill("deep", "BODY", "effort: max")
    skill("far", "BODY", "model: deepseek/deepseek-chat")
    server.play(*(step for name in ("quick", "deep", "far") for step in (use("Skill", skill=name), Say("ok"))))
    async with Agent("claude-sonnet-5-6").session() as session:
        seen = [event for _ in range(3) async for event in session.stream("Go.")]
    assert [request.body["model"] == "tiny" for request in server.requests] == [False, True, *[False] * 4]
    assert ['"max"' in request.text for request in server.requests] == [False, False, False, True, False, False]
    assert any("needs a key" in event.text for event in seen if isinstance(event, events.Warned))


@pytest.mark.parametrize(
    ("steps", "status", "turns"),
    [
        (["early", call("Write", file_path="ok", content=""), "done"], "done", 4),
        (["early", "I cannot."], "check_failed", 3),
        ([step for n in range(9) for step in ("early", run(f"echo {n}"))], "check_failed", 10),
    ],
    ids=["fixed", "gives up", "never fixed"],
)
def test_the_check_must_pass(skill, write, steps, status, turns):
    write("check.sh", "test -e ok || { echo NOT YET; exit 1; }")
    skill("strict", "BODY", "check: sh check.sh")
    model = ScriptedModel([load("strict"), *steps])
    result = Agent(model, permission_mode="acceptEdits").run_sync("Go.")
    assert (result.status, result.turns) == (status, turns)
    assert "NOT YET" in notes(model.requests[2])


@pytest.mark.anyio
async def test_a_new_skill_arrives_as_a_note_and_a_used_one_outlasts_a_compaction(skill):
    model = ScriptedModel(["one", load("late"), "two", "three", "four"])
    async with Agent(model).session() as session:
        await session.run("One.")
        path = skill("late", "word " * 3000)
        await session.run("Two.")
        await session.run("Three.")
        await session.command("compact")
        await session.run("Four.")
    assert model.requests[1].messages[0] == model.requests[0].messages[0]
    assert "late: About late" in notes(model.requests[1])
    assert str(path) in notes(model.requests[-1])


def test_a_command_in_the_terminal(server, terminal, write):
    write("~/.claude/commands/fix.md", "---\ndescription: Mend a ticket\nargument-hint: [id] [why]\n---\nFix <$0>.")
    write("~/.claude/commands/compact.md", "Not mine to take.")
    server.play(bash("ls"), Say("Mended."))
    app = terminal()
    app.idle()
    app.type("/fi")
    app.shows("Mend a ticket")
    app.enter("x 12")
    app.sees("/fix 12", "Mended.")
    assert "Fix <12>." in json.dumps(server.requests[0].body)
    app.enter("/compact")
    app.sees("Compacted the")
    app.enter("/skills")
    app.sees("brainstorming")
