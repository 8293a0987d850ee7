import asyncio
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.editor import INLINE, MODEL, Begun, Editor, FillServer, Held, Piped, neovim, until
from support.processes import TREADLE, eventually, is_running, treadle
from support.server import Fail

from treadle.app.completing import flight, workspace
from treadle.app.completing.finding import OwnFinder
from treadle.frontends.lsp import server as lsp
from treadle.store.ledger import Ledger

pytestmark = pytest.mark.anyio

KEY = "a-made-up-key-0123456789"
MANUAL = (Path(__file__).parents[1] / "docs/tab-completion.md").read_text(encoding="utf-8")


@pytest.fixture
def configure(write):
    def configure(completion=(), **others):
        usual = {"completion": {"model": MODEL, "debounceMs": 0, **dict(completion)}, "index": {"enabled": False}}
        write("~/.treadle/settings.json", json.dumps(usual | others))

    configure()
    return configure


@pytest.fixture
def model(monkeypatch, configure):
    with FillServer() as server:
        monkeypatch.setenv("DEEPSEEK_BASE_URL", server.url)
        monkeypatch.setenv("DEEPSEEK_API_KEY", KEY)
        yield server


@pytest.fixture
async def start(model, monkeypatch):
    monkeypatch.setattr(lsp, "FinderProcess", OwnFinder)
    started = []
    yield lambda *folders, **options: started.append(Editor(*folders, **options)) or started[-1]
    for one in started:
        await one.server.close()


@pytest.fixture
async def editor(start, project):
    return start(project)


@pytest.fixture
def patient(monkeypatch):
    """So that nothing is cancelled for its age."""
    monkeypatch.setattr(flight, "_GRACE", 60)


def record(home):
    lines = [line for path in home.glob(".treadle/completions/*") for line in path.read_text().splitlines()]
    return [(one["file"], one["part"], "refused" in one) for one in (json.loads(line)["entry"] for line in lines)]


async def test_typing_along_and_coming_back_need_no_request(editor, model):
    model.play("add(a, b)", "other")
    editor.open("a.py", "total = ‸\nprint(total)\n")
    assert await editor.suggestion() == "add(a, b)"
    editor.type("add")
    assert await editor.suggestion() == "(a, b)"
    editor.type("(", closing=")")
    assert await editor.suggestion() == "a, b"
    editor.type("x")
    assert await editor.suggestion() == "other"
    editor.type("", erasing=1)
    assert await editor.suggestion() == "a, b"
    assert [one["suffix"] for one in model.requests] == ["\nprint(total)\n", ")\nprint(total)\n"]


async def test_a_newer_keystroke_cancels_the_request_and_its_connection(editor, model, patient):
    model.play(Held("never"), "1")
    editor.open("a.py", "x = y‸")
    first = editor.ask()
    await until(lambda: model.requests)
    editor.type("", erasing=1)
    assert await editor.suggestion() == "1"
    assert await first is None
    await until(lambda: model.hung_up == ["never"])
    await editor.server.close()
    ledger = Ledger()
    charges = [(one.purpose, one.model, one.usage.cost_usd > 0) for day in ledger.days() for one in ledger.on(day)]
    assert charges == [("cancelled completion", MODEL, True), ("completion", MODEL, True)]


@pytest.mark.parametrize(("typed", "suggested", "requests"), [("fo", "und", 1), ("ba", "second", 2)])
async def test_an_answer_on_its_way_is_used_if_its_start_was_typed(editor, model, patient, typed, suggested, requests):
    model.play(Held("found"), "second")
    editor.open("a.py", "x = ‸")
    editor.ask()
    await until(lambda: model.requests)
    editor.type(typed)
    later = asyncio.create_task(editor.suggestion())
    await asyncio.sleep(0.02)
    model.released = True
    assert (await later, len(model.requests), model.hung_up) == (suggested, requests, [])


