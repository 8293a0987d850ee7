"""An API on loopback; a tiny local model, held against plain numpy; and real ones."""

import json
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from support.embedding import POSITIONS, TinyModel
from support.hub import HubServer
from support.server import Fail, Loopback

from treadle import TreadleError
from treadle.app import settings
from treadle.app.models.embedding import ready_embedder, set_up_embedder

KEY = "a-made-up-key-0123"


def loaded(**embeddings):
    return settings.load(Path.cwd(), {"embeddings": embeddings}, {}, trust=False)


async def set_up(model, publish=lambda _: None):
    return await set_up_embedder(loaded(model=model), publish)


async def vectors(embedder, texts, **options):
    return np.array([np.frombuffer(one, "<f4") for one in await embedder.embed(texts, **options)])


class ApiHandler(BaseHTTPRequestHandler):
    """A text's vector is (1, its length). They come back last first."""

    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(body | {"key": self.headers["authorization"], "path": self.path})
        items = [{"index": place, "embedding": [1, len(text)]} for place, text in enumerate(body["input"])]
        answer = self.server.answer(body["input"]) or {"data": items[::-1]}
        failure = answer if isinstance(answer, Fail) else None
        self.send_response(failure.status if failure else 200)
        self.send_header("retry-after", (failure and failure.headers.get("retry-after")) or "0")
        self.end_headers()
        answer = {"error": {"message": failure.message}} if failure else answer
        self.wfile.write(answer if isinstance(answer, bytes) else json.dumps(answer).encode())


@pytest.fixture
def api(monkeypatch):
    with Loopback(ApiHandler) as server:
        server.requests, server.answer = [], lambda _: None
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield server


async def lengths(texts, **embeddings):
    """Of what the API embedded for each text."""
    found = await vectors(ready_embedder(loaded(**{"model": "openai/small"} | embeddings)), texts)
    assert np.allclose(np.linalg.norm(found, axis=1), 1)
    return [round(length / one) for one, length in found]


async def test_texts_go_in_batches_and_come_back_in_order(api):
    assert await lengths(["x" * length for length in range(1, 101)], dimensions=2) == list(range(1, 101))
    assert sorted(len(request.pop("input")) for request in api.requests) == [28, 36, 36]
    asked = {"model": "small", "encoding_format": "float", "dimensions": 2}
    assert api.requests == [asked | {"key": f"Bearer {KEY}", "path": "/v1/embeddings"}] * 3


async def test_what_is_sent_is_fit_to_send(api):
    await lengths([" ", "报" * 9_000, "half \ud800", f"key = {KEY}"])
    [empty, long, odd, secret] = api.requests[0]["input"]
    assert (empty, long, odd[:5], secret) == ("(empty)", "报" * 2_666, "half ", "key = [redacted]")


async def test_a_server_of_ones_own_gets_only_the_key_that_is_named_for_it(api, monkeypatch):
    own = {"model": "openai/e5-small", "baseUrl": api.url}
    await ready_embedder(loaded(**own)).embed(["a"], are_queries=True)
    monkeypatch.setenv("OWN", "another")
    await ready_embedder(loaded(**own, keyVariable="OWN")).embed(["a"])
    sent = [(request["model"], request["key"], *request["input"]) for request in api.requests]
    assert sent == [("openai/e5-small", None, "query: a"), ("openai/e5-small", "Bearer another", "passage: a")]


def test_the_name_tells_apart_vectors_that_cannot_be_compared():
    choices = ({}, {"dimensions": 8}, {"baseUrl": "http://me:secret@127.0.0.1:1/v1?key=secret"})
    names = [ready_embedder(loaded(model="openai/a", **choice)).name for choice in choices]
    assert names == ["openai/a", "openai/a#8", "openai/a@127.0.0.1:1/v1"]


async def test_a_passing_failure_is_tried_again(api):
    failures = [Fail(429)] * 5 + [Fail(500)]
    api.answer = lambda _: failures and failures.pop()
    assert (await lengths(["abc"]), len(api.requests)) == ([3], 7)


