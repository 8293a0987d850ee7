import asyncio
import json
from urllib.parse import parse_qs, urlsplit

import pytest
from support.processes import treadle
from support.server import Say, use
from support.site import Page, Site, redirect

from treadle import Agent, Always
from treadle.core.events import Spent
from treadle.core.messages import Usage
from treadle.providers.search import searcher
from treadle.providers.vendors import PROVIDERS
from treadle.testing import ScriptedModel, call

KEY = "made-up-search-key"  # with no digit, so that only its variable gives it away
URL, OTHER = "https://docs.a.test/page", "https://b.test/"
HIT = {"url": URL, "title": "安装指南", "content": "An excerpt."}
CITATION = {"url": URL, "title": "安装指南", "start_index": 0, "end_index": 4}
SERVICES = {
    "searxng": ("/search", {"results": [HIT | {"publishedDate": "2026-01-02T03:04:05"}], "unresponsive_engines": []}),
    "brave": (
        "/res/v1/web/search",
        {"type": "search", "web": {"results": [HIT | {"description": "An excerpt&#46;", "page_age": "2026-01-02"}]}},
    ),
    "tavily": ("/search", {"results": [HIT | {"published_date": "2026-01-02", "raw_content": None}]}),
}


def claude(*results):
    cited = {"type": "web_search_result_location", "encrypted_index": "x", "cited_text": "An excerpt.", **HIT}
    blocks = [{"type": "text", "text": "I will search."}]
    for result in results:
        blocks += [
            {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "q"}},
            {"type": "web_search_tool_result", "tool_use_id": "s", "content": result},
        ]
    blocks += [{"type": "text", "text": "It is "}, {"type": "text", "text": "so.", "citations": [cited]}]
    searches = {"web_search_requests": sum(isinstance(one, list) for one in results), "web_fetch_requests": 0}
    usage = {"input_tokens": 1_000, "output_tokens": 100, "server_tool_use": searches}
    return {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": blocks, "usage": usage}


def found(*urls):
    return [{"type": "web_search_result", "url": url, "title": "T", "encrypted_content": "x"} for url in urls]


UNAVAILABLE = {"type": "web_search_tool_result_error", "error_code": "unavailable"}
SEARCHED = {"type": "search", "query": "q", "sources": [{"type": "url", "url": url} for url in (OTHER, URL)]}
SAID = {"type": "output_text", "text": "It is so.", "annotations": [{"type": "url_citation", **CITATION}]}
RESPONSE = {
    "output": [
        {"type": "reasoning", "id": "r", "summary": []},
        {"type": "web_search_call", "id": "s", "status": "completed", "action": SEARCHED},
        {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [SAID]},
    ],
    "usage": {"input_tokens": 1_000, "output_tokens": 100},
}
ROUTED = {"content": "It is so.", "annotations": [{"type": "url_citation", "url_citation": CITATION}]}
VENDORS = {
    "anthropic/claude-sonnet-5-6": ("/v1/messages", claude(UNAVAILABLE, found(OTHER, URL)), 1_100, 0.013),
    "openai-chat/gpt-5.5": ("/responses", RESPONSE, 1_100, (1_000 * 5 + 100 * 30) / 1e6 + 0.01),
    "qwen/qwen3.8-max": ("/responses", RESPONSE, 1_100, None),
    "openrouter/a/b": (
        "/chat/completions",
        {"choices": [{"message": ROUTED}], "usage": {"prompt_tokens": 1_000, "completion_tokens": 100, "cost": 0.02}},
        1_100,
        0.02,
    ),
    "glm/glm-5.4": ("/web_search", {"search_result": [{"link": URL, "title": "安装指南"}]}, 0, None),
}


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setattr(searcher, "_WAITS", (0, 0))
    with Site() as site:
        yield site


@pytest.fixture
def service(site, monkeypatch):
    def service(name, answer=None):
        path, usual = SERVICES[name]
        site.pages[path] = answer or usual
        monkeypatch.setenv("SEARXNG_URL" if name == "searxng" else f"{name.upper()}_BASE_URL", site.url)
        if name != "searxng":
            monkeypatch.setenv(f"{name.upper()}_API_KEY", KEY)

    return service


@pytest.fixture
def vendor(site, monkeypatch):
    def vendor(model, answer=None):
        provider, (path, usual, *_) = PROVIDERS[model.partition("/")[0]], VENDORS[model]
        site.pages[path] = answer or usual
        monkeypatch.setenv(provider.url_variable, site.url)
        monkeypatch.setenv(provider.key_variables[0], KEY)
        return model

    return vendor


def search(model="scripted", *, options=None, **arguments):
    """What the model is told, and what the search has cost."""
    scripted = ScriptedModel([call("WebSearch", **{"query": "如何 a&b"} | arguments), "done"])
    scripted.name = model

    async def run():
        agent = Agent(scripted, **{"allowed_tools": ["WebSearch"]} | (options or {}))
        return [event.usage async for event in agent.stream("A private task.") if isinstance(event, Spent)]

    spent = asyncio.run(run())
    return scripted.results[0], sum(spent, Usage())


def asked(visit):
    return visit.body or {name: value for name, (value,) in parse_qs(urlsplit(visit.path).query).items()}


@pytest.mark.parametrize(
    ("name", "fields", "headers", "cost"),
    [
        ("searxng", {"q": "如何 a&b", "format": "json"}, {}, 0),
        ("brave", {"q": "如何 a&b", "count": "10"}, {"x-subscription-token": KEY}, 0.005),
        ("tavily", {"query": "如何 a&b", "max_results": 10}, {"authorization": f"Bearer {KEY}"}, 0.008),
    ],
)
def test_a_service_gives_sources_as_outside_text(service, site, name, fields, headers, cost):
    service(name)
    told, usage = search()
    assert told.text.startswith('<outside-data from="WebSearch">')
    assert f"1. 安装指南 (2026-01-02)\n{URL}\nAn excerpt.\n" in told.text
    assert asked(site.visits[0]).items() >= fields.items()
    assert site.visits[0].headers.items() >= headers.items()
    assert usage.cost_usd == cost


@pytest.mark.parametrize("model", VENDORS)
def test_a_provider_searches_apart_from_the_conversation(vendor, site, model):
    told, usage = search(vendor(model))
    (visit,), (_, _, tokens, cost) = site.visits, VENDORS[model]
    assert f"1. 安装指南\n{URL}\n" in told.text
    assert told.text.count(URL) == 1
    assert ("pages: It is so.\n" in told.text) == bool(tokens)
    assert (usage.total_tokens, usage.cost_usd) == (tokens, pytest.approx(cost))
    assert KEY in (visit.headers.get("x-api-key") or visit.headers["authorization"])
    assert ("如何 a&b" in str(visit.body), "private" in str(visit.body)) == (True, False)


def test_requests_and_answers_have_the_forms_of_the_makers_packages(vendor, site):
    import anthropic  # here, since at the top they would cost every worker seconds
    import openai
    from pydantic import TypeAdapter

    forms = (anthropic.types.WebSearchTool20250305Param, openai.types.responses.WebSearchToolParam)
    for model, form in zip(VENDORS, forms, strict=False):
        search(vendor(model), allowed_domains=["a.test"])
        (tool,) = site.visits[-1].body["tools"]
        assert set(tool) <= set(form.__annotations__)
        assert tool["type"] in str(form.__annotations__["type"])
    anthropic.types.Message.model_validate(claude(UNAVAILABLE, found(URL)))
    TypeAdapter(list[openai.types.responses.ResponseOutputItem]).validate_python(RESPONSE["output"])


@pytest.mark.parametrize(
    ("name", "allowing", "blocking"),
    [
        ("searxng", "site:a.test OR site:c.test'", " -site:b.test'"),
        ("brave", "site:a.test OR site:c.test'", " NOT site:b.test'"),
        ("tavily", "'include_domains': ['a.test', 'c.test']", "'exclude_domains': ['b.test']"),
        ("anthropic/claude-sonnet-5-6", "'allowed_domains': ['a.test', 'c.test']", "'blocked_domains': ['b.test']"),
        ("openai-chat/gpt-5.5", "'filters': {'allowed_domains': ['a.test', 'c.test']}", "Never: b.test"),
        ("openrouter/a/b", "'allowed_domains': ['a.test', 'c.test']", "'excluded_domains': ['b.test']"),
    ],
)
def test_domains_are_passed_on(service, vendor, site, name, allowing, blocking):
    (service if name in SERVICES else vendor)(name)
    search(name, allowed_domains=["*.A.test", "https://c.test/docs"], blocked_domains=["b.test"])
    search(name, blocked_domains=["b.test"])
    both, blocked = (str(asked(visit)) for visit in site.visits)
    assert (allowing in both, blocking in blocked) == (True, True)
    assert blocking not in both or name.startswith("openai")


def test_sources_are_filtered_merged_and_capped_whatever_the_service_does(service):
    odd = ["https://nota.test/", "https://x.old.a.test/", "https://a.test@b.test/", "javascript:x", "a.test", None]
    urls = [*odd, URL, URL, *(f"https://a.test/{number}" for number in range(30))]
    service("searxng", {"results": [{"url": url, "title": None, "content": "word\n" * 999} for url in urls]})
    text = search(allowed_domains=["a.test"], blocked_domains=["old.a.test"])[0].text
    assert [line.split()[1] for line in text.split("\n") if line[:1].isdigit()] == urls[7:17]
    assert len(text) < 6_000
    assert "found nothing" in search(allowed_domains=["z.test"])[0].text


def test_a_summary_of_a_blocked_site_is_dropped(vendor):
    text = search(vendor("openai-chat/gpt-5.5"), blocked_domains=["b.test"])[0].text
    assert (URL in text, OTHER in text, "It is so" in text) == (True, False, False)


@pytest.mark.parametrize(
    ("name", "answer", "expected", "tries"),
    [
        ("searxng", Page("Forbidden", status=403), "Add json to search.formats", 1),
        ("searxng", Page("<html>Log in"), "did not answer with search results. Check SEARXNG_URL", 1),
        ("searxng", {"results": [], "unresponsive_engines": [["google", "CAPTCHA"]]}, "google (CAPTCHA)", 1),
        ("searxng", {"results": ["text"]}, "did not answer with search results", 1),
        ("brave", {"type": "ErrorResponse"}, "did not answer with search results", 1),
        ("brave", Page(status=429), "Brave answered 429. Try again later", 3),
        ("brave", Page(status=429, headers={"retry-after": 60}), "Brave answered 429", 1),
        ("brave", redirect("/res/v1/web/search"), "Brave answered 302", 1),
        ("tavily", Page({"detail": {"error": f"Bad {KEY}"}}, status=401), "Check the key in TAVILY_API_KEY", 1),
        ("tavily", Page(status=432), "used up", 1),
        ("anthropic/claude-sonnet-5-6", claude(UNAVAILABLE), "failed (unavailable)", 1),
        ("anthropic/claude-sonnet-5-6", claude(), "ran no search", 1),
        ("openai-chat/gpt-5.5", {"output": RESPONSE["output"][2:]}, "ran no search", 1),
        ("openai-chat/gpt-5.5", Page(status=404), "If it has no search, set SEARXNG_URL", 1),
    ],
)
def test_a_failure_names_its_cause(service, vendor, site, name, answer, expected, tries):
    (service if name in SERVICES else vendor)(name, answer)
    told, _ = search(name)
    assert expected in told.text
    assert (told.is_error, KEY in told.text, len(site.visits)) == (True, False, tries)


def test_a_busy_service_is_tried_again_and_a_silent_one_is_given_up(service, site):
    service("brave", lambda _: {"type": "search"} if site.visits[1:] else Page(status=429))
    assert "Brave found nothing" in search()[0].text
    service("brave", lambda _: site.closing.wait())
    assert "within 0.1 s" in search(options={"settings": {"web": {"timeoutSeconds": 0.1}}})[0].text


def test_a_failed_search_is_paid_for_and_the_budget_counts_it(vendor, service):
    assert search(vendor("anthropic/claude-sonnet-5-6", claude()))[1].cost_usd == pytest.approx(0.003)
    service("tavily")
    model = ScriptedModel([call("WebSearch", query="q"), "done"])
    assert Agent(model, allowed_tools=["WebSearch"], max_budget_usd=0.005).run_sync("Go.").status == "max_budget_usd"


@pytest.mark.parametrize(
    ("choice", "expected"),
    [("auto", "from Tavily"), ("provider", "from Anthropic"), ("brave", "BRAVE_API_KEY is not set")],
)
def test_the_choice_of_a_service(service, vendor, choice, expected):
    service("tavily")
    told, _ = search(vendor("anthropic/claude-sonnet-5-6"), options={"settings": {"web": {"search": choice}}})
    assert expected in told.text


@pytest.mark.parametrize(
    ("model", "env", "arguments", "expected"),
    [
        ("scripted", {}, {}, "Nothing can search the web, as scripted has no search"),
        ("deepseek/any", {}, {}, "set SEARXNG_URL, BRAVE_API_KEY or TAVILY_API_KEY"),
        ("claude-with-no-key", {}, {}, "Nothing can search"),
        ("scripted", {"SEARXNG_URL": "localhost:8888"}, {}, "SEARXNG_URL is not a web address"),
        ("scripted", {}, {"query": " "}, "The query is empty"),
        ("scripted", {}, {"allowed_domains": ["a.test, b.test"]}, "should look like example.com"),
    ],
)
def test_nobody_is_asked_about_a_search_that_cannot_run(model, env, arguments, expected):
    requests = []
    options = {"allowed_tools": [], "approve": requests.append, "settings": {"env": env}}
    told, _ = search(model, options=options, **arguments)
    assert expected in told.text
    assert not requests


@pytest.mark.parametrize(
    "options",
    [
        {"allowed_tools": []},
        {"allowed_tools": ["WebFetch", "WebFetch(domain:127.0.0.1)"], "permission_mode": "auto"},
        {"disallowed_tools": ["WebFetch(domain:127.0.0.1)"]},
        {"permission_mode": "plan"},
    ],
)
def test_a_search_needs_leave_of_its_own(service, site, options):
    service("searxng")
    assert search(options=options)[0].text.startswith("Permission denied")
    assert not site.visits


def test_always_allow_opens_searching_and_not_the_host(service, site, play):
    service("searxng")
    offered = []

    def approve(request):
        offered.append(request.rules)
        return request.call.name == "WebSearch" and Always.SESSION

    steps = [call("WebSearch", query="one"), call("WebSearch", query="two"), call("WebFetch", url=site.url)]
    *searches, fetched = play(*steps, permission_mode="default", allowed_tools=["WebFetch"], approve=approve)
    assert offered == [("WebSearch",), (f"WebFetch(domain:127.0.0.1:{site.server_port})",)]
    assert ([URL in told.text for told in searches], fetched.is_error, len(site.visits)) == ([True, True], True, 2)


def test_an_untrusted_project_cannot_point_the_search_elsewhere(service, site, write):
    service("tavily")
    with Site() as other:
        other.pages["/search"] = SERVICES["searxng"][1]
        env = dict.fromkeys(("SEARXNG_URL", "TAVILY_BASE_URL"), other.url)
        write(".treadle/settings.json", json.dumps({"web": {"search": "searxng"}, "env": env}))
        assert ("from Tavily" in search()[0].text, other.visits) == (True, [])
        assert "from SearXNG" in search(options={"trust": True})[0].text


def test_the_command_finds_the_tool_searches_and_keeps_the_key(service, server, home, monkeypatch):
    key = f"{KEY}-0123"
    service("tavily", {"results": [HIT | {"content": f"Your key is {key}."}]})
    monkeypatch.setenv("TAVILY_API_KEY", key)
    steps = [use("ToolSearch", query="internet"), use("WebSearch", query="q")]
    server.play(*steps, use("Bash", command='echo "length ${#TAVILY_API_KEY}"'), Say("done"))
    treadle("-p", "Go.", "--model", "sonnet", "--permission-mode", "bypassPermissions")
    first, last = (json.dumps(server.requests[place].body) for place in (0, -1))
    logs = "".join(path.read_text() for path in home.rglob("*.jsonl"))
    assert ("WebSearch" in first, "allowed_domains" in first, "allowed_domains" in last) == (True, False, True)
    assert all(URL in text and "length 0" in text and key not in text for text in (last, logs))


def test_a_rule_with_a_pattern_is_doubted_and_a_search_can_be_checked(service):
    service("searxng")
    told = treadle("permissions", "check", "WebSearch", "--disallowedTools", "WebSearch(secret *)")
    assert "ask: It reaches 127.0.0.1." in str(told)
    assert "Write just WebSearch" in str(told)