async def test_an_answer_is_cancelled_as_soon_as_it_departs_from_what_was_typed(editor, model, patient):
    model.play(Begun("fou"), "second")
    editor.open("a.py", "x = ‸")
    editor.ask()
    await until(lambda: model.requests)
    editor.type("fa")
    assert await editor.suggestion() == "second"
    await until(lambda: model.hung_up == ["fou"])


async def test_an_answer_that_agrees_with_what_was_typed_is_awaited(editor, model, monkeypatch, patient):
    model.play(Begun("fou"))
    editor.open("a.py", "x = ‸")
    heard, hear = [], flight.Flight._hear
    monkeypatch.setattr(flight.Flight, "_hear", lambda self, text: (hear(self, text), heard.append(text)))
    editor.ask()
    await until(lambda: heard)
    monkeypatch.setattr(flight, "_GRACE", 0.01)
    editor.type("fo")
    later = asyncio.create_task(editor.suggestion())
    await asyncio.sleep(0.1)
    model.released = True
    assert (await later, len(model.requests)) == ("u!", 1)


async def test_a_slow_or_cancelled_request_is_given_up(editor, model, monkeypatch):
    monkeypatch.setattr(flight, "_GRACE", 0.01)
    model.play(Held("slow"), Held("unwanted"))
    editor.open("a.py", "x = ‸")
    editor.ask()
    await until(lambda: model.requests)
    editor.type("s")
    answer = editor.ask()
    await until(lambda: len(model.requests) == 2)
    editor.send("$/cancelRequest", id=editor.latest)
    assert await answer == -32800
    await until(lambda: sorted(model.hung_up) == ["slow", "unwanted"])


async def test_keystrokes_within_the_debounce_send_nothing(editor, model, configure):
    configure({"debounceMs": 10_000})
    editor.open("a.py", "‸")
    for letter in "abc":
        editor.type(letter)
        editor.ask()
        await asyncio.sleep(0.01)
    place = {"textDocument": {"uri": editor.uri}, "position": editor.position}
    await editor.request("textDocument/inlineCompletion", **place, context={"triggerKind": 1})
    assert [one["prompt"] for one in model.requests] == ["# a.py\nabc"]


async def test_the_next_suggestion_is_fetched_on_accept(editor, model):
    model.play("1", "\n    b = 2\nprint(b)")
    editor.open("a.py", "def f():\n    a = ‸\n")
    editor.type(await editor.suggestion())
    await until(lambda: len(model.requests) == 2)
    assert await editor.suggestion() == "\n    b = 2"
    editor.type("\n    ")
    assert await editor.suggestion() == "b = 2"
    assert len(model.requests) == 2


async def test_edits_and_definitions_open_a_prompt_that_then_only_grows(editor, model, configure, write, home):
    configure(index={})
    write("prices.py", "def 含税价(net):\n    return net * 1.13\n\ndef unrelated(): ...\n")
    write("secret/rates.py", "def hidden_rate():\n    return 42\n")
    editor.open("b.py", "old_name‸ = 1\n")
    editor.type("new_name", erasing=8)
    editor.open("a.py", "x = 含税价(hidden_rate()) + ‸")

    async with asyncio.timeout(30):
        while "1.13" not in model.sent:
            editor.type("1")
            await editor.suggestion()
            await asyncio.sleep(0.02)
    editor.type("+ y")
    await editor.suggestion()
    before, after = (one["prompt"] for one in model.requests[-2:])
    assert after == f"{before}+ y"
    assert "# b.py\n@@ recent edit @@\n-old_name = 1\n+new_name = 1\n" in after
    assert "return 42" in after
    assert "unrelated" not in after

    write("secret/.claude/settings.json", json.dumps({"permissions": {"deny": ["Read(./rates.py)"]}}))
    editor.type("z")
    await editor.suggestion()
    assert ["return 42" in (latest := model.requests[-1]["prompt"]), "1.13" in latest] == [False, True]
    assert sorted(record(home)) == [
        ("a.py", "current", False),
        ("b.py", "edit", False),
        ("prices.py", "definition", False),
        ("secret/rates.py", "definition", False),
        ("secret/rates.py", "definition", True),
    ]

    os.rename("prices.py", "secret/prices.py")
    editor.type("\n")
    await editor.suggestion()
    assert "1.13" not in model.requests[-1]["prompt"]


