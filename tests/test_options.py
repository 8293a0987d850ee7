"""The options of a request: how each model spells them, and what is said of those that it lacks."""

import json

import pytest
from support.processes import treadle
from support.server import Say, bash, messages_events, responses_events

from treadle import Agent, RunError, TreadleError, events

pytestmark = pytest.mark.usefixtures("every_provider")
ABSENT = "(absent)"
GPT = "openai/gpt-6.2-sol"


def agent(model, request=None, **options):
    return Agent(model, permission_mode="acceptEdits", settings={"request": request or {}}, **options)


async def warnings_of(agent):
    return [event.text async for event in agent.stream("Go.") if isinstance(event, events.Warned)]


@pytest.mark.parametrize(
    ("model", "asked", "sent"),
    [
        ("sonnet", {}, {"thinking": {"type": "adaptive", "display": "summarized"}, "max_tokens": 64_000}),
        ("sonnet", {"effort": "max"}, {"output_config": {"effort": "max"}}),
        ("sonnet", {"thinkingDisplay": "omitted"}, {"thinking": {"type": "adaptive", "display": "omitted"}}),
        ("haiku", {"thinking": "off"}, {"thinking": {"type": "disabled"}}),
        ("claude-sonnet-4-5", {"thinkingBudget": 2_000}, {"thinking": {"type": "enabled", "budget_tokens": 2_000}}),
        ("claude-sonnet-4-5", {"thinkingBudget": 40_000}, {"max_tokens": 48_000}),
        ("claude-sonnet-4-5", {"maxTokens": 500}, {"thinking": {"type": "disabled"}, "max_tokens": 500}),
        ("claude-sonnet-4-5", {"thinking": "off", "temperature": 0, "topK": 5}, {"temperature": 0, "top_k": 5}),
        ("claude-sonnet-4-5", {"thinking": "off", "topP": 0.5}, {"top_p": 0.5}),
        ("haiku", {"toolChoice": "Read"}, {"tool_choice": {"type": "tool", "name": "Read"}}),
        (
            "haiku",
            {"toolChoice": "any", "parallelToolCalls": False},
            {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}},
        ),
        ("sonnet", {"toolChoice": "none", "parallelToolCalls": False}, {"tool_choice": {"type": "none"}}),
        ("sonnet", {"stopSequences": ["END"]}, {"stop_sequences": ["END"]}),
        ("sonnet", {"metadata": {"user_id": "u"}}, {"metadata": {"user_id": "u"}}),
        ("sonnet", {"serviceTier": "standard_only"}, {"service_tier": "standard_only"}),
        ("sonnet", {"container": "c1"}, {"container": "c1"}),
        (GPT, {}, {"store": False, "include": ["reasoning.encrypted_content"], "reasoning": {"summary": "auto"}}),
        (GPT, {"effort": "low", "thinkingDisplay": "omitted"}, {"reasoning": {"effort": "low"}}),
        (GPT, {"maxTokens": 900, "serviceTier": "flex"}, {"max_output_tokens": 900, "service_tier": "flex"}),
        (GPT, {"toolChoice": "any"}, {"tool_choice": "required"}),
        (GPT, {"toolChoice": "apply_patch"}, {"tool_choice": {"type": "custom", "name": "apply_patch"}}),
        ("openai/gpt-5.2", {"thinking": "off", "topP": 0.5}, {"reasoning": {"effort": "none"}, "top_p": 0.5}),
        ("openai/gpt-4.1", {}, {"reasoning": ABSENT, "include": ABSENT}),
        ("openai-chat/gpt-5.2", {"maxTokens": 900}, {"max_completion_tokens": 900, "max_tokens": ABSENT}),
        ("openai-chat/any", {"stopSequences": ["END"], "topK": 5}, {"stop": ["END"], "top_k": 5}),
        ("deepseek/deepseek-v4-pro", {"effort": "max"}, {"reasoning_effort": "max"}),
        ("deepseek/deepseek-v4-pro", {"thinking": "off"}, {"thinking": {"type": "disabled"}}),
        ("qwen/qwen3.8-max", {"thinkingBudget": 2_000}, {"enable_thinking": True, "thinking_budget": 2_000}),
        ("kimi/kimi-k3", {"effort": "low"}, {"reasoning_effort": "low"}),
        ("glm/glm-5.4", {}, {"thinking": {"type": "enabled", "clear_thinking": False}, "tool_stream": True}),
        ("gemini/gemini-3.8-flash", {"effort": "low"}, {"reasoning_effort": "low"}),
        ("openrouter/x/y", {"thinkingBudget": 2_000}, {"reasoning": {"enabled": True, "max_tokens": 2_000}}),
        ("openrouter/anthropic/y", {"cache": "1h"}, {"cache_control": {"type": "ephemeral", "ttl": "1h"}}),
        ("vllm/any", {"thinking": "off"}, {"chat_template_kwargs": {"enable_thinking": False}}),
        ("ollama/any", {"effort": "high"}, {"reasoning_effort": "high"}),
    ],
    ids=str,
)
async def test_each_model_gets_its_own_spelling(server, model, asked, sent):
    assert await warnings_of(agent(model, asked)) == []
    assert {name: server.requests[0].body.get(name, ABSENT) for name in sent} == sent