@pytest.mark.parametrize(
    ("failure", "tries", "told"),
    [
        (Fail(500), 3, "Gave up after try 3"),
        (Fail(429, headers={"retry-after": "3600"}), 1, "Gave up after try 1"),
        (Fail(401, f"Bad key {KEY}"), 1, "OPENAI_API_KEY"),
        (Fail(400, "input is too long"), 1, "too long"),
    ],
)
async def test_a_lasting_failure_is_told_without_the_key(api, failure, tries, told):
    api.answer = lambda _: failure
    with pytest.raises(TreadleError, match=f"Cannot embed with openai/small.*{told}") as raised:
        await lengths(["abc"])
    assert (len(api.requests), KEY in str(raised.value)) == (tries, False)


@pytest.mark.parametrize("refusal", [Fail(413), Fail(400, "This model's maximum context length is 512 tokens")])
async def test_what_is_too_much_is_halved(api, refusal):
    api.answer = lambda texts: (len(texts) > 2 or max(map(len, texts)) > 600) and refusal
    assert await lengths(["x" * length for length in (1, 2, 2_000, 4, 600)]) == [1, 2, 500, 4, 600]


def reply_of(*embeddings):
    return {"data": [{"embedding": embedding} for embedding in embeddings]}


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (f"<html>Sign in, {KEY}".encode(), r"no vectors.*<html>Sign in, \[redacted"),
        (b"\xff\xfe", "no vectors"),
        (reply_of("AAAA", "AAAA"), "no vectors"),
        (reply_of([1, 2]), "one vector for each text"),
        (reply_of([1, 2], [1, 2, 3]), "3 dimensions, not 2"),
        (reply_of([1, 2], [0, 0]), "empty vector"),
    ],
)
async def test_a_bad_reply_is_an_error(api, reply, told):
    api.answer = lambda _: reply
    with pytest.raises(TreadleError, match=told):
        await lengths(["a", "b"])


@pytest.mark.parametrize(
    ("model", "told"),
    [
        ("off", "turned off"),
        ("openai/small", "needs a key: set OPENAI_API_KEY"),
        ("ollama/", "name of a model"),
        ("./missing", "no folder"),
        ("a/../../b", "no embedding model"),
    ],
)
async def test_a_setting_that_cannot_work_is_refused(model, told):
    with pytest.raises(TreadleError, match=told):
        await set_up(model)


@pytest.fixture
def folder_of(write):
    def folder_of(files):
        for name, content in files.items():
            write(f"model/{name}", content)
        return "./model"

    return folder_of


@pytest.fixture
def hub(monkeypatch):
    with HubServer() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        yield server


@pytest.mark.parametrize(
    ("kind", "pooling", "stored_type", "prefix"),
    [("bert", "mean", "F32", ""), ("bert", "cls", "F16", "bert."), ("xlm-roberta", "cls", "BF16", "roberta.")],
)
async def test_the_graph_computes_what_the_model_does(folder_of, kind, pooling, stored_type, prefix):
    model = TinyModel(kind, pooling)
    embedder = await set_up(folder_of(model.files(stored_type, prefix)))
    random, most = np.random.default_rng(0), POSITIONS - (2 if kind == "bert" else 4)
    texts = [[f"w{number}" for number in random.integers(40, size=length)] for length in (0, 1, 2, 7, 15, 99)]
    found = await vectors(embedder, [" ".join(words) for words in texts])
    expected = np.array([model.vector(words[:most]) for words in texts])
    assert np.linalg.norm(found - expected, axis=1).max() < 0.05
    [query] = await vectors(embedder, ["w1 otter"], are_queries=True)
    assert np.linalg.norm(query - model.vector(["query", ":", "w1", "[UNK]"])) < 0.05