@pytest.mark.parametrize(
    "name",
    [
        "denied/a.py",
        "asked.py",
        "notes.md",
        ".env",
        "server.pem",
        ".git/COMMIT_EDITMSG",
        "link.py",
        "linked/a.py",
        "~/.aws/config",
        "~/.zshrc",
    ],
)
async def test_a_banned_file_is_sent_neither_itself_nor_as_an_edit(editor, model, write, project, home, name):
    rules = {"deny": ["Read(./denied)"], "ask": ["Read(asked.py)"]}
    write(".treadle/settings.json", json.dumps({"permissions": rules, "completion": {"exclude": ["*.md"]}}))
    (project / "link.py").symlink_to(write("denied/a.py", ""))
    (project / "linked").symlink_to("denied")
    write("~/.zshrc", "export TOKEN=made-up-0123456789\n")
    editor.open(os.path.expanduser(name), "private‸")
    for letter in "xy":
        editor.type(letter)
        assert await editor.suggestion() == ""
    editor.open("open.py", "public‸")
    await editor.suggestion()
    assert model.sent == "# open.py\npublic"
    assert ["is not sent to the model" in text for text in editor.shown] == [True]
    assert [refused for file, _, refused in record(home) if file != "open.py"] in ([True], [True, True])


@pytest.mark.parametrize(
    "guard", [{"permissions": {"deny": ["Read(./vault)"]}}, {"completion": {"exclude": ["./vault"]}}]
)
async def test_a_linked_folder_is_guarded_under_its_targets_name(start, model, write, project, guard):
    write(".treadle/settings.json", json.dumps(guard))
    (project / "vault").symlink_to((target := write("../elsewhere/a.py", "").resolve()).parent)
    editor = start()  # as Neovim does for a file in no project
    editor.open(target, "private‸")
    await editor.suggestion()
    assert (model.requests, "is not sent" in editor.shown[0]) == ([], True)


async def test_an_address_is_judged_whole(editor, model, project):
    editor.open(f"{project.as_uri()}/c#/.env", "private‸")
    await editor.suggestion()
    assert (model.requests, "is not sent" in editor.shown[0]) == ([], True)


async def test_text_that_may_have_got_a_banned_name_is_not_sent_as_an_edit(editor, model, configure):
    editor.open("untitled:One", "‸")
    editor.type("unsaved")
    editor.open("moved.py", "‸")
    editor.type("moved")
    os.rename("moved.py", "moved.env")
    configure({"debounceMs": 60_000})
    editor.open("draft.py", "‸")
    editor.type("renamed")
    answer = editor.ask()
    editor.close()
    assert answer.result() is None
    configure()
    editor.open("a.py", "x‸")
    await editor.suggestion()
    assert model.sent == "# a.py\nx"


async def test_a_ban_holds_for_text_that_was_made_ready_before_it(editor, model, write):
    editor.open("inner/b.py", "‸")
    editor.type("private")
    editor.open("a.py", "‸")
    editor.type("x")
    write("inner/.treadle/settings.json", json.dumps({"completion": {"exclude": ["b.py"]}}))
    await editor.suggestion()
    assert model.sent == "# a.py\nx"


async def test_rules_hold_from_the_next_keystroke_and_broken_ones_stop_all(editor, model, write):
    editor.open("a.py", "‸")
    for letter, settings in zip("abcd", ["{}", '{"permissions": {"deny": ["Read"]}}', "{", "{}"], strict=True):
        write(".claude/settings.local.json", settings)
        editor.type(letter)
        await editor.suggestion()
    assert [one["prompt"] for one in model.requests] == ["# a.py\na", "# a.py\nabcd"]
    assert ["The rule Read in" in editor.shown[0], "not JSON" in editor.shown[1]] == [True, True]


async def test_a_rule_that_comes_during_the_debounce_holds(editor, model, configure):
    configure({"debounceMs": 200})
    editor.open("a.py", "x‸")
    answer = editor.ask()
    await asyncio.sleep(0)
    configure({"exclude": ["a.py"]})
    assert (await answer, model.requests) == ({"items": []}, [])