@pytest.mark.parametrize(
    ("model", "asked", "says", "sent"),
    [
        ("sonnet", {"temperature": 0}, "has no temperature", {"temperature": ABSENT}),
        ("sonnet", {"toolChoice": "any"}, "has no toolChoice any, so that is left out. It has: auto, none.", {}),
        ("sonnet", {"effort": "minimal"}, "so it gets low", {"output_config": {"effort": "low"}}),
        ("claude-sonnet-4-5", {"effort": "high"}, "has no effort", {"output_config": ABSENT}),
        ("claude-sonnet-4-5", {"temperature": 0}, "so thinking is off", {"thinking": {"type": "disabled"}}),
        ("claude-sonnet-4-5", {"thinking": "enabled", "topK": 5}, "while it thinks", {"top_k": ABSENT}),
        ("claude-sonnet-4-5", {"thinkingBudget": 9_000, "maxTokens": 5_000}, "so it is 2,500", {}),
        (GPT, {"stopSequences": ["END"]}, "has no stopSequences", {"stop": ABSENT}),
        (GPT, {"serverTools": ["web_fetch"]}, "It has: web_search, code_execution.", {}),
        ("deepseek/x", {"toolChoice": "any"}, "so thinking is off", {"tool_choice": "required"}),
        ("deepseek/x", {"toolChoice": "any", "effort": "high"}, "while it thinks", {"tool_choice": ABSENT}),
        ("kimi/kimi-k3", {"topP": 0.5}, "has no topP", {"top_p": ABSENT}),
        ("glm/glm-5.4", {"container": "c"}, "has no container", {"container": ABSENT}),
    ],
    ids=str,
)
async def test_what_a_model_lacks_is_said_once_and_left_out(server, model, asked, says, sent):
    server.play(bash("true"), "Done.")
    (warning,) = await warnings_of(agent(model, asked))
    assert says in warning
    assert {name: server.requests[0].body.get(name, ABSENT) for name in sent} == sent


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"request": {"temperature": 7}}, "temperature"),
        ({"request": {"toolChoice": "read"}}, "Did you mean .?Read"),
        ({"models": {"*": {"windw": 1}}}, "window"),
        ({"models": {"*": {"request": {"cache": "2h"}}}}, "cache"),
        ({"effort": "extreme"}, "effort"),
        ({"providers": {"mine": {"wire": "grpc"}}}, "Choose from .*responses"),
    ],
    ids=str,
)
def test_a_wrong_option_is_named(server, settings, says):
    with pytest.raises(TreadleError, match=says):
        Agent("haiku", settings=settings).run_sync("Go.")
    assert not server.requests


def test_a_misspelt_option_is_pointed_out(server, caplog):
    server.play(Say("Done."))
    Agent("haiku", settings={"request": {"temprature": 1}}).run_sync("Go.")
    assert "'temprature' is unknown" in caplog.text


@pytest.mark.parametrize(("cache", "marks"), [("5m", {"{}"}), ("1h", {"1h"}), ("off", set())])
def test_how_long_the_cache_is_kept(server, cache, marks):
    agent("sonnet", {"cache": cache}).run_sync("Go.")
    body = server.requests[0].body
    blocks = [*body["system"], *body["messages"][0]["content"]]
    assert {block["cache_control"].get("ttl", "{}") for block in blocks if "cache_control" in block} == marks


def test_a_tool_is_forced_only_at_the_first_step(server):
    server.play(bash("true"), "Done.")
    agent("haiku", {"toolChoice": "Bash"}).run_sync("Go.")
    assert ["tool_choice" in request.body for request in server.requests] == [True, False]