async def test_a_vector_does_not_depend_on_its_neighbours_or_on_a_reload(folder_of):
    embedder = await set_up(folder_of(TinyModel().files()))
    together = await embedder.embed(texts := [f"w{number} w3" for number in range(20)])
    await embedder.close()
    assert [(await embedder.embed([text]))[0] for text in texts] == together


async def test_a_folder_is_built_again_only_when_it_has_changed(folder_of):
    shown, model = [], folder_of(TinyModel().files())
    assert ready_embedder(loaded(model=model)) is None
    first, same = [(await set_up(model, shown.append)).name for _ in range(2)]
    assert (first, len(shown)) == (same, 1)
    second = await set_up(folder_of(TinyModel(seed=1).files()))
    assert first != second.name == ready_embedder(loaded(model=model)).name


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json", "config.json"])
async def test_a_damaged_folder_leaves_the_last_good_set_up(folder_of, home, name):
    good = await set_up(folder_of(files := TinyModel().files()))
    with pytest.raises(TreadleError, match=r"Cannot set up|config\.json"):
        await set_up(folder_of({name: files[name][:-100]}))
    assert await ready_embedder(loaded(model="./model")).embed(["w1"]) == await good.embed(["w1"])
    assert not list(home.rglob(".draft*"))


async def test_a_damaged_set_up_is_told_and_mended(folder_of, home):
    await set_up(model := folder_of(TinyModel().files()))
    next(home.rglob("encoder.onnx")).write_bytes(b"damaged")
    with pytest.raises(TreadleError, match="To set it up again, delete"):
        await ready_embedder(loaded(model=model)).embed(["w1"])
    next(home.rglob("recipe.json")).write_text("{")
    assert ready_embedder(loaded(model=model)) is None
    assert await (await set_up(model)).embed(["w1"])


async def test_a_repository_is_fetched_once_and_only_its_graph_is_kept(hub, home):
    hub.repositories["some/tiny"] = TinyModel().files() | {"pytorch_model.bin": b"not needed"}
    embedder = await set_up("some/tiny")
    assert not [path for path in hub.paths if "pytorch" in path]
    hub.paths.clear()
    assert ((await set_up("some/tiny")).name, hub.paths) == (embedder.name, [])
    kept = sorted(path.name for path in home.glob(".treadle/embeddings/*/*"))
    assert kept == ["encoder.onnx", "encoder.words", "recipe.json", "tokenizer.json"]
    with pytest.raises(TreadleError, match="does not serve some/other"):
        await set_up("some/other")


@pytest.mark.parametrize(
    ("name", "content", "told"),
    [
        ("config.json", {"model_type": "qwen3"}, "either model.onnx or"),
        ("1_Pooling/config.json", {"pooling_mode_lasttoken": True}, "pools by lasttoken"),
        ("modules.json", [{"type": "sentence_transformers.models.Dense"}], "Dense module"),
    ],
)
async def test_a_model_that_cannot_be_run_is_refused_before_its_download(hub, name, content, told):
    hub.repositories["some/tiny"] = TinyModel().files() | {name: json.dumps(content).encode()}
    with pytest.raises(TreadleError, match=told):
        await set_up("some/tiny")
    assert not [path for path in hub.paths if "safetensors" in path]


@pytest.mark.downloads
@pytest.mark.parametrize(("model", "query"), [("", "怎么上线？"), ("Xenova/all-MiniLM-L6-v2", "How do I ship it?")])
async def test_a_real_model_finds_a_paraphrase(model, query):
    """The default's graph is built here, and the other comes with one."""
    passages = {
        query: "Deploys go through the blue pipeline.",
        "the suite freezes": "The tests hang unless Redis is running.",
        "where login credentials are kept": "Passwords are hashed with argon2.",
    }
    embedder = await set_up(model)
    queries = await vectors(embedder, list(passages), are_queries=True)
    assert (queries @ (await vectors(embedder, list(passages.values()))).T).argmax(axis=1).tolist() == [0, 1, 2]