async def test_secrets_are_redacted_and_no_placeholder_is_suggested(editor, model, configure):
    configure({"contextTokens": 100})
    model.play('"[redacted]"')
    editor.open("a.py", f'old‸ = "{KEY}"')
    editor.type("er")
    editor.open("b.py", f'a = "{KEY}"\nb = ‸\nc = "{KEY}"')
    assert await editor.suggestion() == ""
    editor.open("c.py", f'a = "{KEY[:9]}‸{KEY[9:]}"')
    await editor.suggestion()
    editor.open("d.py", '"""-----BEGIN PRIVATE KEY-----\n' + f"{'MIIE' * 16}\n" * 20 + '"""\n‸')
    await editor.suggestion()
    assert len(model.requests) == 2
    assert not re.search("made|0123|MIIE", model.sent)
    assert "inside a secret" in editor.shown[0]


async def test_an_untrusted_project_cannot_redirect_requests(start, model, write, project):
    with FillServer() as other:
        settings = {"env": {"DEEPSEEK_BASE_URL": other.url}, "completion": {"model": "deepseek/other"}}
        write(".treadle/settings.json", json.dumps(settings))
        editors = [start(project), start(project, trust=True)]
        for editor in editors:
            editor.open("a.py", "x‸")
            await editor.suggestion()
        assert [one["model"] for one in (*model.requests, *other.requests)] == ["deepseek-flash", "other"]
    assert "not trusted" in editors[0].logged[0]


async def test_each_file_goes_by_its_own_project(editor, model, write, project):
    write("../other/.git/HEAD", "")
    editor.open("a.py", "‸")
    editor.type("mine")
    for name in (project.parent / "other/src/b.py", project.parent / "stray.py", "git:/a.py?HEAD", "untitled:One"):
        editor.open(name, "x‸")
        await editor.suggestion()
    editor.open(project.parent / "added/src/c.py", "x‸")
    editor.send("workspace/didChangeWorkspaceFolders", event={"added": [{"uri": (project.parent / "added").as_uri()}]})
    await editor.suggestion()
    untitled = "# a.py\n@@ recent edit @@\n+mine\n\n# untitled\nx"
    assert [one["prompt"] for one in model.requests] == ["# src/b.py\nx", "# stray.py\nx", untitled, "# src/c.py\nx"]


async def test_a_failure_is_shown_once_and_requests_rest(editor, model, monkeypatch):
    monkeypatch.setattr(workspace, "_FIRST_BACKOFF", 100)
    model.play(Fail(401, f"{KEY} is wrong"), "1")
    editor.open("a.py", "‸")
    for letter in "abc":
        editor.type(letter)
        assert await editor.suggestion() == ""
    assert (len(model.requests), len(editor.shown)) == (1, 1)
    assert "DEEPSEEK_API_KEY" in editor.shown[0]
    assert KEY not in editor.shown[0]
    real = workspace.time.monotonic
    monkeypatch.setattr(workspace, "time", type("Later", (), {"monotonic": staticmethod(lambda: real() + 101)}))
    assert await editor.suggestion() == "1"


async def test_a_missing_key_is_named_once_and_the_small_model_is_next_in_line(editor, model, configure):
    configure({"model": ""}, model="mistral/codestral-latest")
    editor.open("a.py", "x‸")
    assert [await editor.suggestion(), await editor.suggestion()] == ["", ""]
    assert ["MISTRAL_API_KEY" in text for text in editor.shown] == [True]
    configure({"model": ""}, model="mistral/codestral-latest", smallModel=MODEL)
    model.play("1")
    assert await editor.suggestion() == "1"


@pytest.mark.parametrize(("name", "reason"), [(MODEL, "Reached the daily"), ("deepseek/unlisted", "is unknown")])
async def test_the_daily_budget_holds(editor, model, configure, name, reason):
    configure({"model": name}, maxDailyBudgetUsd=1e-6)
    editor.open("a.py", "‸")
    for letter in "abc":
        editor.type(letter)
        await editor.suggestion()
    assert len(model.requests) == 1
    assert [reason in text for text in editor.shown] == [True]


