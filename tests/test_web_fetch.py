import asyncio
import gzip
import itertools
import random
import re
import ssl
import threading
import zlib

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st
from support.media import pdf
from support.processes import treadle
from support.site import Page, Site, redirect
from test_documents import CHINESE

from treadle import Agent, events
from treadle.core import documents
from treadle.core.errors import TreadleError
from treadle.features.web import reading
from treadle.features.web.paging import pages_of
from treadle.host import fetching
from treadle.testing import ScriptedModel, call

LOOPBACK = "WebFetch(domain:127.0.0.1)"


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def site():
    with Site() as site:
        yield site


@pytest.fixture
def other():
    with Site() as site:
        yield site


@pytest.fixture
def proxy(site, monkeypatch):
    """The site answers for every name, so that none is looked up."""
    monkeypatch.setenv("http_proxy", site.url)
    return site


@pytest.fixture
def fetch(play):
    def fetch(*urls, allow=(LOOPBACK,), web=None, **options):
        steps = [call("WebFetch", url=url, prompt="") if isinstance(url, str) else url for url in urls]
        options = {"permission_mode": "default", "settings": {"web": web or {}}} | options
        results = play(*steps, allowed_tools=list(allow), **options)
        return results if results[1:] else results[0]

    return fetch


@pytest.fixture
def served(site, fetch):
    def served(*page, web=None, **more):
        site.pages["/"] = Page(*page, **more)
        return fetch(site.url, web=web)

    return served


def test_a_page_is_clean_markdown_and_outside_text(served, site):
    told = served(f"<nav>menu</nav><h1>{CHINESE}</h1><a href=b>next</a><script>x()</script>".encode("gbk"))
    page = f"Source: {site.url}/\n\n# {CHINESE}\n\n[next]({site.url}/b)"
    assert told.text == f'<outside-data from="WebFetch">\n{page}\n</outside-data>'


@pytest.mark.parametrize(
    ("body", "kind", "expected"),
    [
        ('{"a": "<b>"}', "application/json", '{"a": "<b>"}'),
        ("<feed><title>t</title></feed>", "application/atom+xml", "<feed><title>t</title></feed>"),
        ("<html> is a *tag*", "text/markdown", "<html> is a *tag*"),
        ("<!DOCTYPE html><h1>Untyped", "", "# Untyped"),
        ("x = 1", "application/octet-stream", "x = 1"),
        ("Привет".encode("koi8-r"), 'text/plain; charset="KOI8-R"', "Привет"),
        ("<p>日本語".encode("shift_jis"), "text/html;charset=Shift_JIS", "日本語"),
        ("<p>日本語".encode("iso2022_jp"), "text/html;charset=iso-2022-jp", "日本語"),
        ("<p>שלום עולם".encode("iso8859-8"), "text/html; charset=iso-8859-8-i", "שלום עולם"),
        ("<p>“ğüş”".encode("cp1254"), "text/html; charset=iso-8859-9", "“ğüş”"),
        ("<p>Мир".encode("mac-cyrillic"), "text/html; charset=x-mac-cyrillic", "Мир"),
        ("<h2><a href=#a>§</a>Title</h2>", "text/html", "## Title"),
        ("<pre><div>a</div><div>b\n</div><div><br></div><div>c</div></pre>", "text/html", "```\na\nb\n\nc\n```"),
        (CHINESE.encode("utf-16"), "text/plain", CHINESE),
        (CHINESE.encode("utf-16-le"), "text/plain; charset=utf-16le", CHINESE),
        (pdf("one", "two"), "application/octet-stream", "## PDF page 1\n\none\n\n## PDF page 2\n\ntwo"),
        ("<html><h1>Log in", "application/pdf", "# Log in"),
        ("<div id=app></div><script src=a.js></script>", "text/html", "Scripts may draw the rest"),
        ("", "text/html", "It holds no text"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) and value.isascii() else "",
)
def test_kinds_of_content(served, body, kind, expected):
    told = served(body, kind)
    assert expected in told.text
    assert not told.is_error


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        (Page(itertools.repeat(b"\x89PNG\0" * 999), "image/png"), r"not text or a PDF \(image/png\)"),
        (Page(random.Random(1).randbytes(5_000), "text/plain"), "not text or a PDF"),
        (Page(pdf(""), "application/pdf"), "probably a scan"),
        (Page(pdf("a")[:200], "application/pdf"), "damaged"),
        (Page(pdf("a") * 9, headers={"content-length": 10**9}), "larger than 20 MB"),
        (Page("<h1>Gone away", status=404), "(?s)404 Not Found. Check the address.*Gone away"),
        (Page(status=429, headers={"retry-after": 7}), "(?s)Try again later.*Retry-After: 7"),
        (Page(status=302), "302 Found"),
        (Page("x", headers={"content-encoding": "br"}), "packed its answer as br"),
        (Page(b"\x1f\x8b" + b"x" * 20, headers={"content-encoding": "gzip"}), "damaged"),
        (redirect("/"), "in a loop"),
        (lambda visit: redirect(f"/?{len(visit.path) * 'x'}"), "more than 10 times"),
        (redirect("file:///no/such/file"), "Only http and https"),
        (redirect("http://["), "was not followed"),
    ],
)
def test_a_failure_names_its_cause(site, fetch, page, expected):
    site.pages["/"] = page
    told = fetch(site.url)
    assert told.is_error
    assert re.search(expected, told.text)


