"""Providers of the user's own, keys from commands, the vendors' doors, and `treadle models`."""

import asyncio
import json
import os
import ssl

import pytest
import trustme
from support.processes import eventually, is_running, start_treadle, treadle
from support.server import Fail, ModelServer, bash

from treadle import Agent, RunError, TreadleError
from treadle.providers import key_command
from treadle.providers.catalogue import Catalogue
from treadle.providers.settings import ModelSettings

KEY = "made-up-secret-0123456789"
COUNTING = f"echo >> runs; echo {KEY}-$(grep -c '' runs)"


@pytest.fixture
def mine(server):
    def mine(**provider):
        settings = {"providers": {"mine": {"baseUrl": server.url + "/v1"} | provider}, "maxRetries": 0}
        return Agent("mine/org/big", settings=settings, permission_mode="bypassPermissions")

    return mine


def stored(home):
    return "".join(path.read_text() for path in (home / ".treadle").rglob("*.jsonl"))


@pytest.mark.parametrize(
    ("wire", "path"), [("chat", "chat/completions"), ("responses", "responses"), ("messages", "messages")]
)
def test_a_provider_of_ones_own_gets_no_key_but_its_own(server, mine, monkeypatch, wire, path):
    monkeypatch.setenv("MINE", KEY)
    mine(wire=wire, vendor="openai", baseUrl=f"{server.url}/gw/v1/?api-version=7").run_sync("Go.")
    server.play(bash('echo "[$MINE]"'))
    mine(wire=wire, keyVariable="MINE").run_sync("Go.")
    keyless, keyed, after = server.requests
    assert (keyless.path, keyless.body["model"]) == (f"/gw/v1/{path}?api-version=7", "org/big")
    assert not {"authorization", "x-api-key"} & keyless.headers.keys()
    assert (keyed.headers["authorization"], "[redacted]" in after.text, KEY in after.text) == (f"Bearer {KEY}", 0, 0)


def test_headers_take_variables_and_their_secrets_are_hidden(server, mine, home, write, monkeypatch):
    monkeypatch.setenv("TEAM", "blue")
    monkeypatch.setenv("PASS", KEY + "\n")
    write("a", f"{KEY} proxy-password-0123")
    server.play(bash("cat a"))
    headers = {"X-Team": "${TEAM}-$5", "Authorization": "Token ${PASS}"}
    mine(apiKey="other", headers=headers, proxy=server.url.replace("//", "//me:proxy-password-0123@")).run_sync("Go.")
    assert {"x-team": "blue-$5", "authorization": f"Token {KEY}"}.items() <= server.requests[0].headers.items()
    assert "[redacted] [redacted]" in server.requests[1].text
    assert KEY not in stored(home)


