"""`Agent(output=...)` and `--json-schema`."""

import json
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal, TypedDict

import msgspec
import pydantic
import pytest
from support.processes import treadle
from support.server import Fail, Say, use

from treadle import Agent, RunError, TreadleError
from treadle.testing import ScriptedModel

GOOD, BAD = '{"file": "甲.py", "line": 3}', '{"file": "甲.py", "line": "three"}'
VALUE = json.loads(GOOD)
SCHEMA = {
    "type": "object",
    "properties": {"file": {"type": "string", "description": "文件"}, "line": {"type": "integer", "minimum": 1}},
    "required": ["file", "line"],
}


@dataclass
class Plain:
    file: str
    line: int


class Fast(msgspec.Struct):
    file: str
    line: int


class Keyed(TypedDict):
    file: str
    line: int


class Modelled(pydantic.BaseModel):
    file: str
    line: pydantic.PositiveInt


@pydantic.dataclasses.dataclass
class Guarded:
    file: str
    line: int = pydantic.Field(gt=0)


@dataclass
class Mixed:
    bug: Modelled


@dataclass
class Tree:
    children: "list[Tree]"


def answering(output, *answers):
    model = ScriptedModel(list(answers))
    return Agent(model, output=output).run_sync("Go."), model.requests


def wanted_format(request):
    body = request.body
    return (
        body.get("output_config", {}).get("format") or body.get("text", {}).get("format") or body.get("response_format")
    )


ZERO = GOOD.replace("3", "0")
SHAPES = {
    "dataclass": (Plain, BAD, GOOD, Plain(**VALUE)),
    "struct": (Fast, BAD, GOOD, Fast(**VALUE)),
    "typed dict": (Keyed, '{"file": "a"}', GOOD, VALUE),
    "pydantic": (Modelled, ZERO, GOOD, Modelled(**VALUE)),
    "pydantic dataclass": (Guarded, ZERO, GOOD, Guarded(**VALUE)),
    "list": (list[Plain], GOOD, f"[{GOOD}]", [Plain(**VALUE)]),
    "list of pydantic": (list[Modelled], f"[{ZERO}]", f"[{GOOD}]", [Modelled(**VALUE)]),
    "pydantic inside": (Mixed, f'{{"bug": {ZERO}}}', f'{{"bug": {GOOD}}}', Mixed(Modelled(**VALUE))),
    "pydantic limit": (list[pydantic.PositiveInt], "[0]", "[1]", [1]),
    "msgspec limit": (Annotated[int, msgspec.Meta(gt=0)], "0", "1", 1),
    "recursive": (Tree, '{"children": [1]}', '{"children": [{"children": []}]}', Tree([Tree([])])),
    "optional": (Plain | None, "none", "null", None),
    "literal": (Literal["yes", "no"], '"maybe"', '"no"', "no"),
    "date": (date, '"today"', '"2026-01-02"', date(2026, 1, 2)),
    "schema": (SCHEMA, ZERO, GOOD, VALUE),
    "number": ({"type": "number"}, "1e999", "1.5", 1.5),
}


@pytest.mark.parametrize(("output", "bad", "good", "value"), SHAPES.values(), ids=SHAPES)
def test_a_wrong_answer_is_sent_back_and_the_right_one_is_a_value(output, bad, good, value):
    result, requests = answering(output, bad, good)
    assert (result.output, type(result.output), result.text) == (value, type(value), good)
    assert "does not fit the schema" in repr(requests[1].messages[-1])


@pytest.mark.parametrize(
    "frame", ["```json\n@\n```", "See [1] and {this}:\n```\n@\n```\nDone.", "It is @, not {}."], ids=range(3)
)
def test_the_value_is_found_among_prose(frame):
    result, requests = answering(Plain, frame.replace("@", GOOD))
    assert (result.output, result.text, len(requests)) == (Plain(**VALUE), GOOD, 1)


@pytest.mark.parametrize("answer", [f"[{GOOD}, {GOOD[:9]}", f'{{"a": {GOOD}}}', "[" * 5_000], ids=range(3))
def test_a_part_of_a_value_is_never_taken_for_the_answer(answer):
    assert len(answering(Plain, answer, GOOD)[1]) == 2


def test_retries_run_out():
    with pytest.raises(RunError, match=r"in 4 tries.*\$\.line") as caught:
        answering(Plain, BAD, BAD, BAD, BAD, GOOD)
    assert (caught.value.result.status, caught.value.result.output) == ("max_structured_output_retries", None)


class Opaque(pydantic.BaseModel, arbitrary_types_allowed=True):
    error: OSError


@pytest.mark.parametrize(
    ("output", "says"),
    [
        (OSError, "Give a dataclass"),
        (Plain("a", 1), "Give a dataclass"),
        (json.dumps(SCHEMA), "Give a dataclass"),
        (Opaque, "Give a dataclass"),
        ({"type": "strin"}, r"wrong at \$.type"),
        ({"file": str}, "not JSON"),
        ({"properties": {"a": {"$ref": "#/$defs/gone"}}}, "refers to #/.defs/gone"),
        ({"items": {"$ref": "other.json"}}, "refers to other.json"),
    ],
    ids=range(8),
)
def test_an_output_that_cannot_work_is_refused_before_anything_is_paid(output, says):
    with pytest.raises(TreadleError, match=says):
        Agent(ScriptedModel([]), output=output)


