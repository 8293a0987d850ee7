"""What version 1 wrote keeps opening, and what a newer version wrote is left alone.

The files in data/formats-v1 are Treadle's own output for a project in /tmp/sample/project. Never change them: for a
new version of a format, add a sample beside them.
"""

import hashlib
import json
import re
import shutil
import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path

import pytest
from support.processes import eventually, treadle
from support.server import Say

from treadle import Agent, CodeIndex, TreadleError, open_memory
from treadle.app.agent import loaded_of
from treadle.app.drafts import add_to_history, read_history
from treadle.app.features.mcp import RecordFile
from treadle.providers.local.weights import Weights
from treadle.store.completion_log import CompletionLog, Entry
from treadle.store.home import project_folder
from treadle.store.keys import StoredKey, store_key, stored_keys
from treadle.store.ledger import Ledger
from treadle.store.reported import reported_models, store_reported
from treadle.testing import ScriptedModel
from treadle.workflows.temporal.posting import load_posting

SAMPLES = Path(__file__).parent / "data/formats-v1"
SESSION = "00000000-0000-4000-8000-000000000001"
TASK, FLOW = "bdc7b8c3-9089-476e-b907-323c355261b3", "9d2181a3-277d-4958-853f-ce9b8e2af5a3"
YEARLY = {"triggers": {"yearly": {"schedule": "0 0 1 1 *", "prompt": "Tidy up.", "clone": False}}}


@pytest.fixture
def unmoved(home, project):
    """The sample as TREADLE_HOME, byte for byte."""
    folder = shutil.copytree(SAMPLES / "home", home / ".treadle")
    (folder / "projects/sample").rename(project_folder(project))
    return folder


@pytest.fixture
def state(unmoved, project):
    """The same, as if it had been made today, for this test's project."""
    for path in (path for path in unmoved.rglob("*") if "json" in path.suffix):
        content = path.read_bytes().replace(b"/tmp/sample", bytes(project.parent))
        path.write_bytes(chained(content) if path.parent.name == "sessions" and path.suffix == ".jsonl" else content)
    for daily in list(unmoved.glob("*/????-??-??.ndjson")):
        daily.rename(daily.with_stem(str(date.today())))
    shutil.rmtree(unmoved / "anchors")
    return unmoved


def chained(log):
    lines, previous = [], b""
    for line in log.splitlines():
        body = re.sub(rb'"prev":"\w*"', b'"prev":"%s"' % previous, line.rpartition(b',"hash":"')[0], count=1)
        previous = hashlib.sha256(body).hexdigest().encode()
        lines.append(b'%s,"hash":"%s"}\n' % (body, previous))
    return b"".join(lines)


