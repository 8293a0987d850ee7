import asyncio
import json
import os
import re
import subprocess
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.processes import git, treadle
from support.reviews import BROKEN, CALC, CONFIRMED, Reviewers, claim, commit, prompt_of, review_with, role_of
from support.server import Say

from treadle import Agent
from treadle.core.errors import ModelError, TreadleError
from treadle.features.review.changes import compare
from treadle.features.review.parts import split
from treadle.testing import call


@pytest.fixture
def review(monkeypatch, capsys, write):
    """In a repository with one commit."""
    git("init", "-q", "-b", "main")
    write("calc.py", CALC)
    commit("First")
    return review_with(monkeypatch, capsys)


def fail(request):
    raise ModelError("The model is down.")


def looks(*calls):
    """Makes the calls, and finds nothing."""
    return lambda request: [] if request.results else calls


def state_of(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def test_the_working_tree_is_all_that_is_staged_unstaged_or_untracked(review, write):
    write(".gitignore", "*.log\n")
    write("undone.py", "a = 1\n")
    write("touched.py", "b = 1\n")
    commit()
    write("staged.py", "is_staged = 1\n")
    write("undone.py", "a = 2\n")
    git("add", "-A")
    write("undone.py", "a = 1\n")
    os.utime("touched.py", (1, 1))
    write("calc.py", BROKEN)
    write("new/untracked.py", "is_new = 1\n")
    write("ignored.log", "x")
    done = review(bugs=[claim()])
    assert done.report["files"] == ["calc.py", "new/untracked.py", "staged.py", "undone.py"]
    assert "      -     return x + 5\n   22 +     return x / 0\n" in done.diff
    assert "undone.py (as it is staged" in done.diff
    assert (done.code, done.report["version"], done.report["complete"]) == (1, 1, True)
    expected = {"file": "calc.py", "line": 22, "severity": "high", "category": "bug", "fix": "Add 5.", "verified": True}
    assert done.report["findings"][0].items() >= expected.items()
    staged = review("--staged", bugs=looks(call("Read", file_path="undone.py"), call("Grep", pattern="a = 2")))
    assert staged.report["files"] == ["staged.py", "undone.py"]
    assert [one.text for one in staged.model.results] == ["1\ta = 2", "undone.py:1:a = 2"]


def test_before_the_first_commit_and_outside_a_repository(monkeypatch, capsys, write):
    review = review_with(monkeypatch, capsys)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", os.path.dirname(os.getcwd()))
    done = review()
    assert (done.code, done.out) == (3, "")
    assert "A review needs a git repository" in done.err
    git("init", "-q")
    done = review("--output-format=text")
    assert (done.code, done.out, done.model.requests) == (0, "The working tree: There are no changes to review.\n", [])
    write("a.py", "a\n")
    git("add", "a.py")
    write("b.py", "b\n")
    assert review().report["files"] == ["a.py", "b.py"]


def test_commits_and_ranges(review, write):
    root = git("rev-parse", "HEAD").strip()
    git("checkout", "-qb", "topic")
    write("calc.py", BROKEN)
    commit("Speed up f5")
    git("checkout", "-q", "main")
    write("other.py", "x = 1\n")
    commit()
    assert "calc.py (new file)" in review(root).diff
    done = review("main..topic")
    assert (done.report["files"], done.report["target"]["base"]) == (["calc.py"], root)
    assert "Speed up f5" in done.diff
    git("merge", "-q", "--no-edit", "topic")
    done = review("HEAD")
    assert (done.report["files"], done.err) == (["calc.py"], "")
    assert "use --base topic" in review("topic").err
    write("new.py", "y = 1\n")
    assert review("--base", "topic").report["files"] == ["new.py", "other.py"]
    for target, words in {"nope": "no commit nope", "main..topic": "is empty", "HEAD:calc.py": "no commit"}.items():
        done = review(target)
        assert (done.code, words in done.err) == (3, True)


def test_the_oldest_commit_of_a_shallow_clone_is_no_root(review, project, monkeypatch):
    commit()
    git("clone", "-q", "--depth=1", f"file://{project}", "../shallow")
    monkeypatch.chdir("../shallow")
    assert "git fetch --unshallow" in review("HEAD").err


def test_reviewers_see_the_reviewed_commit_and_not_the_checkout(review, write):
    write("calc.py", BROKEN)
    write("lib/旧.py", "# 这是旧的说明文字\nuse(f5)\n".encode("gbk"))
    write("keys.txt", "f5 hunter2\n")
    reviewed = commit()
    git("rm", "-rq", "lib")
    write("calc.py", "rewritten\n")
    commit()
    calls = (
        call("Read", file_path="calc.py", offset=22, limit=1),
        call("Grep", pattern=r"\bf5\b", **{"-C": 1}),
        call("Glob", pattern="**/*"),
        call("Read", file_path="keys.txt"),
        call("Read", file_path="calk.py"),
        call("Grep", pattern="f5("),
    )
    done = review(reviewed, "--disallowedTools", "Read(keys.txt)", bugs=looks(*calls))
    read, found, listed, denied, missing, wrong = (one.text for one in done.model.results)
    assert read.startswith("22\t    return x / 0\n")
    assert found.endswith("calc.py:22:    return x / 0\nlib/旧.py:1:# 这是旧的说明文字\nlib/旧.py:2:use(f5)")
    assert listed == "calc.py\nlib/旧.py"
    assert "Read(keys.txt)" in denied
    assert "Did you mean calc.py?" in missing
    assert "Escape (" in wrong
    assert "hunter2" not in str(done.model.requests)


def test_it_changes_nothing_and_runs_nothing_of_the_repository(review, write, project, tmp_path):
    write(".gitattributes", "*.py filter=my.own diff=mine\n")
    commit()
    program = write(".git/hooks/post-index-change", f"#!/bin/sh\necho $0 >> {tmp_path}/ran\ncat\n")
    program.chmod(0o755)
    for key in ("filter.my.own.clean", "diff.mine.textconv", "diff.mine.command", "diff.external", "core.fsmonitor"):
        git("config", key, str(program))
    git("config", "filter.my.own.required", "true")
    os.utime(".git/index", (1, 1))  # so that git cannot go by the files' times
    write("more.py", "x = 1\n")
    before = state_of(project)
    calls = (call("Write", file_path="calc.py", content=""), call("Bash", command="touch made"))
    for target in ([], ["HEAD~"]):
        done = review(
            *target, "--permission-mode=bypassPermissions", bugs=looks(*calls), tests=looks(call("Grep", pattern="f"))
        )
        assert done.code == 0
        assert sorted(one.is_error for one in done.model.results) == [False, True, True]
    assert state_of(project) == before
    assert not (tmp_path / "ran").exists()


def test_every_file_that_is_left_out_is_named(review, write, home):
    write("secret/old.py", "hunter2 = 1\n" * 9)
    write("api.pb.go", "// Code generated by protoc. DO NOT EDIT.\na\n")
    write(".gitattributes", "gen/** linguist-generated\n")
    write("run.sh", "echo hello\n")
    commit()
    git("mv", "secret/old.py", "moved.py")
    files = {
        "secret/new.py": ("hunter2\n", "hidden"),
        "logo.png": (b"\x89PNG\0\0\0\1", "binary"),
        "run.sh": (b"echo \0\xff\xfe\0\0", "unreadable"),
        "web/package-lock.json": ("{}", "generated"),
        "api.pb.go": ("// Code generated by protoc. DO NOT EDIT.\nb\n", "generated"),
        "gen/a.py": ("x", "generated"),
        "vendor/deep/a.py": ("x", "excluded"),
        "dump.sql": ("x" * 10_000_001, "too_large"),
        "calc.py": (CALC.replace("\n", "\r\n"), "same_text"),
    }
    for name, (content, _) in files.items():
        write(name, content)
    git("init", "-q", "inner")
    write(".gitattributes", "* linguist-generated -diff\n")
    write("sly.py", "# @generated\n# \0\n" + "pass\n" * 50)
    os.symlink(write("~/private", "hunter2"), "link")
    done = review("--disallowedTools", "Read(secret/**)", "--exclude", "vendor/")
    assert done.left_out == {name: why for name, (_, why) in files.items()} | {
        "moved.py": "hidden",
        "inner": "submodule",
    }
    assert done.report["files"] == [".gitattributes", "link", "sly.py"]
    assert "hunter2" not in str(done.model.requests)
    assert (done.code, done.report["complete"]) == (3, False)
    accepted = (f"--exclude={name}" for name in ("secret", "moved.py", "*.sql", "run.sh"))
    assert review("--disallowedTools", "Read(secret/**)", *accepted).code == 0


def test_names_encodings_renames_and_deletions(review, write):
    text = "".join(f"第{n}行：这是一段用来测试的中文\n" for n in range(1, 30))
    saved = {
        "文档 1.txt": lambda text: text.replace("\n", "\r\n").encode("gbk"),
        '-a "b"\nc:*.txt': lambda text: text.encode("utf-16"),
        **({os.fsdecode(b"\xd6\xd0.txt"): lambda text: text.encode("utf-8-sig")} if sys.platform == "linux" else {}),
    }
    for name, encode in saved.items():
        write(name, encode(text))
    write("gone.py", "def check():\n    pass\n")
    commit()
    for name, encode in saved.items():
        write(name, encode(text.replace("第9行", "第九行")))
    git("mv", "calc.py", "sums.py")
    write("sums.py", BROKEN)
    git("rm", "-q", "gone.py")
    commit()

    def everywhere(request):
        names = re.findall(r"(?m)^=== (.*\.txt)$", prompt_of(request))
        return [*(claim(name, 9) for name in names), claim("sums.py"), claim("gone.py", 2)]

    done = review("HEAD", bugs=everywhere)
    assert done.diff.count("      - 第9行：这是一段用来测试的中文\n    9 + 第九行：这是一段用来测试的中文\n") == len(
        saved
    )
    assert "sums.py (renamed from calc.py)" in done.diff
    spelt = [(os.fsencode(name).decode(errors="backslashreplace"), 9) for name in saved]
    assert sorted(done.places) == sorted([*spelt, ("sums.py", 22), ("gone.py", 2)])
    assert [one["file"] for one in done.report["findings"] if one["side"] == "old"] == ["gone.py"]
    run = review("HEAD", "--output-format=sarif", bugs=everywhere).report["runs"][0]
    uris = {one["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] for one in run["results"]}
    assert uris >= {"%E6%96%87%E6%A1%A3%201.txt", "-a%20%22b%22%0Ac%3A%2A.txt"}


@pytest.mark.parametrize("is_staged", [False, True])
def test_a_file_that_was_moved_and_then_edited(review, write, project, is_staged):
    os.renames("calc.py", "lib/sums.py")
    if is_staged:
        git("add", "-A")
    write("lib/sums.py", BROKEN)
    before = state_of(project)
    done = review()
    assert (done.report["files"], state_of(project)) == (["lib/sums.py"], before)
    assert "lib/sums.py (renamed from calc.py)\n   19  " in done.diff


def test_in_the_middle_of_a_merge(review, write):
    git("checkout", "-qb", "topic")
    write("calc.py", BROKEN)
    commit()
    git("checkout", "-q", "main")
    write("calc.py", CALC.replace("x + 5", "x + 50"))
    commit()
    with pytest.raises(subprocess.CalledProcessError):
        git("merge", "topic")
    assert "22 + <<<<<<< HEAD" in review().diff


def test_from_a_subfolder_it_covers_the_whole_repository(review, write, project, monkeypatch):
    write("calc.py", BROKEN)
    monkeypatch.chdir(write("sub/a.py", "a\n").parent)
    done = review(bugs=looks(call("Read", file_path=str(project / "calc.py"))))
    assert done.report["files"] == ["calc.py", "sub/a.py"]
    assert "x / 0" in done.model.results[0].text


def test_the_reviewers_work_at_the_same_time(review, write):
    class Meeting(Reviewers):
        barrier = asyncio.Barrier(3)

        async def reply(self, request, publish):
            await asyncio.wait_for(self.barrier.wait(), 20)
            return await super().reply(request, publish)

    write("calc.py", BROKEN)
    done = review(model=Meeting())
    assert (done.code, sorted(map(role_of, done.model.requests))) == (0, ["bugs", "security", "tests"])


def test_duplicates_are_merged_and_the_second_pass_refutes(review, write):
    def check(request):
        finding = prompt_of(request).rpartition("The finding to judge")[2]
        verdicts = {"Raises": "duplicate", "Slow": "refuted", "Divides": "duplicate"}  # though nothing stands yet
        verdict = next((verdict for word, verdict in verdicts.items() if word in finding), None)
        return {"reason": "See f5.", "verdict": verdict} if verdict else CONFIRMED

    write("calc.py", BROKEN)
    done = review(
        bugs=[claim(), claim(title="Raises an error", severity="medium"), claim(line=25, title="Slow", severity="low")],
        security=[claim(title="divides by zero!", severity="low")],
        tests=[claim(title="No test of f5", severity="low")],
        check=check,
    )
    assert [one["title"] for one in done.report["findings"]] == ["Divides by zero", "No test of f5"]
    dismissed = [(one["finding"]["title"], one["verdict"]) for one in done.report["dismissed"]]
    assert dismissed == [("Raises an error", "duplicate"), ("Slow", "refuted")]
    assert len(done.model.asked("check")) == 4


def test_findings_must_lie_in_the_diff(review, write):
    def bugs(request):
        if len(request.messages) > 1:
            return [claim(line=21, title="Breaks a caller")]
        return [
            claim(line=2, title="Old", code="x"),
            claim("nowhere.py", 1, "Invented"),
            claim("app.py", 4, "Breaks a caller"),
        ]

    write("calc.py", BROKEN)
    done = review(bugs=bugs)
    assert done.places == [("calc.py", 21)]
    dismissed = {one["finding"]["title"]: one["verdict"] for one in done.report["dismissed"]}
    assert dismissed == {"Old": "outside_diff", "Invented": "outside_diff"}


def test_the_answers_of_weak_models(review, write, project):
    write("calc.py", BROKEN)
    write("src/新 a.py", "one\ntwo\n")
    sloppy = [
        claim("b/calc.py:22", "L22-23", "One", severity="Major", code=None, fix=["Add 5.", "Test it."], extra=1),
        claim(f"{project}/calc.py", 3, "Two", code="   25   def f6(x):", severity="严重"),
        claim("新a.py", 2.0, "Three", severity=3),
    ]
    done = review(
        bugs=f"Here you are:\n```json\n{json.dumps({'findings': sloppy})}\n```\nHope that helps!",
        security='[{"file": "calc.py", "line": 19, "title": "Four", "severity": "nit"}]',
        tests=lambda request: [] if len(request.messages) > 1 else "All is well.",
        check={"reason": "", "verdict": "Valid."},
    )
    found = [(one["file"], one["line"], one["severity"]) for one in done.report["findings"]]
    assert found == [
        ("calc.py", 25, "critical"),
        ("calc.py", 22, "high"),
        ("src/新 a.py", 2, "medium"),
        ("calc.py", 19, "low"),
    ]
    assert done.report["complete"]


@pytest.mark.parametrize(
    ("roles", "flags", "code", "gaps"),
    [
        ({"bugs": [claim(severity="medium")]}, [], 0, []),
        ({"bugs": [claim(severity="medium")]}, ["--fail-on=medium"], 1, []),
        ({"bugs": [claim(severity="critical")]}, ["--fail-on=never"], 0, []),
        ({"security": fail}, ["--fail-on=never"], 3, ["security"]),
        ({"tests": "Looks good to me."}, [], 3, ["tests"]),
        ({"bugs": [claim()], "check": fail}, [], 1, ["second_pass"]),
        ({"bugs": [claim(severity="low")], "check": {"verdict": "refuted", "reason": ""}}, [], 3, ["second_pass"]),
        ({"bugs": [claim(severity="low")]}, ["--max-total-tokens=1"], 3, ["second_pass"]),
    ],
)
def test_exit_codes(review, write, roles, flags, code, gaps):
    write("calc.py", BROKEN)
    done = review(*flags, **roles)
    assert (done.code, [gap["step"] for gap in done.report["gaps"]][-1:]) == (code, gaps)
    assert done.report["complete"] == (not gaps)


def test_a_review_that_runs_out_of_time_keeps_what_it_has_found(review, write, monkeypatch):
    class Slow(Reviewers):
        async def reply(self, request, publish):
            if role_of(request) == "check":
                loop = asyncio.get_running_loop()
                monkeypatch.setattr(loop, "time", lambda: time.monotonic() + 1000)
                await asyncio.Event().wait()
            return await super().reply(request, publish)

    write("calc.py", BROKEN)
    done = review("--max-seconds=100", model=Slow(bugs=[claim(severity="low")]))
    assert (done.code, done.places, done.report["findings"][0]["verified"]) == (3, [("calc.py", 22)], False)


def test_a_large_diff_is_split_and_nothing_is_lost(review, write):
    write("big.py", "".join(f"value_{n} = {n}\n" for n in range(1, 1201)))
    write("wide.js", "§" * 9000)
    bugs = lambda request: [claim("big.py", 1200)] * ("value_1200" in prompt_of(request))  # noqa: E731
    done = review("--settings", '{"contextWindow": 16000}', bugs=bugs)
    assert sorted(map(int, re.findall(r"(\d+) \+ value_\1 =", done.diff))) == list(range(1, 1201))
    assert done.diff.count("§") == 9000
    assert max(len(prompt.encode()) for prompt in done.model.asked("bugs")) < 15_000
    assert f"split into {len(done.model.asked('tests'))} parts" in done.err
    assert (done.places, done.report["complete"]) == ([("big.py", 1200)], True)
    assert "1200 + value_1200" in done.model.asked("check")[0]


def test_a_secret_is_not_divided_with_its_line(review, write, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", key := "k3y" * 20)
    write("wide.json", f'"{key}",' * 500)
    assert "k3y" not in str(review().model.requests)


def test_a_model_that_always_fails_is_given_up(review, write):
    write("big.py", "a_line_of_code = 1\n" * 10_000)
    done = review("--settings", '{"contextWindow": 16000}', bugs=fail, security=fail, tests=fail)
    assert len(done.model.requests) < 30 < 3 * int(re.search(r"into (\d+) parts", done.err)[1])
    assert (done.code, [gap["reason"] for gap in done.report["gaps"]]) == (3, ["The model is down."] * 3)


def test_a_change_over_the_limit_is_refused(review, write, monkeypatch):
    monkeypatch.setattr("treadle.app.review.gathering.MOST_FILES", 3)
    for number in range(4):
        write(f"node_modules/{number}.js", "x")
    done = review()
    assert (done.code, done.model.requests) == (3, [])
    assert "Most of it is in node_modules. Leave some out with --exclude" in done.err


LINES = st.lists(st.sampled_from(["", "a", "b", "c", "=== d", "中文" * 160, *"efghij"]), max_size=40)


@given(LINES, LINES, st.integers(900, 3000))
def test_the_parts_hold_the_diff_with_true_line_numbers(old, new, room):
    diff = compare("f", *("".join(f"{line}\n" for line in lines) for lines in (old, new)))
    rows = [row for hunk in diff.hunks for row in hunk]
    numbered = [row for row in rows if row.line]
    assert bool(rows) == (old != new)
    assert all((new or old)[row.line - 1] == row.text for row in numbered)
    assert [row.line for row in numbered] == sorted({row.line for row in numbered})
    assert len(new) - len(old) == sum({"+": 1, "-": -1, " ": 0}[row.mark] for row in rows)
    parts = split([diff], room)
    assert all(len(part.text.encode()) <= room for part in parts)
    shown = re.findall(r"(?m)^[ \d]{5} [-+ ] (.*)$", "".join(part.text for part in parts))
    assert "".join(shown) == "".join(row.text for row in rows)


def test_text_and_sarif(review, write, tmp_path):
    write("calc.py", BROKEN)
    write("logo.png", b"\0\0\0")
    roles = {"bugs": [claim(title="Divides {0} by [zero](1)\x1b[2J")], "tests": fail}
    done = review("--output-format=sarif", f"--output={tmp_path}/out.sarif", **roles)
    assert done.out == (
        "calc.py:22  High severity · Bug\n  Divides {0} by [zero](1)\\x1b[2J\n  Any call raises.\n"
        "  Suggested fix: Add 5.\n\nLeft out\n- Binary: logo.png\n\n"
        "Not covered\n- Not reviewed for missing tests: calc.py. The model is down.\n\n"
        "The working tree: 1 file, with 1 finding. The review is incomplete.\n"
    )
    sarif = json.loads((tmp_path / "out.sarif").read_text())
    (run,) = sarif["runs"]
    (result,), (invocation,) = run["results"], run["invocations"]
    assert (sarif["version"], result["level"], invocation["executionSuccessful"]) == ("2.1.0", "error", False)
    assert run["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] == result["ruleId"] == "bug"
    assert result["message"]["text"].startswith(r"Divides {{0}} by \[zero\](1)")
    assert result["locations"][0]["physicalLocation"]["region"] == {"startLine": 22}
    assert [one["level"] for one in invocation["toolExecutionNotifications"]] == ["note", "error"]


def test_findings_come_in_the_users_language(review, write, monkeypatch):
    write("calc.py", BROKEN)
    assert "prose in this language: Deutsch" in review('--settings={"language":"Deutsch"}').model.requests[0].system
    assert 'words of the user\'s: "注意并发"' in review("--focus=注意并发").model.requests[0].system
    monkeypatch.setenv("LANG", "zh_CN.UTF-8")
    done = review("--output-format=text", bugs=[claim()])
    assert all("the locale zh_CN" in request.system for request in done.model.requests)
    assert done.out.endswith("修改建议： Add 5.\n\n工作区: 共 1 个文件，发现 1 个问题。\n")


async def test_the_slash_command(review, write):
    write("calc.py", BROKEN)
    commit()
    model = Reviewers(bugs=[claim()], check=lambda request: CONFIRMED if request.output_schema else "Mended.")
    async with Agent(model).session() as session:
        *_, result = [event async for event in session.stream(await session.command("review", "HEAD --focus it's hot"))]
        assert result.text.startswith("#### `calc.py:22`  High severity · Bug\n\n**Divides by zero**")
        assert "it's hot" in model.requests[0].system
        await session.run("Mend it.")
        assert "Divides by zero" in str(model.requests[-1].messages)
        assert "under review" not in str(model.requests[-1].tools)
        for arguments in ("--frob", "a b", "'open", "HEAD --staged"):
            with pytest.raises(TreadleError, match="Use /review"):
                await session.command("review", arguments)


@pytest.mark.parametrize("file", ["~/.claude/commands/review.md", ".treadle/skills/review/SKILL.md"])
async def test_a_users_own_review_keeps_its_name(write, file):
    write(file, "---\ndescription: Mine\n---\nDo it my way.")
    async with Agent(Reviewers()).session() as session:
        assert await session.command("review") == "/review"
        assert (await session.command("treadle:review")).title == "/treadle:review"
        assert "treadle:review" in session.commands


def test_it_costs_nothing_until_it_is_used():
    code = """import sys, treadle, treadle.testing
treadle.Agent(model := treadle.testing.ScriptedModel(["Hi."])).run_sync("Hello.")
first = model.requests[0]
print([name for name in sys.modules if "review" in name], "review" in first.system + str(first.tools))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['treadle.app.features.review'] False\n"


def test_the_command_over_a_real_wire(review, write, server):
    def answer(body):
        if "finding to judge" in str(body):
            return Say(json.dumps(CONFIRMED))
        return Say(json.dumps({"findings": [claim()] * ("angle is bugs" in str(body))}))

    write("calc.py", BROKEN)
    server.play(*[answer] * 4)
    done = treadle("review", "--model=claude-sonnet-5-6")
    assert (done.returncode, done.stderr) == (1, "")
    assert done.stdout.startswith("calc.py:22  High severity · Bug\n")
    tools = {one["name"] for one in server.requests[0].body["tools"]}
    assert tools == {"Read", "Grep", "Glob"}


def test_in_the_terminal(review, write, server, terminal):
    found = [claim(fix="Like this:\n```python\nreturn x + 5")]
    write("calc.py", BROKEN)
    server.play(*[lambda body: Say(json.dumps({"findings": found} | CONFIRMED))] * 4)
    app = terminal(size=(100, 40)).idle().enter("/review")
    app.sees("calc.py:22  High severity", "The working tree: 1 file, with 1 finding.")