@pytest.mark.parametrize("draft", ["draft-04", "draft-07"])
def test_older_drafts_work(draft):
    uri = f"http://json-schema.org/{draft}/schema#"
    pair = {"items": [{"$ref": "#/definitions/n"}, {"$ref": uri}], "additionalItems": False}
    schema = {"$schema": uri, "definitions": {"n": {"type": "integer"}}, "dependencies": {"a": ["b"]}} | pair
    assert answering(schema, "[1, {}, 3]", "[1, {}]")[0].output == [1, {}]


def test_references_that_stay_inside_the_schema_work():
    inner = {"$id": "inner", "$defs": {"n": {"$anchor": "n", "type": "integer"}}, "items": {"$ref": "#n"}}
    schema = {"$defs": {"a": inner}, "properties": {"$ref": {"$ref": "inner"}}, "examples": [{"$ref": "#/no"}]}
    assert answering(schema, '{"$ref": ["1"]}', '{"$ref": [1]}')[0].output == {"$ref": [1]}


NATIVE = ["sonnet", "openai/gpt-5.5", "openai-chat/gpt-4.1"]


@pytest.mark.parametrize("model", [*NATIVE, "deepseek/deepseek-v4-pro", "kimi-anthropic/kimi-k3", "vllm/any"])
def test_any_model_can_use_tools_and_then_give_a_value(server, every_provider, model):
    server.play(use("Read", file_path="a"), Say(GOOD[:9], cut_by_limit=True), GOOD[9:])
    assert Agent(model, output=Plain).run_sync("Go.").output == Plain(**VALUE)
    assert "must fit this JSON schema" in server.requests[0].text
    assert ('"additionalProperties": false' in json.dumps(wanted_format(server.requests[0]))) == (model in NATIVE)
    assert server.requests[-1].prefix[: len(server.requests[0].prefix)] == server.requests[0].prefix


@pytest.mark.parametrize(
    ("model", "complaint"),
    [
        ("sonnet", "output_config.format.schema: For 'object' type, that is not supported"),
        ("sonnet", "output_config: Extra inputs are not permitted"),
        ("sonnet", "The compiled grammar is too large, which would cause performance issues."),
        ("sonnet", "Schema is too complex for compilation."),
        ("openai/gpt-5.5", "Invalid parameter: 'text.format' of type 'json_schema' is not supported with this model."),
        ("openai-chat/gpt-4.1", "Invalid schema for response_format 'answer'"),
        ("gemini/gemini-3.8-flash", "Unknown name at 'generation_config.response_schema.properties[0].value'"),
    ],
    ids=range(7),
)
def test_a_format_that_is_refused_is_not_sent_again(server, every_provider, model, complaint, caplog):
    server.play(Fail(400, complaint), BAD, GOOD, GOOD)
    agent = Agent(model, output=Plain, builtin_tools=[])
    assert agent.run_sync("Go.").output == agent.run_sync("Again.", resume="latest").output == Plain(**VALUE)
    assert [bool(wanted_format(request)) for request in server.requests] == [True, False, False, False]
    assert "refused the output's schema" in caplog.text


def test_a_session_that_goes_on_without_the_schema_is_told(server):
    server.play(GOOD, "In words.")
    Agent("sonnet", output=Plain).run_sync("Go.")
    assert Agent("sonnet").run_sync("Explain.", resume="latest").output is None
    assert "no longer has to be JSON" in server.requests[1].text
    assert not wanted_format(server.requests[1])


@pytest.mark.parametrize("encoding", ["inline", "utf-8", "utf-8-sig", "utf-16"])
def test_the_flag(server, write, encoding):
    text = json.dumps(SCHEMA, ensure_ascii=False)
    server.play(ZERO, f"Here: {GOOD}")
    done = treadle("-p", "Go.", "--json-schema", text if encoding == "inline" else write("s", text.encode(encoding)))
    assert (done.returncode, json.loads(done.stdout)) == (0, VALUE)
    assert "文件" in server.requests[0].text


@pytest.mark.parametrize(
    ("answer", "value"), [(GOOD, VALUE), ("false", False), (r'["\ud83d"]', "Retried.")], ids=range(3)
)
def test_the_value_is_in_the_json_result(server, answer, value):
    server.play(answer, '"Retried."')
    done = treadle("-p", "Go.", "--json-schema", "{}", "--output-format", "json")
    assert json.loads(done.stdout)["structured_output"] == value


def test_an_answer_that_never_fits_fails_the_command(server):
    server.play(*[BAD] * 8)
    flags = ("-p", "Go.", "--json-schema", json.dumps(SCHEMA))
    done = treadle(*flags)
    assert (done.returncode, done.stdout, "$.line" in done.stderr) == (1, "", True)
    result = json.loads(treadle(*flags, "--output-format", "json").stdout)
    assert (result["subtype"], "structured_output" in result) == ("error_max_structured_output_retries", False)


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ("{type: object}", "line 1, column 2"),
        ("[]", "expected a JSON object"),
        ('{"required": "file"}', "wrong at $.required"),
        ("missing.json", "no file 'missing.json'"),
        ("empty.json", "holds no schema"),
        (".", "Is a directory"),
    ],
)
def test_a_bad_flag_is_named_and_nothing_is_sent(server, write, given, says):
    write("empty.json", "\n")
    done = treadle("-p", "Go.", "--json-schema", given)
    assert (done.returncode > 0, says in done.stderr, server.requests) == (True, True, [])