def printed(*arguments):
    done = treadle(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def make_newer(path):
    """Returns its new content."""
    if path.suffix == ".db":
        with closing(sqlite3.connect(path)) as database:
            database.execute("pragma user_version = 2")
    else:
        content, changes = re.subn(rb'("v": ?|"version": ?|format: )1\b', rb"\g<1>2", path.read_bytes())
        assert changes, f"{path} has no version"
        path.write_bytes(content)
    return path.read_bytes()


def test_a_log_verifies_against_its_anchor(unmoved):
    printed("audit", SESSION, "--verify")
    calls = [json.loads(line) for line in printed("audit", SESSION, "--json").splitlines()]
    assert [(one["tool"], one["ok"]) for one in calls] == [("Read", True), ("Read", True), ("Write", True)]
    log = unmoved / f"sessions/{SESSION}.jsonl"
    log.write_bytes(b"".join(log.read_bytes().splitlines(keepends=True)[:-1]))
    assert treadle("audit", SESSION, "--verify").returncode == 1


def test_a_session_resumes_with_its_picture(state, server):
    server.play(Say("Yes."))
    assert Agent("claude-sonnet-5-6").run_sync("Still there?", resume=SESSION).text == "Yes."
    assert [word for word in ("otters", "草稿", "iVBORw0KGgo") if word not in server.requests[0].text] == []


def test_checkpoints_undo(state, write):
    notes = write("notes.txt", "定稿\n")
    printed("undo", SESSION)
    assert notes.read_bytes().decode() == "草稿\n"


def test_memories_their_former_texts_and_what_was_learned(state):
    assert "请用中文回答。" in printed("memory", "show", "language")
    assert "Answer in English." in printed("memory", "list", "--former")
    assert "The notes are about otters." in printed("memory", "search", "otters")
    assert "Finish the notes about otters." in printed("memory", "learned", "--json")


async def test_memories_in_postgres(postgres):
    postgres.sql((SAMPLES / "memory.sql").read_bytes(), url := postgres.new_database())
    async with open_memory(settings={"memory": {"url": url, "project": "sample", "user": "alice"}}) as store:
        assert [(one.key, one.text) for one in await store.search("缓存")] == [("cache", "先启动缓存服务。")]
        assert [one.text for one in await store.former()] == ["Start Redis."]


def test_trust_and_stored_rules(state, write):
    write(".treadle/settings.json", '{"maxTurns": 7}')
    settings = loaded_of(Agent(ScriptedModel([]))).settings
    assert (settings.max_turns, settings.permissions.deny) == (7, ["Bash(git push *)"])


def test_spending(state):
    assert "claude-sonnet-5-6" in printed("usage", "--json")
    [day] = (ledger := Ledger()).days()
    assert sum(one.usage.output_tokens for one in ledger.on(day) if one.session == SESSION) == 100


def test_the_small_records(state, project):
    assert stored_keys() == {"DEEPSEEK_API_KEY": StoredKey("a-made-up-key-for-the-sample", provider="deepseek")}
    assert read_history(project) == ["Finish the notes about otters.", "两行\n文字"]
    assert "greeter" in printed("plugin", "list")
    assert "papers" in printed("index", "status")
    assert reported_models("mine", "http://127.0.0.1:1") == {"big": {"window": 32000}}
    assert load_posting(project, "sent").remote == "/srv/code.git"
    assert Weights("", state / "local").name == json.loads((state / "local/default.json").read_bytes())["model"]
    assert RecordFile(project, "stub").read().offer.tools[0].name == "echo"


def test_a_completion_that_is_recorded_is_not_recorded_again(state, project):
    [stored] = (state / "completions").iterdir()
    before = stored.read_bytes()
    CompletionLog().add([Entry(str(project), "local", "notes.txt", "current")])
    assert stored.read_bytes() == before


def test_a_paused_workflow_goes_on(state):
    assert printed("workflow", "resume", "paused", "--approve", "go").split() == ["once", "more"]


def test_the_servers_sessions_and_tasks(state, serve):
    api = serve()
    task, flow = api.get(f"tasks/{TASK}"), api.get(f"tasks/{FLOW}")
    assert (task["state"], task["answer"], flow["state"]) == ("done", "Added new.txt.", "done")
    assert "count" in json.dumps(flow["steps"])
    assert "+新" in json.dumps(api.get(f"tasks/{TASK}/diff"), ensure_ascii=False)
    assert [one["text"] for one in api.events(f"sessions/{TASK}", "Result")] == ["Added new.txt."]


def test_a_schedule_makes_up_for_a_run_that_it_missed(state, project, serve):
    stored = project_folder(project) / "server/schedules/yearly.json"
    stored.write_text(re.sub(r'("handled": )[\d.]+', r"\g<1>0", stored.read_text()))
    api = serve(["Tidied."], YEARLY)
    assert eventually(lambda: len(api.get("tasks")["tasks"]) == 3)


def test_an_evals_baseline_and_results(server):
    server.play(Say("Goodbye."))
    done = treadle("eval", f"{SAMPLES}/suite.yaml", "--baseline", f"{SAMPLES}/baseline.json", "--json")
    assert (done.returncode, json.loads(done.stdout)["comparison"]["regressed"]) == (1, True)
    assert "greets" in printed("eval", "compare", *[f"{SAMPLES}/results.json"] * 2, "--json")


@pytest.mark.parametrize(
    ("pattern", "command"),
    [
        (f"sessions/{SESSION}.jsonl", f"undo {SESSION}"),
        ("checkpoints.db", f"undo {SESSION}"),
        ("memory/language.md", "memory add --user --key language Other"),
        ("trust.json", "trust --revoke"),
        ("plugins.json", "plugin remove greeter"),
        ("spending/*", "usage"),
        ("projects/*/knowledge.json", "index add ."),
        ("projects/*/workflows/paused.jsonl", "workflow resume paused"),
        ("projects/*/workflows/sent.temporal.json", "workflow stop sent"),
    ],
)
def test_a_command_names_a_newer_format_and_leaves_the_file(state, write, pattern, command):
    write("notes.txt", "定稿\n")
    [path] = state.glob(pattern)
    newer, done = make_newer(path), treadle(*command.split())
    assert (done.returncode, "newer Treadle" in done.stderr, path.read_bytes() == newer) == (1, True, True), done.stderr


@pytest.mark.parametrize(
    ("pattern", "use"),
    [
        ("keys.json", lambda state: store_key("A_KEY", StoredKey("another"))),
        ("local/default.json", lambda state: Weights("", state / "local")),
        ("projects/*/mcp/*", lambda state: RecordFile(Path.cwd(), "stub").update(lambda record: record)),
    ],
)
def test_a_newer_record_is_not_replaced(state, pattern, use):
    [path] = state.glob(pattern)
    newer = make_newer(path)
    with pytest.raises(TreadleError, match="newer Treadle"):
        use(state)
    assert path.read_bytes() == newer


def test_a_newer_baseline_is_not_replaced(server, project):
    newer = make_newer(Path(shutil.copyfile(SAMPLES / "baseline.json", project / "baseline.json")))
    done = treadle("eval", f"{SAMPLES}/suite.yaml", "--save-baseline", "baseline.json")
    assert ("newer Treadle" in done.stderr, Path("baseline.json").read_bytes()) == (True, newer)


def test_a_daily_budget_does_not_pass_over_newer_charges(state):
    make_newer(*(state / "spending").iterdir())
    model = ScriptedModel(["Spent."])
    with pytest.raises(TreadleError, match="newer Treadle"):
        Agent(model, settings={"maxDailyBudgetUsd": 5}).run_sync("Go.")
    assert model.requests == []


def test_the_server_leaves_newer_state_out_and_alone(state, project, serve, caplog):
    newer = {path: make_newer(path) for path in (project_folder(project) / "server").rglob("*.json")}
    api = serve(server=YEARLY)
    assert api.get("tasks")["tasks"] == []
    api.stop()
    assert caplog.text.count("needs a newer Treadle") == 5
    assert {path: path.read_bytes() for path in newer} == newer


def test_what_a_newer_version_added_to_settings_and_history_is_kept(state, project):
    (settings := project_folder(project) / "settings.json").write_text('{"fromTheFuture": [1]}')
    printed("permissions", "deny", "WebFetch")
    assert json.loads(settings.read_bytes())["fromTheFuture"] == [1]
    newer = make_newer(history := project_folder(project) / "history.jsonl")
    add_to_history(project, "More.")
    assert history.read_bytes().startswith(newer)


async def test_a_newer_cache_is_rebuilt(state, project, write):
    write("otters.py", "def swim(): ...\n")
    for _ in ("at first", "once it is newer"):
        async with CodeIndex() as index:
            assert [hit.path for hit in await index.search("swim")] == ["otters.py"]
        make_newer(project_folder(project) / "index.db")
    make_newer(state / "models/mine.json")
    assert reported_models("mine", "http://127.0.0.1:1") == {}
    store_reported("mine", "http://127.0.0.1:1", {"new": {}})
    assert reported_models("mine", "http://127.0.0.1:1") == {"new": {}}
