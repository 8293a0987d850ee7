"""Each model's way of filling a gap, against a server that speaks those endpoints."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.server import Fail, Loopback, Say, chat_events, frames

from treadle.core.errors import ModelError, TreadleError
from treadle.core.gaps import Excerpt, Gap
from treadle.providers.catalogue import Catalogue
from treadle.providers.filling import layouts
from treadle.providers.profiles import FillTokens, check_layer
from treadle.providers.settings import ModelSettings

GAP = Gap("src/店.py", "def total(items):\n    return ", "\n\nprint(1)\n", (Excerpt("price.py", "def price(): ...\n"),))
HEADED = "# price.py\ndef price(): ...\n\n# src/店.py\ndef total(items):\n    return "
QWEN = FillTokens("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", file="<|file_sep|>")


def as_completions(text, is_cut):
    ending = {"choices": [{"text": "", "finish_reason": "length" if is_cut else "stop"}]}
    usage = {"choices": [], "usage": {"prompt_tokens": 1100, "completion_tokens": 20, "prompt_cache_hit_tokens": 1000}}
    return "text/event-stream", frames([*({"choices": [{"text": one}]} for one in text), ending, usage, "[DONE]"])


def as_llama(text, is_cut):
    counts = {"tokens_evaluated": 1100, "tokens_predicted": 20, "timings": {"cache_n": 1000}}
    ending = {"content": "", "stop": True, "stop_type": "limit" if is_cut else "eos", **counts}
    return "text/event-stream", frames([*({"content": one, "stop": False} for one in text), ending])


def as_ollama(text, is_cut):
    counts = {"prompt_eval_count": 1100, "eval_count": 20}
    ending = {"response": "", "done": True, "done_reason": "length" if is_cut else "stop", **counts}
    events = [*({"response": one, "done": False} for one in text), ending]
    return "application/x-ndjson", "".join(json.dumps(one) + "\n" for one in events).encode()


def as_chat(text, is_cut):
    return "text/event-stream", frames(chat_events(Say(text, cut_by_limit=is_cut)))


FORMS = {
    "/beta/completions": as_completions,
    "/v1/completions": as_completions,
    "/v1/fim/completions": as_chat,
    "/v1/chat/completions": as_chat,
    "/infill": as_llama,
    "/completion": as_llama,
    "/api/generate": as_ollama,
}


class Endpoints(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_POST(self):
        server = self.server
        server.paths.append(self.path)
        server.bodies.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        if (step := server.steps.pop(0)) is None:
            server.waiting.set()
            self.rfile.read()
            return server.hung_up.set()
        if isinstance(step, Fail):
            status, kind, data = step.status, "application/json", json.dumps({"error": step.message}).encode()
        else:
            status, (kind, data) = 200, FORMS[self.path](step.removesuffix("…"), step.endswith("…"))
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        return self.wfile.write(data)


@pytest.fixture
async def endpoints():
    with Loopback(Endpoints) as server:
        server.paths, server.bodies, fillers = [], [], []
        server.waiting, server.hung_up = threading.Event(), threading.Event()

        def filler(name, *steps, **settings):
            server.steps = list(steps)
            env = {name.partition("/")[0].removesuffix("-chat").upper() + "_BASE_URL": server.url + "/v1"}
            fillers.append(Catalogue(msgspec.convert(settings, ModelSettings), env).open_filler(name))
            return fillers[-1]

        server.filler = filler
        yield server
        for one in fillers:
            await one.close()


@pytest.mark.parametrize(
    ("model", "path", "fields"),
    [
        ("deepseek/deepseek-flash", "/beta/completions", {"prompt": HEADED, "suffix": GAP.suffix, "max_tokens": 128}),
        ("mistral/codestral-latest", "/v1/fim/completions", {"prompt": HEADED, "suffix": GAP.suffix}),
        ("ollama/codegemma", "/api/generate", {"prompt": HEADED, "suffix": GAP.suffix}),
        (
            "llamacpp/any",
            "/infill",
            {
                "input_prefix": GAP.prefix,
                "input_suffix": GAP.suffix,
                "input_extra": [{"filename": "price.py", "text": "def price(): ...\n"}],
            },
        ),
        (
            "vllm/Qwen/Qwen2.5-Coder-7B",
            "/v1/completions",
            {
                "prompt": "<|file_sep|>price.py\ndef price(): ...\n<|file_sep|>src/店.py\n"
                f"<|fim_prefix|>{GAP.prefix}<|fim_suffix|>{GAP.suffix}<|fim_middle|>"
            },
        ),
        (
            "ollama/starcoder2:3b",
            "/api/generate",
            {
                "raw": True,
                "prompt": "<file_sep>price.py\ndef price(): ...\n"
                f"<file_sep><fim_prefix>src/店.py\n{GAP.prefix}<fim_suffix>{GAP.suffix}<fim_middle>",
            },
        ),
        (
            "openai-chat/bigcode/starcoderbase",
            "/v1/completions",
            {"prompt": f"<fim_prefix>{HEADED}<fim_suffix>{GAP.suffix}<fim_middle>"},
        ),
        ("openrouter/qwen/qwen3-coder", "/v1/chat/completions", {"reasoning": {"enabled": False}}),
        ("glm/glm-5.4", "/v1/chat/completions", {"thinking": {"type": "disabled"}, "max_tokens": 192}),
        ("kimi/kimi-k3", "/v1/chat/completions", {"reasoning_effort": "low", "max_tokens": 2128}),
    ],
)
async def test_each_model_is_asked_in_its_own_way(endpoints, model, path, fields):
    filler = endpoints.filler(model, "sum(价格)", " 1 +…", effort="max")
    seen = []
    whole, cut = await filler.fill(GAP, seen.append), await filler.fill(GAP)
    assert seen[-1:] == ([] if "chat/" in path else ["sum(价格)"])
    assert endpoints.paths == [path] * 2
    assert {name: endpoints.bodies[0].get(name) for name in fields} == fields
    assert (whole.text, whole.is_cut, cut.text, cut.is_cut) == ("sum(价格)", False, " 1 +", True)
    assert (whole.usage.total_tokens, whole.usage.output_tokens) == (1120, 20)


@pytest.mark.parametrize("model", ["deepseek/deepseek-flash", "mistral/codestral-latest"])
async def test_a_completion_has_a_price(endpoints, model):
    assert 0 < (await endpoints.filler(model, "x").fill(GAP)).usage.cost_usd < 0.001


async def test_mistral_gets_no_field_that_it_would_refuse(endpoints):
    await endpoints.filler("mistral/codestral-latest", "x").fill(GAP)
    await endpoints.filler("mistral/mistral-small-latest", "x").fill(GAP)
    shared = {"model", "stream", "max_tokens", "stop", "temperature"}
    assert endpoints.bodies[0].keys() <= shared | {"prompt", "suffix"}
    assert endpoints.bodies[1].keys() <= shared | {"messages"}


@pytest.mark.parametrize("model", ["claude-haiku-5-5", "openai/gpt-6-luna"])
async def test_the_other_wires_get_the_chat_prompt(server, model):
    server.play("<code>sum(items)</code>")
    env = {"ANTHROPIC_BASE_URL": server.url, "OPENAI_BASE_URL": server.url + "/v1"}
    filler = Catalogue(ModelSettings(), env).open_filler(model)
    assert (await filler.fill(GAP)).text == "sum(items)"
    await filler.close()
    body = server.requests[0].body
    assert "return <cursor/>\\n\\nprint(1)" in server.requests[0].text
    assert body.get("thinking") == {"type": "disabled"} or body["reasoning"] == {"effort": "none"}


@pytest.mark.parametrize(
    ("model", "refusal"),
    [
        ("llamacpp/any", Fail(501, "Infill is not supported by this model: prefix token is missing.")),
        ("ollama/llama3", Fail(400, "llama3 does not support insert")),
        ("deepseek/deepseek-flash", Fail(404)),
        ("openai-chat/any", Fail(400, "Unknown field: reasoning_effort")),
    ],
)
async def test_a_way_that_the_server_lacks_is_tried_once(endpoints, model, refusal):
    filler = endpoints.filler(model, refusal, "a", "b")
    assert [(await filler.fill(GAP)).text for _ in range(2)] == ["a", "b"]
    assert endpoints.paths[1:] == ["/v1/chat/completions"] * 2
    assert endpoints.bodies[0] != endpoints.bodies[1] == endpoints.bodies[2]


@pytest.mark.parametrize("steps", [[Fail(401)], [Fail(429)], [Fail(402)], ["x", Fail(400)], [Fail(404)] * 3])
async def test_any_other_failure_is_raised_and_changes_nothing(endpoints, steps):
    filler = endpoints.filler("deepseek/deepseek-flash", *steps, "again")
    if steps[0] == "x":
        await filler.fill(GAP)
    with pytest.raises(ModelError, match=f"answered {steps[-1].status}"):
        await filler.fill(GAP)
    assert (await filler.fill(GAP)).text == "again"
    assert endpoints.paths[-1] == "/beta/completions"


async def test_a_chat_is_watched_only_once_it_has_copied_the_line(endpoints):
    seen = []
    await endpoints.filler("openai-chat/any", "<code>    return sum(items)").fill(GAP, seen.append)
    assert seen[-1] == "sum(items)"
    assert all(map("sum(items)".startswith, seen))


async def test_cancelling_closes_the_connection(endpoints):
    filling = asyncio.create_task(endpoints.filler("llamacpp/any", None).fill(GAP))
    assert await asyncio.to_thread(endpoints.waiting.wait, 30)
    filling.cancel()
    assert await asyncio.to_thread(endpoints.hung_up.wait, 30)


async def test_a_profile_can_name_the_way(endpoints):
    await endpoints.filler("vllm/mine", "x", models={"vllm/mine": {"fills": ["suffix"]}}).fill(GAP)
    assert (endpoints.paths, endpoints.bodies[0]["suffix"]) == (["/v1/completions"], GAP.suffix)
    with pytest.raises(TreadleError, match="Invalid enum value 'fim'"):
        check_layer({"fills": ["fim"]}, "The profile")


async def test_a_continuation_writes_the_last_word_again(endpoints):
    filler = endpoints.filler("llamacpp/a", " sum(items)", models={"*": {"fills": ["continuation"]}})
    assert (await filler.fill(GAP)).text == "sum(items)"
    assert endpoints.bodies[0]["prompt"].endswith(
        "further down\nprint(1)\n\n# src/店.py\ndef total(items):\n    return"
    )
    assert endpoints.bodies[0]["grammar"].startswith('root ::= "\\U00000020"')


pieces = st.lists(st.sampled_from([*QWEN.all, "<", "|", ">", "\n", " ", "a", "文", "("]), max_size=8).map("".join)


@given(pieces, pieces, pieces)
def test_a_file_cannot_spell_a_token(prefix, suffix, other):
    prompt = layouts.between_tokens(Gap("a.py", prefix, suffix, (Excerpt(other, other),)), QWEN)
    assert [prompt.count(token) for token in QWEN.all] == [0, 2, 1, 1, 1]
    written = prompt.partition(QWEN.suffix)[2].removesuffix(QWEN.middle)
    assert layouts.without_tokens(written + QWEN.end + "junk", QWEN) == suffix


@given(pieces, pieces)
def test_a_continuation_loses_nothing_of_the_prefix(prefix, suffix):
    assert "".join(layouts.to_continue(Gap("a.py", prefix, suffix))).endswith(f"# a.py\n{prefix}")


@pytest.mark.parametrize(
    ("prefix", "answer", "inserted"),
    [
        ("x =", "<code> 1</code>", " 1"),
        ("x = ", "Here it is: <code>1</code> Anything else?", "1"),
        ("x = ", "<code>1 +", "1 +"),
        ("x = ", "<code></code>", ""),
        ("x = ", "Sure:\n```python\nx = 1\n```\nDone.", "1"),
        ("if a:\n    x = ", "<code>    x = 1</code>", "1"),
        ("if a:\n    ", "<code>\n    b()\n    c()</code>", "b()\n    c()"),
        ("if a:", "<code>\n    b()</code>", "\n    b()"),
        ("(", "<code>((1, 2), 3)</code>", "(1, 2), 3)"),
        ("total = pri", "<code>total = cost()</code>", ""),
        ("x = ", "<code>x =</code>", ""),
        ("<p>", "<code><p>a <code>b</code></p></code>", "a <code>b</code></p>"),
        ("Run ", "<code>this:\n```sh\nls\n```</code>", "this:\n```sh\nls\n```"),
    ],
)
def test_a_chat_answer_becomes_the_text_to_insert(prefix, answer, inserted):
    assert layouts.from_answer(answer, Gap("a.py", prefix, "")) == inserted