def test_a_file_is_not_fetched(fetch, write):
    told = fetch(write("a.txt", "content").as_uri(), permission_mode="bypassPermissions")
    assert told.text == "Only http and https addresses can be fetched. Use Read for a file."


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("gzip", gzip.compress),
        ("gzip", lambda data: gzip.compress(data[:3]) + gzip.compress(data[3:])),
        ("gzip", bytes),
        ("deflate", zlib.compress),
        ("deflate", lambda data: zlib.compress(data)[2:-4]),
        ("deflate, GZIP", lambda data: gzip.compress(zlib.compress(data))),
    ],
)
def test_compression(served, name, pack):
    assert "\n\nthe text\n<" in served(pack(b"the text"), headers={"content-encoding": name}).text


def test_an_endless_body_and_a_bomb_are_cut_at_the_limit(served):
    web, bomb = {"maxMegabytes": 0.1}, gzip.compress(gzip.compress(b"word " * 4_000_000))
    endless = served(itertools.repeat(b"word " * 1_000), "text/plain", web=web)
    for told in (endless, served(bomb, "text/plain", headers={"content-encoding": "gzip, gzip"}, web=web)):
        assert "(page 1 of 3)" in told.text
        assert "only the start of the document. It is larger than 0.1 MB" in told.text


def test_a_page_with_too_much_markup_is_read_in_part(served, monkeypatch):
    monkeypatch.setattr(reading, "MOST_TAGS", 2)
    assert "a\n\nb\n\n[This is only the start" in served("<p>a<p>b<p>c").text


def test_a_slow_or_broken_answer_gives_what_came(served, site, fetch):
    def drip():
        while not site.closing.wait(0.02):
            yield b"drop "

    assert re.search(r"(?s)drop.*still arriving after 0.5 s", served(drip(), web={"timeoutSeconds": 0.5}).text)
    assert re.search(r"(?s)half.*connection broke", served("half", headers={"content-length": 99}).text)
    site.pages["/"] = lambda _: site.closing.wait()
    assert "did not answer within 0.1 s" in fetch(site.url, web={"timeoutSeconds": 0.1}).text


def test_a_long_page_comes_in_pages_from_one_download(site, fetch):
    sections = [f"<h2>Part {n}</h2><p>{'filler ' * 200}{'zebra 斑马' * (n == 80)}" for n in range(100)]
    site.pages["/"] = "".join(sections)
    steps = [call("WebFetch", url=site.url, prompt="the zebra", page=page) for page in (1, 2, 3, 4)]
    *pages, beyond = fetch(*steps)
    assert re.findall(r"## Part (\d+)", "".join(page.text for page in pages)) == list(map(str, range(100)))
    assert ["There is more" in page.text for page in pages] == [True, True, False]
    assert "best match the prompt: 3.]" in pages[0].text
    assert ("The last is 3" in beyond.text, len(site.visits)) == (True, 1)
    assert "best match the prompt: 3.]" in fetch(call("WebFetch", url=site.url, prompt="哪里有斑马")).text
    assert "(page 2 of 3)" in fetch(f"{site.url}/#part-50").text