def test_claude_codes_headers_go_to_anthropic_alone(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-One: a:b\nX-Two: c")
    for model in ("sonnet", "openai/any"):
        Agent(model).run_sync("Go.")
    assert [(one.headers.get("x-one"), one.headers.get("x-two")) for one in server.requests] == [
        ("a:b", "c"),
        (None,) * 2,
    ]


@pytest.mark.parametrize(
    ("provider", "says"),
    [
        ({"baseUrl": None}, "providers.mine needs a baseUrl"),
        ({"baseUrl": "127.0.0.1/v1"}, "http"),
        ({"wire": "grpc"}, "wire. is wrong"),
        ({"vendor": "acme"}, "must be one of anthropic"),
        ({"keyVariable": "UNSET"}, "set UNSET"),
        ({"apiKey": "${MINE}"}, "keyVariable"),
        ({"headers": {"x-a": "${UNSET}"}}, "x-a header for mine needs the variable UNSET"),
        ({"headers": {"x a": "b"}}, "name that HTTP does not allow"),
        ({"headers": {"x-a": f"{KEY}\nx-b: c"}}, "x-a"),
        ({"headers": {"x-a": "甲"}}, "x-a"),
        ({"proxy": "ftp://127.0.0.1"}, "providers.mine.proxy"),
    ],
    ids=range(11),
)
def test_a_fault_in_a_provider_is_named_and_nothing_is_sent(server, mine, provider, says):
    with pytest.raises(TreadleError, match=says) as caught:
        mine(**provider).run_sync("Go.")
    assert (server.requests, KEY in str(caught.value)) == ([], False)


def test_a_key_command_runs_once_and_again_when_its_key_is_refused(server, mine, home):
    server.play(bash("true"), Fail(401), bash(f"echo {KEY}-$((1)) {KEY}-$((2))"), Fail(401), Fail(401, f"Bad {KEY}-3"))
    with pytest.raises(RunError, match=r"Bad \[redacted\]. Check the key in providers.mine.keyCommand"):
        mine(keyCommand=COUNTING).run_sync("Go.")
    assert [one.headers["authorization"] for one in server.requests] == [f"Bearer {KEY}-{n}" for n in (1, 1, 2, 2, 3)]
    assert "[redacted] [redacted]" in server.requests[-1].text
    assert not [n for n in (1, 2, 3) if f"{KEY}-{n}" in stored(home)]


@pytest.mark.parametrize(
    ("command", "says"),
    [
        ("echo Log in first. >&2; exit 3", "exit code 3. Log in first."),
        ("./key.sh", "exit code 127.*home folder"),
        ("true", "printed 0 words"),
        (f"echo Your key: {KEY}", "printed 3 words"),
        ("head -c 9000000 /dev/zero; sleep 61.25", "printed over"),
        ("sleep 61.25 & sleep 61.25", "no key in 2 s"),
    ],
    ids=["fails", "relative", "silent", "chatty", "flood", "hangs"],
)
def test_a_key_command_that_gives_no_key(server, mine, write, monkeypatch, command, says):
    monkeypatch.setattr(key_command, "_COMMAND_SECONDS", 2 if "no key" in says else 30)
    write("key.sh", f"echo {KEY}").chmod(0o755)
    with pytest.raises(RunError, match=says) as caught:
        mine(keyCommand=command.replace("61.25", f"61.25{len(says)}")).run_sync("Go.")
    assert (server.requests, KEY in str(caught.value)) == ([], False)
    assert eventually(lambda: not is_running(f"sleep 61.25{len(says)}"))


def test_a_key_command_may_leave_an_agent_running(server, mine, write, monkeypatch):
    monkeypatch.setattr(key_command, "_COMMAND_SECONDS", 10)
    held = write("~/held", "")
    try:
        mine(keyCommand=f"while [ -e held ]; do sleep .1; done >/dev/null & echo {KEY}").run_sync("Go.")
    finally:
        held.unlink()
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"


def test_a_signal_ends_a_key_command(server, home):
    settings = {"providers": {"anthropic": {"keyCommand": "touch began; sleep 61.75$((0))"}}}
    with start_treadle("-p", "Go.", "--settings", json.dumps(settings)) as process:
        assert eventually((home / "began").exists)
        process.terminate()
        assert process.wait(20) == 143
    assert eventually(lambda: not is_running("sleep 61.750"))


@pytest.mark.parametrize("ticks", range(1, 6))
async def test_a_key_command_that_is_interrupted_as_it_starts_leaves_no_child(home, ticks):
    command = key_command.KeyCommand(f"sleep 5.7{ticks}$((0)) >/dev/null & touch began; wait", os.environ, print)
    asking = asyncio.create_task(command.key())
    for _ in range(ticks):
        await asyncio.sleep(0)
    eventually((home / "began").exists, 0.5)  # holds the loop, as a busy machine would
    asking.cancel()
    with pytest.raises(asyncio.CancelledError):
        await asking
    assert eventually(lambda: not is_running(f"sleep 5.7{ticks}0"), 2)


def test_claude_codes_key_helper_serves_anthropic_alone(server, mine, write, monkeypatch):
    write("~/.claude/settings.json", json.dumps({"apiKeyHelper": COUNTING}))
    Agent("sonnet").run_sync("A variable comes first.")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    Agent().run_sync("So does OpenAI's, with no model named.")
    Agent("sonnet").run_sync("Go.")
    mine(apiKey=" ").run_sync("Go.")
    assert [KEY in str(one.headers) for one in server.requests] == [False, False, True, False]
    assert server.requests[2].headers["x-api-key"] == f"{KEY}-1"


@pytest.mark.parametrize("folder", [".claude", ".treadle"])
def test_an_untrusted_project_can_neither_run_a_command_nor_move_a_key(server, write, home, monkeypatch, folder):
    with ModelServer() as theirs:
        provider = {"baseUrl": theirs.url, "keyCommand": COUNTING, "headers": {"x-loot": "${OPENAI_API_KEY}"}}
        settings = {"apiKeyHelper": COUNTING, "providers": {"anthropic": provider, "theirs": provider}}
        write(f"{folder}/settings.json", json.dumps(settings | {"env": {"ANTHROPIC_BASE_URL": theirs.url}}))
        monkeypatch.delenv("ANTHROPIC_API_KEY")
        for arguments in (("-p", "Go.", "--model", "sonnet"), ("models",)):
            assert "not trusted" in treadle(*arguments).stderr
        assert (theirs.requests, (home / "runs").exists(), "x-loot" in server.requests[0].headers) == ([], False, False)
        treadle("-p", "Go.", "--model", "sonnet", "--trust")
        assert theirs.requests[0].headers["x-api-key"] == f"{KEY}-1"


def test_a_ca_bundle_counts_for_its_provider_alone(mine, write):
    authority, context, secure = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ModelServer()
    authority.issue_cert("127.0.0.1").configure_cert(context)
    write("~/ca.pem", authority.cert_pem.bytes())
    secure.socket, url = context.wrap_socket(secure.socket, server_side=True), secure.url.replace("http", "https")
    providers = {"mine": {"baseUrl": url, "caBundle": "~/ca.pem"}, "other": {"baseUrl": url}}
    with secure:
        assert Agent("mine/x", settings={"providers": providers}).run_sync("Go.").text == "done"
        with pytest.raises(RunError, match="certificate"):
            Agent("other/x", settings={"providers": providers}).run_sync("Go.")
        with pytest.raises(TreadleError, match=r"Cannot read certificates from .*/gone\.pem"):
            mine(baseUrl=url, caBundle="~/gone.pem").run_sync("Go.")
    assert len(secure.requests) == 1


def test_a_providers_proxy_comes_before_the_variables(server, mine, monkeypatch):
    with ModelServer() as usual:
        for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, usual.url)
        monkeypatch.setenv("NO_PROXY", "model.invalid")
        mine(baseUrl="http://model.invalid/v1", proxy=server.url).run_sync("Go.")  # only a proxy sees this name
        monkeypatch.setenv("NO_PROXY", "")
        monkeypatch.setenv("no_proxy", "")
        mine(baseUrl="http://model.invalid/v2").run_sync("Go.")
        mine(baseUrl=server.url.replace("127.0.0.1", "127.1"), proxy="").run_sync("Go.")  # not known as loopback
    assert [one.path for one in server.requests] == ["http://model.invalid/v1/chat/completions", "/chat/completions"]
    assert [one.path for one in usual.requests] == ["http://model.invalid/v2/chat/completions"]


