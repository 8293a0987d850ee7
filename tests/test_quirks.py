"""What models and their servers get wrong, or refuse."""

import json
from dataclasses import dataclass
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from support.server import Fail, Say, bash, chat_events, use

from treadle import Agent, RunError
from treadle.providers.wires.schemas import closed, plain

pytestmark = pytest.mark.usefixtures("every_provider")
GPT = "openai/gpt-6.2-sol"


def agent(model, **options):
    return Agent(model, **{"permission_mode": "acceptEdits"} | options)


def test_sealed_reasoning_goes_back_to_gpt_alone(server):
    server.play(Say("", bash("true").calls, "Hmm."), "One.")
    for n, model in enumerate([GPT, "sonnet", "openai/gpt-5.2", GPT]):
        agent(model).run_sync("Go.", resume="latest" if n else None)
    assert ["sealed:Hmm." in request.text for request in server.requests] == [False, True, False, False, True]
    assert "fc_call_1" not in server.requests[3].text  # an id is refused without its reasoning


def test_geminis_signature_goes_back_and_a_foreign_call_gets_the_stand_in(server):
    signed = chat_events(bash("true", "own"))
    signed[1]["choices"][0]["delta"]["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "S"}}
    server.play(bash("true"), "One.", Say(events=signed))
    agent("sonnet").run_sync("Go.")
    agent("gemini/gemini-3.8-flash").run_sync("Go.", resume="latest")
    calls = [call for message in server.requests[-1].body["messages"] for call in message.get("tool_calls", ())]
    signatures = [call["extra_content"]["google"]["thought_signature"] for call in calls]
    assert signatures == ["skip_thought_signature_validator", "S"]


def test_openrouters_reasoning_details_go_back_whole(server):
    stream = chat_events(bash("true"))
    pieces = [{"text": "H"}, {"text": "mm."}, {"signature": "S"}]
    details = [[{"type": "reasoning.text", "index": 0} | piece] for piece in pieces]
    stream[1:1] = [{"choices": [{"delta": {"reasoning_details": one}}]} for one in details]
    server.play(Say(events=stream))
    agent("openrouter/anthropic/x").run_sync("Go.")
    whole = [{"type": "reasoning.text", "index": 0, "text": "Hmm.", "signature": "S"}]
    assert server.requests[1].body["messages"][2]["reasoning_details"] == whole


@pytest.mark.parametrize(
    ("model", "complaint"),
    [("sonnet", "Invalid `signature` in `thinking` block"), (GPT, "The encrypted content could not be verified")],
)
def test_refused_reasoning_is_left_out_for_good_but_only_once(server, model, complaint, caplog):
    server.play(Say("", bash("true").calls, "Hmm."), Fail(400, complaint), "Through.")
    assert agent(model).run_sync("Go.").text == "Through."
    agent(model).run_sync("More.", resume="latest")
    assert ["Hmm." in request.text for request in server.requests] == [False, True, False, False]
    server.play(*[Fail(400, complaint)] * 9)
    with pytest.raises(RunError, match=complaint):
        agent(model).run_sync("More.", resume="latest")
    assert len(server.requests) == 6


DSML = "｜DSML｜"
LEAKS = {
    "deepseek": f'<{DSML}tool_calls>\n<{DSML}invoke name="Write">\n'
    f'<{DSML}parameter name="file_path" string="true">f</{DSML}parameter>\n'
    f'<{DSML}parameter name="content" string="true">[1,2]</{DSML}parameter>\n</{DSML}invoke>\n</{DSML}tool_calls>',
    "older deepseek": "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>Write<｜tool▁sep｜>"
    '{"file_path": "f", "content": "[1,2]"}<｜tool▁call▁end｜><｜tool▁calls▁end｜>',
    "kimi": "<|tool_calls_section_begin|><|tool_call_begin|>functions.Write:0<|tool_call_argument_begin|>"
    '{"file_path": "f", "content": "[1,2]"}<|tool_call_end|><|tool_calls_section_end|>',
    "qwen coder": "<tool_call>\n<function=Write>\n<parameter=file_path>\nf\n</parameter>\n"
    "<parameter=content>\n[1,2]\n</parameter>\n</function>\n</tool_call>",
    "glm": "<tool_call>Write\n<arg_key>file_path</arg_key><arg_value>f</arg_value>"
    "<arg_key>content</arg_key><arg_value>[1,2]</arg_value></tool_call>",
    "hermes": '<tool_call>\n{"name": "Write", "arguments": {"file_path": "f", "content": "[1,2]"}}\n</tool_call>',
}
leaks = pytest.mark.parametrize("markup", LEAKS.values(), ids=LEAKS)


@leaks
def test_a_call_that_leaks_as_text_runs_through_the_gate(server, project, markup):
    server.play(Say(f"Writing.\n{markup}", piece=7), "Done.", markup, "Done.")
    agent("deepseek/x", disallowed_tools=["Write(f)"]).run_sync("Go.")
    assert not list(project.iterdir())
    assert agent("deepseek/x").run_sync("Go.").text == "Done."
    assert (project / "f").read_text() == "[1,2]"


@leaks
@pytest.mark.parametrize("frame", ["Like so:\n```\n{}\n```", "{}\nThat is how a call looks."])
def test_quoted_markup_never_runs(server, project, markup, frame):
    server.play(frame.format(markup))
    assert agent("deepseek/x").run_sync("Go.").text == frame.format(markup)
    assert not list(project.iterdir())


@leaks
def test_half_a_leaked_call_is_asked_for_again(server, project, markup):
    server.play(markup[: markup.index("[1,") + 3])
    agent("deepseek/x").run_sync("Go.")
    assert not list(project.iterdir())
    assert "as a real tool call" in server.requests[1].text


def test_a_thought_in_tags_is_no_part_of_the_answer(server):
    server.play(Say("<think>Hmm, 2 < 3.</think>\n\nYes.", piece=3))
    assert agent("vllm/any").run_sync("Go.").text == "Yes."


@dataclass
class Node:
    kind: Literal["leaf"]
    size: int | None
    children: list["Node"]


def plant(tree: Node) -> str:
    """Plant a tree."""
    return f"planted {len(tree.children)}"


@pytest.mark.parametrize("model", ["gemini/gemini-3.8-flash", "kimi/kimi-k3", "vllm/Qwen3-32B"])
def test_schemas_are_made_plain_and_calls_are_checked_against_the_original(server, model):
    leaf = {"kind": "leaf", "size": None, "children": []}
    wrong = leaf | {"children": [leaf | {"kind": "root"}]}
    server.play(use("plant", tree=wrong), use("plant", tree=leaf | {"children": [leaf]}))
    agent(model, tools=[plant], allowed_tools=["plant"]).run_sync("Go.")
    sent = json.dumps(server.requests[0].body["tools"])
    assert "children" in sent
    assert not [word for word in ("$ref", "$defs", "const", "null") if f'"{word}"' in sent]
    assert ["planted" in request.text for request in server.requests] == [False, False, True]


@pytest.mark.parametrize(
    "complaint",
    [
        "Invalid schema for function 'plant': no",
        "tools.function.parameters is not a valid moonshot flavored json schema: at path 'properties.tree'",
        "Invalid JSON payload at 'tools[0].function_declarations[{last}].parameters'",
    ],
)
def test_only_the_tool_whose_schema_is_refused_is_dropped(server, complaint, caplog):
    def refuse(body):
        return Fail(400, complaint.format(last=[one["function"]["name"] for one in body["tools"]].index("plant")))

    server.play(refuse, "Through.")
    assert agent("kimi/kimi-k3", tools=[plant]).run_sync("Go.").text == "Through."
    before, after = ({one["function"]["name"] for one in request.body["tools"]} for request in server.requests)
    assert before - after == {"plant"}
    assert "plant" in caplog.text


leaves = st.sampled_from(
    [{"type": "integer"}, {"type": ["string", "null"]}, {"const": "a"}, {"enum": [1, 2]}, {"$ref": "#/$defs/n"}]
)
schemas = st.recursive(
    leaves,
    lambda inner: (
        st.builds(lambda item: {"type": "array", "items": item}, inner)
        | st.builds(lambda choices: {"anyOf": choices}, st.lists(inner, min_size=1, max_size=3))
        | st.builds(lambda one: {"allOf": [one]}, inner)
        | st.builds(lambda one: {"type": "object", "properties": {"a": one}, "required": ["a"]}, inner)
    ),
    max_leaves=4,
)
values = st.recursive(
    st.sampled_from([None, 1, 3, "a", "b"]),
    lambda inner: st.lists(inner, max_size=2) | st.fixed_dictionaries({"a": inner}),
    max_leaves=3,
)


@given(schemas, st.lists(values, min_size=5, max_size=10))
def test_a_rewritten_schema_allows_the_same_values(inner, candidates):
    schema = {"type": "object", "properties": {"a": inner}, "required": ["a"], "$defs": {"n": {"type": "integer"}}}
    for rewritten in (plain(schema, keeps_null=True), closed(schema, all_required=True)):
        assert not [word for word in ("$ref", "const", "allOf") if word in json.dumps(rewritten)]
        for value in ({"a": candidate} for candidate in candidates):
            assert Draft202012Validator(rewritten).is_valid(value) == Draft202012Validator(schema).is_valid(value)


def test_gpt_edits_with_patches_and_others_never_hear_of_them(server, write):
    path = write("a.txt", b"\xef\xbb\xbfone\r\ntwo\r\n")
    patch = "*** Begin Patch\n*** Update File: a.txt\n@@\n one\n-two\n+2\n*** End Patch"
    server.play(use("Read", file_path="a.txt"), Say(calls=[("p", "apply_patch", patch)]))
    agent(GPT).run_sync("Go.")
    assert path.read_bytes() == b"\xef\xbb\xbfone\r\n2\r\n"
    kinds = {tool["name"]: tool["type"] for tool in server.requests[0].body["tools"]}
    assert (kinds["apply_patch"], "Edit" in kinds) == ("custom", False)
    agent("sonnet").run_sync("Go.")
    assert "apply_patch" not in server.requests[-1].text


def test_a_switch_from_gpt_brings_the_other_models_own_tools(server, project):
    server.play(Say(calls=[("p", "apply_patch", "*** Begin Patch\n*** Add File: a\n+a\n*** End Patch")]), "One.")
    agent(GPT).run_sync("Go.")
    server.play(use("Write", file_path="b", content="b"))
    agent("sonnet").run_sync("Go.", resume="latest")
    assert "Edit" in [tool["name"] for tool in server.requests[-1].body["tools"]]
    assert sorted(path.name for path in project.iterdir()) == ["a", "b"]