def test_the_first_page_is_always_fresh_and_later_ones_expire(site, fetch, monkeypatch):
    site.pages["/"] = Page("word " * 20_000, "text/plain")
    fetch(site.url, site.url)
    monkeypatch.setattr(reading, "KEPT_SECONDS", 0)
    fetch(site.url, call("WebFetch", url=site.url, page=2))
    assert len(site.visits) == 4


def test_a_code_block_is_fenced_on_each_of_its_pages(site, fetch):
    site.pages["/"] = "<pre class=language-py>" + "x = 1\n" * 10_000
    for told in fetch(site.url, call("WebFetch", url=site.url, page=2)):
        assert re.findall("```.*", told.text) == ["```py", "```"]


@given(st.text("a #\n。", max_size=200), st.integers(1, 30))
def test_pages_fit_and_lose_nothing(text, size):
    pages = pages_of(text, size)
    assert "".join(pages) == text
    assert max(map(len, pages)) <= size


@pytest.mark.anyio
async def test_a_conversion_stops_when_it_is_cancelled():
    began, stopped = threading.Event(), threading.Event()

    def convert():
        deadline = documents.Deadline()
        began.set()
        try:
            while not stopped.wait(0.01):
                deadline.check()
        except TreadleError:
            stopped.set()

    task = asyncio.create_task(documents.in_background(convert))
    await asyncio.to_thread(began.wait)
    task.cancel()
    assert await asyncio.to_thread(stopped.wait, 20)


@pytest.mark.parametrize(
    "options",
    [
        {"allow": []},
        {"allow": ["WebFetch"]},
        {"allow": ["WebFetch(domain:*)"]},
        {"allow": ["WebFetch(domain:127.0.0.1:1)"]},
        {"allow": [], "permission_mode": "bypassPermissions"},
        {"permission_mode": "plan"},
    ],
)
def test_loopback_needs_a_rule_that_names_it(site, fetch, options):
    results = fetch(*(f"http://{host}:{site.server_port}/" for host in ("127.0.0.1", "localhost", "127.1")), **options)
    assert all(re.search("private address that no rule names|Permission denied", told.text) for told in results)
    assert not site.visits


def test_a_name_that_leads_to_loopback_is_looked_up_once_and_needs_the_address_named(site, fetch, monkeypatch):
    lookups = []
    monkeypatch.setattr(fetching, "resolve", lambda host, port: lookups.append(host) or ["127.0.0.1"])
    site.pages["/"], url = "reached", f"http://site.test:{site.server_port}/"
    assert "leads to 127.0.0.1, a private" in fetch(url, allow=["WebFetch(domain:site.test)"]).text
    assert not site.visits
    assert "reached" in fetch(url, allow=["WebFetch(domain:site.test)", LOOPBACK]).text
    assert (lookups, site.visits[0].headers["host"]) == (["site.test"] * 2, f"site.test:{site.server_port}")


@pytest.mark.parametrize(("rule", "is_reached"), [("WebFetch(domain:wiki.test)", True), ("WebFetch", False)])
def test_an_intranet_site_needs_a_rule_with_its_name(site, fetch, monkeypatch, rule, is_reached):
    """Loopback plays the private network, so that nothing else is contacted."""
    monkeypatch.setattr(fetching, "resolve", lambda host, port: ["127.0.0.1"])
    monkeypatch.setattr(fetching, "scope_of", lambda host, **_: "private" if host == "127.0.0.1" else "public")
    fetch(f"http://wiki.test:{site.server_port}/", allow=[rule])
    assert bool(site.visits) == is_reached


@pytest.mark.parametrize(("rule", "expected"), [("WebFetch", "deny: 127.0.0.1 is a private"), (LOOPBACK, "allow: ")])
def test_a_check_knows_of_private_addresses(rule, expected):
    told = treadle("permissions", "check", "WebFetch(http://127.0.0.1/)", "--allowedTools", rule)
    assert told.stdout.startswith(expected)


def test_https_checks_the_certificate_against_the_name(fetch, tmp_path, monkeypatch):
    authority, tls, site = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Site()
    authority.issue_cert("localhost").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    site.socket, site.pages["/"] = tls.wrap_socket(site.socket, server_side=True), "secure"
    with site:
        urls = (f"https://{host}:{site.server_port}/" for host in ("localhost", "127.0.0.1"))
        named, bare = fetch(*urls, allow=[LOOPBACK, "WebFetch(domain:localhost)"])
    assert ("secure" in named.text, "Cannot trust" in bare.text) == (True, True)


