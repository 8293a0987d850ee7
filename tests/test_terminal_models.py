"""/model, /effort and /login."""

import json
import time

import pytest
from support.server import Fail, Say, bash
from support.terminal import GUARD

from treadle import Agent

pytestmark = pytest.mark.usefixtures("every_provider")
KEY = "made-up-secret-0123456789"
ZH = {"LANG": "zh_CN.UTF-8"}


def efforts(server):
    bodies = [request.body for request in server.requests]
    return [one.get("output_config", {}).get("effort") or one.get("reasoning_effort") for one in bodies]


def test_the_effort_outlasts_a_change_of_model_and_of_conversation(terminal, server):
    server.play("One.", "Two.", "Three.", "Four.")
    app = terminal("--effort", "low").idle().enter("/effort hard").sees("Choose from auto, minimal")
    app.enter("/effort").shows("How hard", "› 3. low").press("Down", "Enter").sees("The effort is now medium.")
    app.enter("a").sees("One.").idle().enter("/model deepseek").sees("is now deepseek/deepseek-v4-pro")
    app.enter("b").sees("has no effort medium, so it gets high.", "Two.").idle()
    app.enter("/model opus").enter("/clear").sees("new conversation").enter("c").sees("Three.").idle()
    app.enter("/effort auto").sees("The effort is now auto.").enter("d").sees("Four.").idle()
    app.enter("/model haiku").enter("/model kimi/kimi-k2").enter("/effort high").sees("kimi/kimi-k2 has no effort")
    assert efforts(server) == ["medium", "high", "medium", None]


def test_a_model_chosen_during_a_run_takes_the_next_prompt_with_no_foreign_thoughts(terminal, server, write):
    server.play(bash("until [ -e go ]; do sleep .05; done"), Say("One.", thinking="THOUGHT"), "Two.")
    app = terminal("--permission-mode", "auto").idle().enter("a").shows("○ Bash until").enter("/model openai/any")
    write("go", "")
    app.sees("One.", "The model is now openai/any.").enter("b").sees("Two.")
    assert [one.body["model"] for one in server.requests] == ["claude-sonnet-5-6"] * 2 + ["any"]
    assert ("One." in server.requests[-1].text, "THOUGHT" in server.requests[-1].text) == (True, False)


def test_the_picker_offers_the_models_in_the_settings(terminal, server):
    settings = {"largeModel": "openai/large", "models": {"vllm/mine": {}, "vllm/*": {}}}
    app = terminal("--settings", json.dumps(settings), size=(100, 40)).idle().enter("/model")
    app.shows("2. openai/large", "3. vllm/mine").press("3", "Enter").sees("The model is now vllm/mine.")


def test_switches_and_what_they_cost_in_chinese(terminal, server):
    def step(body):
        return {"small": "起个名字", "spare": "备用。"}.get(body["model"]) or Fail(529, headers={"retry-after": 0})

    server.play(*[step] * 9)
    settings = json.dumps({"smallModel": "openai/small", "fallbackModel": "openai/spare"})
    app = terminal("--settings", settings, env=ZH, size=(120, 40)).shows("输入任务")
    app.enter("/effort").shows("思考力度？").press("5").sees("思考力度现为 high。")
    app.enter("你好").sees("本轮改由 openai/spare 接手", "备用。").enter("/cost").sees("按用途", "标题")
    app.enter("/model opus").sees("claude-opus-5-6")
    assert "The model is now" not in app.text


@pytest.mark.parametrize(
    ("env", "question", "mainland", "stored"),
    [
        ({}, "Which platform is the key from?", "Mainland China", "is stored in"),
        (ZH, "来自哪个平台", "中国大陆站", "密钥已存入"),
    ],
    ids=["en", "zh"],
)
def test_the_first_run_asks_which_platform_and_remembers(
    terminal, server, monkeypatch, env, question, mainland, stored
):
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.delenv(name)
    server.play(Fail(401, "Wrong key"))
    app = terminal(env=env).shows("DeepSeek", "Esc")
    time.sleep(GUARD)
    app.press("4").shows(question, mainland).press("2").shows("DASHSCOPE_API_KEY").enter("wrong").sees("Wrong key")
    app.enter(KEY).sees(stored).shows("· qwen-cn/qwen3.8-max ·")
    assert KEY not in app.text
    with_stored_key = Agent().run_sync("Go.")
    assert (with_stored_key.text, server.requests[-1].headers["authorization"]) == ("done", f"Bearer {KEY}")
    terminal().idle().shows("· qwen-cn/qwen3.8-max ·")


def test_a_key_from_the_other_platform_takes_the_model_with_it(terminal):
    app = terminal("--model", "kimi/kimi-k2").idle().enter("/login").shows("Whose key?").press("5")
    app.shows("Which platform").press("2").shows("Paste your").enter(KEY).shows("· kimi-cn/kimi-k2 ·")
    app.enter("/clear").sees("new conversation").shows("· kimi-cn/kimi-k2 ·")


def test_a_model_from_the_list_asks_which_platform_too(terminal):
    settings = json.dumps({"providers": {"qwen": {"keyVariable": "DASHSCOPE_API_KEY"}}})  # or its server needs none
    app = terminal("--settings", settings).idle().enter("/model").shows("9. qwen/qwen3.8-max  needs a key")
    app.press("9", "Enter").shows("Which platform").press("2").shows("Paste your").enter(KEY)
    app.shows("· qwen-cn/qwen3.8-max ·")