async def test_nothing_is_sent_that_cannot_be_recorded(editor, model, write):
    write("~/.treadle/completions", "in the way")
    editor.open("a.py", "x‸")
    await editor.suggestion()
    assert (model.requests, "cannot be recorded" in editor.shown[0]) == ([], True)


async def test_a_large_file_is_sent_within_the_budget_and_a_huge_one_is_refused(editor, model):
    editor.open("a.js", "中 " * 500_000 + "‸" + "a; " * 500_000)
    await editor.suggestion()
    assert 2_000 < len(model.sent.encode()) < 7_000
    editor.open("b.js", "x" * 20_000_001)
    assert await editor.ask() is None
    assert "over the limit of 20,000,000" in editor.shown[0]


async def test_an_editor_gets_a_menu_only_if_it_lacks_inline_completion(start, editor, model, project):
    plain = start(project, capabilities={})
    assert [name for one in (editor, plain) for name in one.offers if "Provider" in name] == [
        "inlineCompletionProvider",
        "completionProvider",
    ]
    model.play("(a):\n    return a", "\n    return a")
    plain.open("a.py", "import os\r\ndef 加倍‸\r\n")
    assert await plain.ask() == -32601
    (item,) = (await plain.ask("textDocument/completion"))["items"]
    assert (item["textEdit"]["newText"], item["textEdit"]["range"]["start"]["character"]) == ("加倍(a):", 4)
    plain.type("(b):")
    (item,) = (await plain.ask("textDocument/completion"))["items"]
    assert (item["label"], item["textEdit"]["newText"]) == ("return a", "\r\n    return a")
    assert "\r" not in model.sent