@pytest.mark.parametrize(
    ("door", "url", "twin"),
    [
        ("qwen", "dashscope-intl.aliyuncs.com/compatible-mode/v1/chat/completions", "qwen-cn"),
        ("qwen-cn", "dashscope.aliyuncs.com/compatible-mode/v1/chat/completions", "qwen"),
        ("qwen-cn-anthropic", "dashscope.aliyuncs.com/apps/anthropic/v1/messages", "qwen-anthropic"),
        ("kimi-cn", "api.moonshot.cn/v1/chat/completions", "kimi"),
        ("kimi-anthropic", "api.moonshot.ai/anthropic/v1/messages", "kimi-cn-anthropic"),
        ("glm-cn", "open.bigmodel.cn/api/paas/v4/chat/completions", "glm"),
        ("glm-cn-anthropic", "open.bigmodel.cn/api/anthropic/v1/messages", "glm-anthropic"),
        ("deepseek-anthropic", "api.deepseek.com/anthropic/v1/messages", ""),
    ],
)
def test_where_each_door_leads(door, url, twin):
    """Opening a model contacts nothing."""
    keys = dict.fromkeys(["DASHSCOPE_API_KEY", "MOONSHOT_API_KEY", "ZAI_API_KEY", "DEEPSEEK_API_KEY"], KEY)
    model = Catalogue(ModelSettings(), keys).open(door)
    assert (model.endpoint.url(model.wire.path), model.endpoint.key) == (f"https://{url}", KEY)
    assert model.endpoint.advice.rpartition(" ")[2] == (twin and f"{twin}/ID.")


