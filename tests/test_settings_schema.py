import json
import re
import runpy
import sys
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from treadle import Agent, TreadleError
from treadle.app.agent import loaded_of
from treadle.testing import ScriptedModel

ROOT = Path(__file__).parents[1]
SCHEMA = json.loads((ROOT / "docs/settings.schema.json").read_bytes())
VALIDATOR = Draft202012Validator(SCHEMA)


def faults(settings):
    return [error.message for error in VALIDATOR.iter_errors(settings)]


def examples():
    """Each block of JSON in the manual that has a key of ours at its top."""
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]):
        for block in re.findall(r"```json\n(\{.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
            if re.match(r'\{\s*"([^"]+)"', block)[1] in SCHEMA["properties"]:
                yield page.name, json.loads(block)


def test_the_reference_and_the_schema_are_up_to_date(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["settings", str(tmp_path)])
    runpy.run_path(str(ROOT / "scripts/settings"), run_name="__main__")
    for name in ("settings-reference.md", "settings.schema.json"):
        is_current = (tmp_path / name).read_bytes() == (ROOT / "docs" / name).read_bytes()
        assert is_current, f"docs/{name} is stale. Run scripts/settings."


def test_the_schema_accepts_every_example_in_the_manual():
    Draft202012Validator.check_schema(SCHEMA)
    found = list(examples())
    assert len(found) > 15
    assert [(page, faults(settings)) for page, settings in found if faults(settings)] == []


def test_treadle_takes_the_keys_that_only_the_schema_names(write):
    write("~/.treadle/settings.json", '{"$schema": "./settings.schema.json", "disabledMcpjsonServers": ["a"]}')
    assert loaded_of(Agent(ScriptedModel([]))).warnings == ()


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"modle": "sonnet"}, "modle"),
        ({"permissions": {"denied": []}}, "denied"),
        ({"sandbox": {"network": {"allowDomains": []}}}, "allowDomains"),
        ({"databases": {"shop": {"uri": "sqlite:///a"}}}, "uri"),
        ({"mcpServers": {"a": {"comand": "a"}}}, "comand"),
        ({"hooks": {"PreToolUs": []}}, "PreToolUs"),
        ({"hooks": {"Stop": [{"hooks": [{"cmd": "a"}]}]}}, "cmd"),
        ({"models": {"*": {"windows": 9}}}, "windows"),
        ({"server": {"limits": {"run": 9}}}, "run"),
    ],
)
def test_the_schema_names_a_misspelt_key(settings, key):
    [fault] = faults(settings)
    assert repr(key) in fault


@pytest.mark.parametrize(
    "settings",
    [
        {"maxTurns": "9"},
        {"maxTurns": 0},
        {"permissions": {"deny": "Bash"}},
        {"permissions": {"defaultMode": "yolo"}},
        {"compaction": {"threshold": 60}},
        {"sandbox": {"network": {"localPorts": [80]}}},
        {"providers": {"mine": {"wire": "grpc"}}},
        {"models": {"*": {"window": "large"}}},
    ],
)
def test_the_schema_and_treadle_both_refuse_a_wrong_value(settings):
    assert faults(settings)
    with pytest.raises(TreadleError, match="is wrong"):
        Agent(ScriptedModel([]), settings=settings)