def test_the_users_profile_goes_over_ours_and_the_closest_pattern_wins(server):
    models = {
        "vllm/my-model": {"request": {"topK": 3}},
        "vllm/*": {"request": {"topK": 9, "effort": "low"}, "options": {"effort": "extra.depth"}, "body": {"seed": 1}},
    }
    Agent("vllm/my-model", settings={"models": models}).run_sync("Go.")
    assert [server.requests[0].body[name] for name in ("top_k", "extra", "seed")] == [3, {"depth": "low"}, 1]


async def test_effort_from_the_flag_the_library_and_claude_codes_settings(server, write):
    write("~/.claude/settings.json", '{"effortLevel": "low"}')
    assert treadle("-p", "Go.", "--model", "sonnet", "--effort", "high").returncode == 0
    async with Agent("sonnet").session() as session:
        await session.run("Go.")
        await session.set_model(effort="max")
        await session.set_model(GPT)
        await session.run("Go.")
    efforts = [(one.body.get("output_config") or one.body["reasoning"])["effort"] for one in server.requests]
    assert efforts == ["high", "low", "max"]


async def test_chat_completions_cannot_count_tokens(server):
    async with Agent("deepseek/x").session() as session:
        with pytest.raises(TreadleError, match="cannot count tokens"):
            await session.count_tokens("?")


def reply_of(*blocks, stop="end_turn", **fields):
    opening, *_, closing, end = messages_events(Say())
    starts = [{"type": "content_block_start", "index": at, "content_block": one} for at, one in enumerate(blocks)]
    return Say(events=[opening, *starts, closing | {"delta": {"stop_reason": stop, **fields}}, end])


SEARCH = {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {"query": "q"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srv_1", "content": []}
CITED = {"type": "web_search_result_location", "title": "Q", "url": "https://q.example", "encrypted_index": "e"}


def test_a_paused_search_goes_on_and_is_cited(server):
    answer = {"type": "text", "text": "It is so.", "citations": [CITED]}
    server.play(reply_of(SEARCH, stop="pause_turn"), reply_of(FOUND, answer))
    done = treadle(
        *("-p", "Go.", "--model", "sonnet", "--output-format", "json"),
        *("--settings", '{"request": {"serverTools": ["web_search"]}}'),
    )
    result = json.loads(done.stdout)
    assert (result["result"], result["citations"][0]["place"]) == ("It is so.", "https://q.example")
    assert server.requests[0].body["tools"][-1]["name"] == "web_search"
    assert server.requests[1].body["messages"][-1] == {"role": "assistant", "content": [SEARCH]}

    agent("sonnet").run_sync("More.", resume="latest")
    assert all(json.dumps(block) in server.requests[2].text for block in (SEARCH, FOUND, answer))
    agent(GPT).run_sync("More.", resume="latest")
    assert "srv_1" not in server.requests[3].text


def test_a_search_on_responses_is_cited_and_replayed(server):
    stream = responses_events(Say("It is so."))
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"type": "search"}}
    (message,) = stream[-1]["response"]["output"]
    message["content"][0]["annotations"] = [{"type": "url_citation", "title": "Q", "url": "https://q.example"}]
    stream[-1]["response"]["output"] = [search, message]
    server.play(Say(events=stream))
    result = agent(GPT, {"serverTools": ["web_search"]}).run_sync("Go.")
    assert [(one.title, one.place) for one in result.citations] == [("Q", "https://q.example")]
    agent(GPT).run_sync("More.", resume="latest")
    assert search in server.requests[1].body["input"]


def test_the_providers_container_is_used_again_while_it_lives(server):
    text = {"type": "text", "text": "Ran it."}
    server.play(*(reply_of(text, container={"id": "c1", "expires_at": f"{year}-01-01"}) for year in (2999, 2001)))
    for n in range(3):
        agent("sonnet", {"serverTools": ["code_execution"]}).run_sync("Go.", resume="latest" if n else None)
    assert [request.body.get("container") for request in server.requests] == [None, "c1", None]


def test_a_call_that_broke_its_schema_at_the_provider_never_runs(server, project):
    call = {"type": "tool_use", "id": "a", "name": "Write", "input": {"file_path": "f", "content": "x"}}
    server.play(reply_of(call, stop="schema_enforcement_failed"))
    agent("sonnet").run_sync("Go.")
    assert not list(project.iterdir())
    assert "Send them again" in server.requests[1].text


def test_a_reply_that_hits_the_end_of_the_window_is_no_answer(server):
    server.play(*[reply_of({"type": "text", "text": "Half"}, stop="model_context_window_exceeded")] * 9)
    with pytest.raises(RunError, match="context window"):
        agent("sonnet").run_sync("Go.")
