"""Each kind of file that people write for Treadle, saved in each way that they save it."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.processes import treadle

from treadle import Agent, TreadleError
from treadle.app.settings import load
from treadle.app.settings.layers import Extras
from treadle.app.settings.mcp_sources import given_servers
from treadle.app.settings.skill_places import skills_with_rights
from treadle.app.shapes import shape_of
from treadle.cli.claude_flags import _experts, _text_in
from treadle.cli.run import _schema
from treadle.core.text import slip_of
from treadle.evals.reading import read_cases
from treadle.frontends.server.settings import server_settings
from treadle.store.jsonfile import place_in
from treadle.store.memory.markdown import read_memory
from treadle.testing import ScriptedModel, call
from treadle.workflows.checking import load_plan

WORDS = "提交之前请先运行一遍全部测试"


def encoded(name, start=""):
    return lambda text: (start + text).encode(name)


def rewritten(old, new):
    return lambda text: re.sub(old, new, text).encode()


# Each of these must change nothing.
SAVED = {
    "BOM": encoded("utf-8-sig"),
    "two BOMs": encoded("utf-8-sig", "\ufeff"),
    "CRLF": rewritten("\n", "\r\n"),
    "CR": rewritten("\n", "\r"),
    "UTF-16 LE and CRLF": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "UTF-16 BE": encoded("utf-16-be", "\ufeff"),
    "unmarked UTF-16 LE": encoded("utf-16-le"),
    "unmarked UTF-16 BE": encoded("utf-16-be"),
    "GBK": encoded("gbk"),
}
SPACED = {
    "blank lines": rewritten(r"\A|\Z|(?<=[,{]\n)|(?<=---\n)", "\n \n"),
    "trailing spaces": rewritten("\n", "  \n"),
}
# Each of these may instead get a message with the file and the line.
TYPED = {
    "tabs": rewritten(r"(?m)^(  )+|(?<=[:-]) ", "\t"),
    "full-width colons": rewritten(": ", "："),
    "curly quotes": rewritten('"([^"\n]*)"', r"“\1”"),
    "indented": rewritten(r"(?m)^(?=.)", "  "),
}


def loaded(source=None, **extras):
    return load(Path.cwd(), source, {}, trust=True, extras=Extras(**extras))


def settings_of(result):
    return result.settings, result.servers, list(map(str, result.rules)), result.warnings


def stored(_):
    return settings_of(loaded())


def sent(*steps, prompt="Go.", **options):
    """All that the model was sent, and the warnings."""

    def observe(_):
        model = ScriptedModel([*steps, "done", "done"])
        lean = {"checkpoints": {"enabled": False}}
        result = Agent(model, trust=True, settings=lean, **options).run_sync(prompt)
        log = next(Path.home().rglob(f"{result.session_id}.jsonl"))
        events = [json.loads(line)["event"] for line in log.read_text().splitlines()]
        requests = re.sub(r"duration_ms=\d+|[0-9a-f-]{8,}", "", repr(model.requests))
        return requests, [event for event in events if event["type"] == "Warned"]

    return observe


def plugin(path):
    result = loaded(plugin_folders=[Path("plugin").absolute()])
    return result.plugins, result.warnings


def as_json(**values):
    return json.dumps(values, indent=2, ensure_ascii=False) + "\n"


class Kind(NamedTuple):
    path: str
    text: str
    observe: Callable[[Path], object]
    slips: tuple[str, ...] = ()  # keys to misspell


_SETTINGS = as_json(env={"A": WORDS}, permissions={"deny": ["Edit(a)"]}, sandbox={"network": {"localPorts": [8000]}})
_KEYS = ("permissions", "deny", "localPorts")
_SERVERS = as_json(mcpServers={"a": {"command": "x", "args": [WORDS], "oauth": {"clientId": "b"}}})
_HOOKS = as_json(hooks={"UserPromptSubmit": [{"matcher": "", "hooks": [{"command": f"echo {WORDS}", "timeout": 9}]}]})
_SERVER = as_json(
    roles={"dev": {"maxBudgetUsd": 1}}, server={"triggers": {"a": {"prompt": WORDS, "schedule": "0 3 * * *"}}}
)
_SKILL = f'---\ndescription: "{WORDS}"\ndisallowed-tools:\n  - "Edit"\n---\n{WORDS}\n'
_AGENT = f'---\ndescription: "Looks"\ntools: ["Read"]\n---\n{WORDS}\n'
_RULE = f'---\npaths:\n  - "*.py"\n---\n{WORDS}\n'
_FLOW = f'steps:\n  a:\n    agent: "{WORDS}"\n  b:\n    needs: [a]\n    run: "ls"\n'
_CASES = f'cases:\n  - name: a\n    prompt: "{WORDS}"\n    assert:\n      - max_turns: 8\n'
_MEMORY = f'---\nkind: "preference"\ndate: "2026-01-01"\n---\n{WORDS}\n'
_DELEGATE = call("Agent", subagent_type="a", description="Look", prompt="Look.")
KINDS = {
    "user settings": Kind("~/.treadle/settings.json", _SETTINGS, stored, _KEYS),
    "local settings": Kind(".treadle/settings.local.json", _SETTINGS, stored, _KEYS),
    "Claude Code's settings": Kind(".claude/settings.json", _SETTINGS, stored, _KEYS),
    "--settings": Kind("s.json", _SETTINGS, lambda path: settings_of(loaded(path)), _KEYS),
    ".mcp.json": Kind(".mcp.json", _SERVERS, stored, ("mcpServers", "args", "clientId")),
    "--mcp-config": Kind(
        "m.json",
        _SERVERS,
        lambda path: settings_of(loaded().with_servers(given_servers([path]), only=True)),
        ("mcpServers", "command"),
    ),
    "hooks": Kind(".claude/settings.json", _HOOKS, sent(), ("UserPromptSubmit", "matcher", "timeout")),
    "roles and triggers": Kind(
        "~/.treadle/settings.json",
        _SERVER,
        lambda _: (server_settings(loaded()), loaded().settings.roles),
        ("maxBudgetUsd", "triggers", "schedule"),
    ),
    "plugin": Kind("plugin/.claude-plugin/plugin.json", as_json(name="a", description=WORDS), plugin, ("description",)),
    "--agents": Kind(
        "a.json", as_json(a={"description": "a", "prompt": WORDS}), lambda path: _experts(str(path)), ("prompt",)
    ),
    "--json-schema": Kind("s.json", as_json(description=WORDS), lambda path: _schema(str(path))),
    "instructions": Kind("AGENTS.md", f"{WORDS}\n", sent()),
    "import": Kind("imported.md", f"{WORDS}\n", sent()),
    "rule": Kind(".claude/rules/a.md", _RULE, sent(call("Read", file_path="a.py")), ("paths",)),
    "skill": Kind(".claude/skills/a/SKILL.md", _SKILL, sent(call("Skill", skill="a")), ("disallowed-tools",)),
    "command": Kind(".claude/commands/a.md", _SKILL, sent(prompt="/a"), ("description",)),
    "agent": Kind(".claude/agents/a.md", _AGENT, sent(_DELEGATE), ("tools",)),
    "system prompt": Kind("p.txt", f"{WORDS}\n", lambda path: _text_in(str(path)).strip()),
    "memory": Kind("m.md", _MEMORY, lambda path: read_memory(path, "m", "user")),
    "workflow": Kind("w.yaml", _FLOW, lambda path: re.sub(r"line \d+", "", repr(load_plan(path))), ("steps", "needs")),
    "evals": Kind(
        "e.yaml",
        _CASES,
        lambda path: re.sub(r"line \d+", "", repr(read_cases([str(path)]))),
        ("prompt", "max_turns"),
    ),
}


@pytest.fixture(params=KINDS)
def kind(request, write):
    write("CLAUDE.md", "@imported.md")
    write("a.py", "a = 1\n")
    return KINDS[request.param]


def outcome(kind, write, content):
    try:
        return repr(kind.observe(write(kind.path, content)))
    except TreadleError as error:
        return str(error)


def test_a_file_means_the_same_however_it_is_saved(kind, write):
    clean = outcome(kind, write, kind.text)
    assert WORDS in clean
    assert "Warned" not in clean
    for name, saved in (SAVED | SPACED | TYPED).items():
        if saved(kind.text) != kind.text.encode() and (result := outcome(kind, write, saved(kind.text))) != clean:
            assert name in TYPED, f"{name}: {result}"
            assert re.search(rf"{os.path.basename(kind.path)}, line \d", result), f"{name}: {result}"


def test_a_misspelt_key_gets_its_line_and_a_suggestion(kind, write):
    for key in kind.slips:
        line = kind.text.partition(key)[0].count("\n") + 1
        result = outcome(kind, write, kind.text.replace(key, key[:2] + key[3:], 1))
        assert re.search(rf"{os.path.basename(kind.path)}, line {line}\b.*Did you mean {key}\?", result), result


def test_piped_input_means_the_same_however_it_is_saved(server):
    for name in ("CR", "unmarked UTF-16 BE"):
        server.play("done")
        treadle("-p", "--model", "openai-chat/any", stdin=SAVED[name](f"{WORDS}\n{WORDS}\n"))
        assert f"{WORDS}\\n{WORDS}" in repr(server.requests[-1]), name


def test_trust_sees_a_skills_rights_however_it_is_saved(write, project):
    for name, saved in (SAVED | SPACED | TYPED).items():
        path = write(".claude/skills/a/SKILL.md", saved(f'---\n"check": ls\n---\n{WORDS * 30}\n'))
        assert list(skills_with_rights(project)) == [path], name


@pytest.mark.parametrize(
    ("path", "content", "says"),
    [
        (".treadle/settings.json", '{\r"model"：1}', "line 2.*not the ASCII one"),
        (".treadle/settings.json", '{\n"env": {},\n}', "No comma may follow"),
        (".treadle/settings.json", '{\n// why\n"env": {}}', "line 2.*no comments"),
        (".treadle/settings.json", '{"permissions": {"deny": [\n"Edit",\n"Bash（ls）"]}}', "line 3, .* is not a rule"),
        (".treadle/settings.json", '{"databases": {"a": {"url": ""},\n"b": {\n"url": 1}}}', "line 3, .* is wrong"),
        ("AGENTS.md", b"a\nb\n" + "added\r\n".encode("utf-16-le"), "Line 3 .* another encoding"),
        (".claude/agents/a.md", "\n---\ntools: Read\nText\n", "a.md, line 3, the fields are read as text"),
    ],
)
def test_a_fault_is_named_with_its_line(write, path, content, says):
    assert re.search(says, outcome(Kind(path, "", sent()), write, content))


def test_a_misspelt_keyword_in_a_schema_is_refused():
    with pytest.raises(TreadleError, match=r"'requierd'\. Did you mean required"):
        shape_of({"properties": {"itmes": {"requierd": ["a"]}}})


def test_other_programs_keys_are_no_slips(write):
    write(".claude/settings.json", as_json(agent="a", deniedMcpServers=[], sandbox={"filesystem": {"allowRead": []}}))
    write(".claude/skills/a/SKILL.md", "---\nlicense: MIT\nversion: 1\nmetadata:\n  nmae: a\n---\nText\n")
    assert sent()(None)[1] == []
    assert [slip_of(word, ["env", "cwd", "maxTurns"]) for word in ("evn", "cmd", "max_turn")] == ["env", "", "maxTurns"]


_VALUES = st.recursive(
    st.none() | st.floats(0, 1e30) | st.text('a"\\,]{\n', max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('a"\\,}', max_size=2), inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=25)
@given(_VALUES, _VALUES)
def test_a_line_is_found_after_any_values(tmp_path_factory, first, second):
    path = tmp_path_factory.mktemp("json") / "a.json"
    path.write_text(text := as_json(a=first, b=[second, {"here": 1}]))
    assert place_in(str(path), ("b", 1, "here")) == f"{path}, line {text.partition('here')[0].count(chr(10)) + 1}"