@pytest.mark.parametrize("move", [redirect, lambda url: f'<meta http-equiv="refresh" content="0; URL={url}">'])
def test_each_redirect_is_judged(proxy, other, fetch, move):
    targets = {"ok": "http://b.test/", "denied": "http://例子.test/", "inside": other.url}
    proxy.pages = {
        f"http://a.test/{name}": move(url.encode().decode("latin-1") if move is redirect else url)
        for name, url in targets.items()
    }
    proxy.pages["http://b.test/"] = "arrived"
    rules = {"allow": ["WebFetch"], "disallowed_tools": ["WebFetch(domain:例子.test)"]}
    ok, denied, inside = (fetch(f"http://a.test/{name}", **rules).text for name in targets)
    assert "Source: http://b.test/\n\narrived" in ok
    assert re.search("was not followed. The rule .* denies it", denied)
    assert "private address" in inside
    assert (len(proxy.visits), other.visits) == (4, [])


def test_a_redirect_is_asked_about_and_logged_as_its_own_call(proxy):
    both_arrived, asked = threading.Barrier(2, timeout=20), []

    def moved(visit):
        both_arrived.wait()
        return redirect(f"http://{visit.path[-1]}.test/")

    proxy.pages = {"http://a.test/x": moved, "http://a.test/y": moved, "http://x.test/": "arrived"}
    calls = [call("WebFetch", url=f"http://a.test/{name}") for name in "xy"]
    model = ScriptedModel([call("Bash", command="ls"), calls, "done"])

    def approve(request):
        asked.append((request.call.input["url"], request.effects[0].host))
        return request.effects[0].host == "x.test"

    async def run():
        agent = Agent(model, allowed_tools=["WebFetch(domain:a.test)"], approve=approve)
        return [event async for event in agent.stream("Go.")]

    seen = asyncio.run(run())
    urls = {event.call.id: event.call.input.get("url") for event in seen if isinstance(event, events.ToolDecided)}
    logged = {(urls[one.call_id], one.host, one.allowed) for one in seen if isinstance(one, events.HostDecided)}
    assert sorted(asked) == [("http://a.test/x", "x.test"), ("http://a.test/y", "y.test")]
    assert logged == {("http://a.test/x", "x.test", True), ("http://a.test/y", "y.test", False)}
    assert "http://y.test/" not in proxy.paths


def test_a_yes_covers_one_call_and_one_port(site, other, fetch):
    site.pages["/"], other.pages["/"], asked = redirect(other.url), "arrived", []
    results = fetch(site.url, site.url, allow=[], approve=lambda request: asked.append(request.effects[0].port) or True)
    assert asked == [site.server_port, other.server_port] * 2
    assert all("arrived" in told.text for told in results)


def test_a_login_and_cookies_stay_with_their_origin(site, other, fetch):
    site.pages["/"] = lambda visit: (
        redirect(other.url.replace("//", "//planted:x@"))
        if "cookie" in visit.headers
        else redirect(site.url, **{"set-cookie": "seen=1; Path=/"})
    )
    other.pages["/"] = "arrived"
    assert "arrived" in fetch(site.url.replace("//", "//me:pw@")).text
    sent = [(one.headers.get("authorization"), one.headers.get("cookie")) for one in (*site.visits, *other.visits)]
    assert sent == [("Basic bWU6cHc=", None), ("Basic bWU6cHc=", "seen=1"), (None, None)]


@pytest.mark.parametrize(("charset", "path"), [("utf-8", "/%E6%96%87"), ("gbk", "/%CE%C4")])
def test_chinese_names_and_paths(proxy, fetch, charset, path):
    origin = "http://xn--fsqu00a.test"
    proxy.pages = {f"{origin}/%E9%A6%96": redirect("/文".encode(charset).decode("latin-1")), origin + path: "arrived"}
    assert "arrived" in fetch("http://例子.test/首", allow=["WebFetch(domain:例子.test)"]).text


def test_a_new_host_asks_once_a_page_has_been_read(proxy, fetch):
    fetched = fetch("http://a.test/", "http://b.test/", allow=["WebFetch"])
    assert ("has read outside text" in fetched[1].text, proxy.paths) == (True, ["http://a.test/"])