def test_the_server_outlives_bad_messages_and_leaves_no_process(model, configure, write, project):
    configure(index={})
    write("lib.py", "def helper():\n    return 42\n")
    document = {"uri": (project / "a.py").as_uri()}
    with subprocess.Popen([*TREADLE, "lsp", "--stdio"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        editor = Piped(process)
        assert editor.request("shutdown")["error"]["code"] == -32002
        started = editor.request("initialize", {"capabilities": INLINE, "rootUri": project.as_uri()})
        assert started["result"]["capabilities"]["positionEncoding"] == "utf-16"
        for body, code in ((b"{", -32700), (b"[]", -32600), (b"[" * 5000, -32700)):
            editor.write(body)
            assert editor.read()["error"]["code"] == code
        assert editor.request("textDocument/inlineCompletion", {"position": 1})["error"]["code"] == -32602
        editor.send("textDocument/didOpen", {"textDocument": document | {"text": "helper('😀\ud800', 0)"}})

        def has_the_definition():
            digit = {"start": {"line": 0, "character": 14}, "end": (end := {"line": 0, "character": 99})}
            number = str(len(model.requests))
            editor.send(
                "textDocument/didChange",
                {"textDocument": document, "contentChanges": [{"range": digit, "text": number}]},
            )
            editor.request("textDocument/inlineCompletion", {"textDocument": document, "position": end})
            assert model.requests[-1]["prompt"].endswith(f"helper('😀\ufffd', {number}")
            return "return 42" in model.sent

        assert eventually(has_the_definition, 60)
        assert is_running(f"finding {project}")
        process.send_signal(signal.SIGTERM)
        assert (process.wait(30), process.stdout.read()) == (143, b"")
    assert not is_running(f"finding {project}")
    ledger = Ledger()
    assert sum(1 for day in ledger.days() for _ in ledger.on(day)) == len(model.requests)


def test_the_command_fills_a_place_in_a_file_or_in_unsaved_text(model, configure, write):
    configure(index={})
    write("lib.py", "def helper():\n    return 42\n")
    write("a.py", "# 这是一个用来打印结果的程序\r\nprint(helper())\r\n".encode("gbk"))
    model.play("1, 2))", "\n    return 1")
    report = json.loads(treadle("complete", "a.py:2:14", "--json").stdout)
    assert (report["text"], report["received"], report["model"]) == ("1, 2", "1, 2))", MODEL)
    assert (report["sent"]["prefix"], report["sent"]["suffix"]) == (
        "# 这是一个用来打印结果的程序\nprint(helper(",
        "))\n",
    )
    assert report["sent"]["excerpts"] == [{"path": "lib.py", "text": "def helper():\n    return 42\n"}]
    unsaved = treadle("complete", "a.py:1", "--stdin", "--model", "deepseek/other", stdin=b"def f():\r\n")
    assert (unsaved.stdout, model.requests[-1]["model"]) == ("\r\n    return 1", "other")


@pytest.mark.parametrize(
    ("place", "code", "complaint"),
    [
        ("a.py:0", 2, "counted from 1"),
        ("a.py:3", 1, "ends on line 2"),
        ("a.py:1:5", 1, "has 3 characters"),
        ("none.py:1", 1, "No such file"),
        ("a.bin:1", 1, "is not text"),
        (".env:1", 1, "usually hold keys"),
        ("link/../a.py:1", 1, "Git's own files"),
    ],
)
def test_the_command_says_what_is_wrong(model, write, project, place, code, complaint):
    write(".git/a.py", "private")
    (project / "link").symlink_to(write(".git/sub/b.py", "").parent)
    for name, content in {"a.py": "abc\n", "a.bin": b"\0\1\2\0\0\0", ".env": "A=1"}.items():
        write(name, content)
    done = treadle("complete", place)
    assert (done.returncode, complaint in done.stderr, done.stdout, model.requests) == (code, True, "", [])


DRIVER = """
local function when(condition, act)
  local timer = vim.uv.new_timer()
  timer:start(10, 10, vim.schedule_wrap(function()
    if not timer:is_closing() and condition() then timer:close(); act() end
  end))
end
local function is_offered()
  local grey = vim.api.nvim_create_namespace('nvim.lsp.inline_completion')
  return vim.fn.pumvisible() == 1 or #vim.api.nvim_buf_get_extmarks(0, grey, 0, -1, {}) > 0
end
when(function() return #vim.lsp.get_clients({ bufnr = 0 }) > 0 end, function()
  -- Neovim sets up inline completion in a callback that it has only scheduled so far.
  vim.schedule(function() vim.api.nvim_input(vim.env.TYPED) end)
  when(is_offered, function()
    vim.api.nvim_input(vim.env.ACCEPT)
    when(function() return vim.fn.getline(2):find('upper') end, function() vim.api.nvim_input('<Esc>:wq<CR>') end)
  end)
end)
"""


@pytest.mark.parametrize(("snippet", "asking", "accepting"), [(0, "", "<Tab>"), (1, "<C-x><C-o>", "<C-y>")])
def test_a_suggestion_lands_in_neovim_with_the_manuals_snippet(model, write, snippet, asking, accepting):
    if not neovim():
        (pytest.fail if os.environ.get("TREADLE_TEST_EVERYTHING") else pytest.skip)("Neovim is not installed")
    write(".git/HEAD", "")
    file = write("a.py", "name = '世界'\r\nprint('你好 😀', )\r\n")
    config = write("~/init.lua", re.findall(r"```lua\n(.*?)```", MANUAL, re.DOTALL)[snippet] + DRIVER)
    model.play("me.upper())")
    env = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
    env |= {"PATH": f"{Path(sys.executable).parent}:{env['PATH']}", "TYPED": f"j$ina{asking}", "ACCEPT": accepting}
    command = [neovim(), "--headless", "-n", "-i", "NONE", "-u", config, file]
    subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=60, check=True)
    assert file.read_bytes().decode() == "name = '世界'\r\nprint('你好 😀', name.upper())\r\n"
    assert (model.requests[0]["prompt"], model.requests[0]["suffix"]) == (
        "# a.py\nname = '世界'\nprint('你好 😀', na",
        ")\n",
    )