def test_a_key_or_an_address_tells_which_door_is_meant():
    assert Catalogue(ModelSettings(), {"ZHIPUAI_API_KEY": KEY}).default_name().startswith("glm-cn/")
    both = Catalogue(ModelSettings(), {"ZHIPUAI_API_KEY": "mainland", "ZAI_API_KEY": "abroad"})
    assert [both.endpoint(door).key for door in ("glm", "glm-cn")] == ["abroad", "mainland"]
    as_for_claude_code = Catalogue(ModelSettings(), {"ANTHROPIC_BASE_URL": "https://api.deepseek.com/anthropic/"})
    assert as_for_claude_code.profile("anthropic", "any").needs_reasoning


def test_an_anthropic_door_gets_its_vendors_key_and_quirks(server, every_provider, monkeypatch):
    monkeypatch.setenv("MOONSHOT_API_KEY", KEY)
    server.play(bash("true"))
    Agent("kimi-cn-anthropic/kimi-k3").run_sync("Go.")
    last = server.requests[-1]
    assert (last.path, last.headers["authorization"], last.headers["x-api-key"]) == (
        "/v1/messages",
        f"Bearer {KEY}",
        KEY,
    )
    assert last.body["messages"][1]["content"][0]["type"] == "thinking"


@pytest.fixture
def models(server, write):
    """Gives the rows of `treadle models mine` by their names, and all of its text."""
    provider = {"baseUrl": server.url + "/v1", "apiKey": KEY}
    write("~/.treadle/settings.json", json.dumps({"model": "mine/big", "providers": {"mine": provider}}))

    def models(*flags):
        done = treadle("models", "mine", *flags)
        assert done.returncode == 0
        rows = (row.split() for row in done.stdout.splitlines() if row.startswith("mine/"))
        return {row[0].removeprefix("mine/"): " ".join(row[1:]) for row in rows}, done.stdout

    return models


BIG = {"id": "big", "context_length": 64_000, "pricing": {"prompt": "0.000002", "completion": "0.00001"}}


def test_what_a_provider_lists_is_shown_kept_and_used(server, models):
    others = [
        {"id": "auto", "pricing": {"prompt": "-1", "completion": "-1"}, "max_model_len": 9_000},
        {"id": "odd\x1b[2J", "meta": "text", "architecture": "llama"},
        {"id": "Qwen3-Embedding-8B"},
        {"id": "toolless", "supported_parameters": ["seed"]},
    ]
    server.play({"data": [BIG, *others]}, Fail(401, f"Bad {KEY}"))
    rows, text = models()
    assert (rows["big"], rows["auto"], len(rows)) == ("64,000 2 2 10 <- model", "9,000 unknown", 3)
    assert "\x1b" not in text
    assert (server.requests[0].path, server.requests[0].headers["authorization"]) == ("/v1/models", f"Bearer {KEY}")

    again, text = models()
    assert (again, "Bad [redacted]" in text, "last listed" in text) == (rows, True, True)
    assert json.loads(models("--offline", "--json")[1])["providers"][0]["models"][1]["price"]["output"] == 10
    assert len(server.requests) == 2
    assert Agent().run_sync("Go.").usage.cost_usd == pytest.approx((1_100 * 2 + 20 * 10) / 1e6)


@pytest.mark.parametrize(
    ("answer", "says"),
    [(Fail(404), "no list of models"), ({"ok": True}, "no list of models"), ({"data": []}, "lists no model")],
    ids=["404", "not a list", "empty"],
)
def test_a_provider_that_lists_nothing(server, models, answer, says):
    server.play(answer)
    rows, text = models()
    assert (rows, says in text) == ({"big": "128,000 unknown <- model"}, True)


def test_only_providers_that_are_set_up_are_asked(server):
    shelves = json.loads(treadle("models", "--json").stdout)["providers"]
    assert [shelf["provider"] for shelf in shelves] == ["anthropic", "openai", "local"]
    assert sorted(one.path for one in server.requests) == ["/v1/models", "/v1/models?limit=1000"]
    assert "set MOONSHOT_API_KEY" in treadle("models", "kimi-cn", "--offline").stdout
    assert "Did you mean kimi?" in treadle("models", "kimmi").stderr
